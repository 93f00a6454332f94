"""The sparse formats are read as their own tools read them."""

from collections import Counter

import numpy as np
import pytest

from ctrkit import DataError
from ctrkit.io.part import Expected
from ctrkit.io.source import Source
from tests.conftest import train
from tests.io.test_sparse_formats import WRITERS, XOR, read


@pytest.mark.parametrize(
    ("line", "row"),
    [
        (
            "|a city:rome city:oslo:2 x:nancy",
            {"a": {"city:rome": 1, "city:oslo:2": 1, "x:nancy": 1}},
        ),
        ("|a:3 city:rome x:2 y", {"a": {"city:rome": 1, "x": 6, "y": 3}}),
        ("|a city:rome|b x", {"a": {"city:rome|b": 1, "x": 1}}),
        ("|a:nan x:+.5\ty:5. z:-1E1 w:Inf", {"a": {"x": 0.5, "y": 5, "z": -10, "w": np.inf}}),
        ("|b :4 |a :2 x :3 |b y", {"a": {"0": 2, "x": 1, "1": 3}, "b": {"0": 4, "y": 1}}),
        ("|a #x y\\ z\x01w", {"a": {"#x": 1, "y\\": 1, "z\x01w": 1}}),
        ("#7|a x", {"tag": "#7", "a": {"x": 1}}),
        ("skipped\t-1 |a x", {"label": "-1", "a": {"x": 1}}),
        ("-1\t|a x", {"label": "-1", "a": {"x": 1}}),
        ("-1 |a |b ||", {"label": "-1"}),
        ("-1", {"label": "-1"}),
        ("-1 'id", {"label": "-1", "tag": "id"}),
    ],
)
def test_a_line_of_vowpal_wabbit(tmp_path, line, row):
    assert read(tmp_path, f"1\n# a | note\n1 |a x\n{line}")[2:] == [row]


def test_a_long_tag_does_not_hide_the_format(tmp_path):
    assert read(tmp_path, f"1 '{'t' * 300} |a x")[0]["a"] == {"x": 1}


def test_an_initial_prediction_is_a_column(tmp_path):
    rows = read(tmp_path, "1 2 -0.5 id|a x\n1 |a x")
    assert [row["initial prediction"] for row in rows] == ["-0.5", "0"]


@pytest.mark.parametrize(
    "line", ["1 |a x: y", "1 |a x:12ab", "1 |a x:1:2", "1 2 id |a x", "1 3:1 4:1"]
)
def test_a_malformed_line_is_refused(tmp_path, line):
    with pytest.raises(DataError, match="line 2"):
        read(tmp_path, f"1 |a x:nan y:-inf\n{line}")


def test_indices_are_integers_and_tabs_separate_them(tmp_path):
    assert read(tmp_path, "1\t00:07:1\t0:0:2") == [{"label": "1", "0": {"7": 1, "0": 2}}]
    assert read(tmp_path, "1 qid:2\n1 007:1")[1] == {"label": "1", "features": {"7": 1}}


@pytest.mark.parametrize(
    ("dialect", "lines"),
    [
        ("vw", ["1 |user |item", "|user |item", "|user|item", "1", "'id", "id|user u1", "1 |"]),
        ("libffm", ["0", "1", "1 0:1:1", "0\t1:2:1\t0:0:1"]),
        ("libsvm", ["1", "1 qid:3", "2:1"]),
        ("slots", ["click:1", "1:0", "2:1 1:0"]),
    ],
)
def test_every_line_gets_its_score_wherever_it_stands(tmp_path, dialect, lines):
    path = tmp_path / "data"
    path.write_text("\n".join(WRITERS[dialect](*row) for row in XOR))
    trained, full = train(path, label=None), WRITERS[dialect](*XOR[0])
    path.write_text("\n".join([full, *lines]))
    scores = trained.predict(path)
    assert len(scores) == len(lines) + 1
    for line, score in zip(lines, scores[1:], strict=True):
        path.write_text(f"{line}\n{full}")
        assert trained.predict(path) == pytest.approx([score, scores[0]], abs=1e-6), line


