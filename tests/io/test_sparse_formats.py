"""libsvm, libffm, Vowpal Wabbit and PaddleRec files."""

import numpy as np
import pytest

import ctrkit
from ctrkit import DataError
from ctrkit.io.part import Expected
from ctrkit.io.source import Source
from tests.conftest import QUICK, train

# Each writes a row of two categories, `a` and `b`, from 0 to 1.
WRITERS = {
    "libsvm": lambda y, a, b: f"{2 * y - 1:+} {a + 1}:1 {b + 3}:1",
    "libffm": lambda y, a, b: f"{y} 0:{a}:1 1:{b + 2}:1",
    "vw": lambda y, a, b: f"{2 * y - 1} |user u{a} |item i{b}",
    "slots": lambda y, a, b: f"click:{y} 1:{a} 2:{b}",
}
XOR = [(a ^ b, a, b) for a, b in np.random.default_rng(0).integers(2, size=(800, 2))]


def read(tmp_path, text, expected=()):
    (tmp_path / "data").write_bytes(text.encode() if isinstance(text, str) else text)
    source = Source(tmp_path / "data", Expected(expected))
    rows = [row for block in source.blocks(source.columns) for row in block.batch.to_pylist()]

    def plain(cell):
        is_weighted = cell and isinstance(cell, list) and isinstance(cell[0], dict)
        return {pair["item"]: pair["weight"] for pair in cell} if is_weighted else cell

    return [{name: plain(cell) for name, cell in row.items() if cell} for row in rows]


@pytest.mark.parametrize("dialect", WRITERS)
def test_fm_learns_xor_with_no_label_named(dialect, tmp_path, cli):
    path, out = tmp_path / "xor.txt", tmp_path / "m.ctr"
    path.write_text("".join(WRITERS[dialect](*row) + "\n" for row in XOR))
    assert cli("train", path, "--model=fm", "--preset=plain", "--out", out, "--json")["auc"] == 1
    assert cli("predict", out, path, "--out", tmp_path / "s.csv", "--json")["rows"] == len(XOR)
    assert ctrkit.train(path, quiet=True, members=1, epochs=8).evaluate(path)["auc"] == 1


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (
            "# made by hand\n-1\n+1 qid:7 3:0.5\t10:2e1 # why\r\n\n",
            [{"label": "-1"}, {"label": "+1", "tag": "7", "features": {"3": 0.5, "10": 20}}],
        ),
        (
            "1 2:5:1 0:7:0.5 2:6:-1\n0 11:1:1",
            [
                {"label": "1", "0": {"7": 0.5}, "2": {"5": 1, "6": -1}},
                {"label": "0", "11": {"1": 1}},
            ],
        ),
        (
            "1 2.5 'first |a:2 x y:0.25 | z|b |label é\n-1 second|a x",
            [
                {"label": "1", "weight": "2.5", "tag": "first", "a": {"x": 2, "y": 0.5}}
                | {"features": {"z": 1}, "|label": {"é": 1}},
                {"label": "-1", "weight": "1", "tag": "second", "a": {"x": 1}},
            ],
        ),
        ("|a x\n|a y", [{"a": {"x": 1}}, {"a": {"y": 1}}]),
        (
            "click:0 d:0.5 d:0.25 7:11 7:12\nclick:1 8:3",
            [
                {"click": ["0"], "d": ["0.5", "0.25"], "7": ["11", "12"]},
                {"click": ["1"], "8": ["3"]},
            ],
        ),
    ],
)
def test_what_is_read(tmp_path, text, rows):
    assert read(tmp_path, text) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 3:1\n\n0 4:1 5", "line 3: '5' does not fit libsvm"),
        ("1 3:1\n0 x:1", "line 2: 'x:1' does not fit libsvm"),
        ("1 3:1\n0 4:", "line 2: '4:' does not fit libsvm"),
        ("1 3:1\n0 4:one", "line 2: the value 'one' is not a number"),
        ("1 0:3:1\n0 4:1", "line 2: '4:1' does not fit libffm"),
        ("1 |a x\n0 1 0.3 4 |a x", "line 2: '0 1 0.3 4 ' does not fit Vowpal"),
        ("1 |a x\n0 a x", "line 2: '0 a x' does not fit Vowpal"),
        ("1 |a x\n0 |a:big x", "line 2: the value 'big' is not a number"),
        ("1 |a x\n|a y", "line 2, column 'label': an empty cell is no label"),
        ("1 |a x\n0 -2 |a y", "line 2, column 'weight': '-2' is no weight"),
        ("1 3:1\n0 4:1\n2 3:1", "line 3, column 'label': '2' does not fit"),
        ("click:1 a:1\nclick:0 7", "line 2: '7' does not fit PaddleRec"),
        ("click:1 a:1\na:2 b:1", "line 2, column 'click'.*exactly one"),
        ("1 3:1\n" * 9000 + "0 4:1\udcff", "line 9001: not utf-8 text"),
        ("1 3:1\n" * 9000 + "0" + " 4:1" * 600_000, "line 9001: longer than the 2 MiB limit"),
        ("1 " + " ".join(f"{n}:1:1" for n in range(10_001)), "the limit is 10,000"),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_bad_lines_are_named(tmp_path, text, message):
    (tmp_path / "data").write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(DataError, match=message):
        train(tmp_path / "data", label=None)