def test_text_values_are_learned(tmp_path):
    (tmp_path / "data").write_text("1 |a city:rome |b\n-1 |a city:oslo |b\n" * 200)
    trained = train(tmp_path / "data", label=None)
    assert trained.evaluate(tmp_path / "data")["auc"] == 1
    assert trained.predict([{"a": {"city:rome": 1}}])[0] == trained.predict(tmp_path / "data")[0]


def test_a_slot_of_one_fraction_is_a_number(tmp_path):
    path, prices = tmp_path / "data", np.random.default_rng(0).uniform(0, 4, 600)
    lines = [f"click:{int(price > 2)} price:{price} id:{n % 5}" for n, price in enumerate(prices)]
    path.write_text("\n".join([*lines, "click:0 id:1"]))
    trained = train(path, label=None)
    path.write_text("price:1 id:1\nprice:3 id:1\nid:1")  # whole, unseen, or missing
    scores = trained.predict(path)
    assert scores[0] < scores[1]
    rows = [{"price": price, "id": "1"} for price in (1, 3, None)]
    assert trained.predict(rows) == pytest.approx(scores)
    path.write_text("price:1 id:1\nprice:3 price:4")
    with pytest.raises(DataError, match=r"line 2, column 'price'.*is not a number"):
        trained.predict(path)


def generated_line(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    line = pick("", "1 ", "-1 ", "+1  2.5 ", "0 1 -0.25 ", "skipped\t1 ")
    line += pick("", "", "id", "'id", "'id ", "#id")
    for _ in range(rng.integers(1, 5)):
        line += "|" + pick("", "a", "b", "ab", "a:2", "b:-.5", "é:1e1")
        for _ in range(rng.integers(4)):
            value = pick("2", "0", "-1.5", "+3", ".5", "5.", "1E-2", "nan", "rome", "a:2", "é")
            name = pick("x", "y", "1", "12", "#", "k=v", "z\\", "'q", "é")
            line += pick(" ", "  ", "\t") + pick(name, name, f"{name}:{value}", f":{value}")
        line += pick(" ", " ", "\t", "")
    return line


@pytest.mark.slow
def test_generated_lines_are_read_as_vowpal_wabbit_reads_them(tmp_path):
    options = "--quiet --noconstant --sparse_weights -b 32"  # whole hashes, to chain them
    workspace = pytest.importorskip("vowpalwabbit").Workspace(options)
    rng, mask = np.random.default_rng(0), (1 << 22) - 1
    lines = ["1 |a x", *(generated_line(rng) for _ in range(3000))]
    (tmp_path / "data").write_text("\n".join(lines), encoding="utf-8")
    source = Source(tmp_path / "data", Expected())
    rows = [row for block in source.blocks(source.columns) for row in block.batch.to_pylist()]
    for line, row in zip(lines, rows, strict=True):
        example = workspace.parse(line)
        assert (row.pop("tag") or "") == example.get_tag(), line
        label = row.pop("label") or np.finfo(np.float32).max
        assert float(label) == example.get_simplelabel_label(), line
        assert float(row.pop("weight")) == example.get_simplelabel_weight(), line
        assert float(row.pop("initial prediction")) == example.get_simplelabel_initial(), line
        ours, theirs = Counter(), Counter()
        for name, pairs in row.items():
            for pair in (pair for pair in pairs or () if abs(pair["weight"]) > 0):
                code = 0 if name == "features" else workspace.hash_space(name)
                for part in pair["item"].split(":", 1):  # text is hashed on from its name
                    code = workspace.hash_feature(part, code)
                ours[code & mask] += pair["weight"]
        for code, weight in example.iter_features():
            theirs[code & mask] += weight
        assert dict(ours) == pytest.approx(dict(theirs), rel=1e-5, abs=1e-6), line
        workspace.finish_example(example)