def test_scoring_needs_no_label_nor_every_namespace_but_refuses_another_layout(tmp_path):
    path = tmp_path / "data"
    for dialect, unlabelled in {"vw": "|user u1\n| x", "libsvm": "1:1 9:2\n2:1"}.items():
        path.write_text("\n".join(WRITERS[dialect](*row) for row in XOR))
        trained = train(path, label=None)
        path.write_text(unlabelled)
        assert len(trained.predict(path)) == 2
        with pytest.raises(DataError, match="has no column 'id'"):
            trained.predict_to(path, tmp_path / "out.csv", keep="id")
    path.write_text("1 0:1:1")
    with pytest.raises(DataError, match="has no column 'features'"):
        trained.predict(path)


def test_importance_weighs_rows(tmp_path):
    (tmp_path / "data").write_text("1 9 |a x\n-1 |a x\n" * 200 + "1 0 |a y\n")
    trained = train(tmp_path / "data", label=None)
    assert trained.predict([{"a": "x"}])[0] == pytest.approx(0.9, abs=0.03)


def test_a_table_separated_by_bars_is_not_vowpal_wabbit(tmp_path):
    assert read(tmp_path, "1 | a | b\n0 | c | d\n", ["0"])[0].keys() == {"0", "1", "2"}
    assert read(tmp_path, "y | a\n1 | x\n0 | z\n", ["y"])[0].keys() == {"y", "a"}
    assert read(tmp_path, "|y|a\n0|1|x\n1|0|z\n", ["y"])[0].keys() == {"0", "y", "a"}


@pytest.mark.parametrize("dialect", [*WRITERS, "json"])
def test_damaged_files_train_or_give_a_clean_error(dialect, tmp_path):
    rng = np.random.default_rng(0)
    write = WRITERS.get(dialect, lambda y, a, b: f'{{"click":{y},"a":[{a}],"b":{{"k":{b}}}}}')
    clean = "\n".join(write(*row) for row in XOR[:12]).encode()
    scraps = [*(bytes([byte]) for byte in b" :|#'\"\n\r\t\0-.e1[]{},\xff"), "é".encode(), b""]
    scraps += [b"qid:", b":nan", b":inf", b":1e999", b"::", b"9" * 30, b"null"]
    settings = QUICK | {"label": "click" if dialect == "json" else None, "epochs": 1}
    outcomes = set()
    for _ in range(150):
        text = bytearray(clean)
        for at in rng.integers(len(text), size=rng.integers(1, 4)):
            text[at : at + rng.integers(3)] = scraps[rng.integers(len(scraps))]
        (tmp_path / "data").write_bytes(text)
        try:
            scores = ctrkit.train(tmp_path / "data", **settings).predict(tmp_path / "data")
        except ctrkit.CtrkitError:
            outcomes.add("refused")
        else:
            assert np.isfinite(scores).all(), text
            outcomes.add("trained")
    assert outcomes == {"refused", "trained"}
