"""The contract that every registered kind of column keeps, shown also on a kind defined here.

A new kind adds a `Case`. One model and one export hold a column of each.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest

import ctrkit
from ctrkit import Scorer
from ctrkit.evaluation.drift import drift
from ctrkit.features.canonical import canonical_text, trimmed_onnx
from ctrkit.features.cells import as_clean_text, refuse_any
from ctrkit.features.fields.linear_cross import LinearCross
from ctrkit.features.fields.target_encoding import TargetEncoding
from ctrkit.features.kinds.mixed import MixedKind
from ctrkit.features.kinds.number import NumberKind
from ctrkit.features.kinds.registry import KINDS
from ctrkit.features.rows import Rows
from ctrkit.features.schema import Column
from ctrkit.io.source import Source
from ctrkit.serving.openapi import describe_bodies
from ctrkit.serving.protocol import columns_of
from tests.conftest import train

JSON_TYPES = {str: "string", int: "integer", float: "number", list: "array", dict: "object"}
GRADES = ["F", "E", "D", "C", "B", "A"]


class GradeKind(NumberKind):
    """A toy kind: a school grade, as a quantity."""

    name, tensor, input_type, json_types = "grade", " grades", object, ("string",)

    def recognise(self, sample):
        is_grade = sample.share("^[A-F]$") == 1
        return Column(sample.name, self.name, "letters from A to F") if is_grade else None

    def declared_in(self, settings):
        return ()

    def read(self, column, raw, encode):
        letters = as_clean_text(raw).to_pylist()
        refuse_any(np.array([x not in (*GRADES, None) for x in letters]), raw, "is not a grade")
        grades = [GRADES.index(letter) if letter else math.nan for letter in letters]
        return {(column.name, ""): np.array(grades, np.float32)}

    def read_value(self, value, column):
        return self.read_values([value], column)[0]

    def read_values(self, values, column):
        raw = pa.array([canonical_text(value, column) for value in values])
        return self.read(column, raw, None)[column.name, ""]

    def read_onnx(self, graph, columns, inputs):
        text, grades = trimmed_onnx(graph, graph.stack(inputs)), np.float32("nan")
        for grade, letter in enumerate(GRADES):
            grades = graph.Where(graph.matches(text, letter), float(grade), grades)
        graph.named(self.tensor, grades)

    def read_for_slices(self, column, raw, encode):
        return self.read(column, raw, encode)[column.name, ""]

    def example(self, column):
        return "A"

    def made_up(self, column, field, known, rng):
        return str(rng.choice(GRADES))

    def as_input(self, column, cell):
        return cell or ""


def pick(rng, options):
    return options[rng.integers(len(options))]


def spaced(rng, text):
    return pick(rng, ["", " ", "\t"]) + text + pick(rng, ["", "  "])


def missing(rng):
    return spaced(rng, pick(rng, ["", "NA", "null", "?", "None"]))


# Each of these draws a value of a level, and returns it as the export's input and in other forms.


def category(rng, level):
    word = f"w{level}" + pick(rng, ["", "é", "-with-a-long-tail"])
    return word, spaced(rng, word), np.str_(word), word.encode()


def an_id(rng, level):
    number = 10**10 + level
    return f"{number}.00", number, float(number), np.int64(number), spaced(rng, str(number))


def number(rng, level):
    value = round(level + rng.normal() / 4, 2)
    return value, np.float32(value), spaced(rng, str(value)), f"{value:e}", f"{100 * value:.0f}%"


def mixed(rng, level):
    if rng.random() < 0.3:
        word = pick(rng, ["w{}", "{}+", "\u2014{}"]).format(level)
        return word, spaced(rng, word)
    value, *forms = number(rng, level)
    return str(value), value, f"${value:.3f}", f"{value:.2f}".replace(".", ","), *forms


def id_and_number(rng, level):
    if rng.random() < 0.3:
        return f"V{level}", spaced(rng, f"V{level}")
    return str(level), level, float(level), f"{level}.0", spaced(rng, str(level))


def timestamp(rng, level):
    seconds = 86400 * int(rng.integers(12_000, 40_000)) + 3600 * level + int(rng.integers(3600))
    time = datetime.fromtimestamp(
        seconds, timezone(timedelta(minutes=30 * int(rng.integers(-9, 9))))
    )
    naive = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    texts = [time.isoformat(), str(naive), f"{naive.isoformat()}.5Z"]
    counts = [str(seconds) + "000" * finer for finer in range(4)]
    return pick(rng, texts), *texts, time, naive, *counts, seconds, seconds * 10**6


def a_list(rng, level):
    items = [f"i{level}", *(pick(rng, ["x", "y", "7"]) for _ in range(rng.integers(3)))]
    untidy = "|".join(spaced(rng, item) for item in [*items, missing(rng)])
    return "|".join(items), untidy, items, [*items, None], tuple(items), str(items)


def weighted_list(rng, level):
    weights = {f"k{level}": round(1 + rng.random(), 2), "b": round(rng.normal(), 2)}
    text = "|".join(f"{item}:{weight}" for item, weight in weights.items())
    return text, f"{text}|zero:0| NA:2", weights, weights | {"none": None}, text.split("|")


def vector(rng, level):
    values = (level + rng.normal(size=3) / 4).round(2)
    return values.tolist(), values, "|".join(map(str, values)), str(values.tolist())


def grade(rng, level):
    return GRADES[level], spaced(rng, GRADES[level])


@dataclass(frozen=True)
class Case:
    column: str
    draw: Callable
    absent: object = ""  # a missing value, as the export's input


CASES = {
    "category": Case("site", category),
    "id": Case("user_id", an_id),
    "number": Case("price", number, math.nan),
    "mixed": Case("rent", mixed),
    "id and number": Case("diagnosis", id_and_number),
    "timestamp": Case("published_at", timestamp),
    "list": Case("tags", a_list),
    "weighted list": Case("topics", weighted_list),
    "vector": Case("look", vector, [math.nan] * 3),
    "grade": Case("mark", grade),
}
NEW_LEVEL = 4  # first met in an update


def log_of(rows, seed, levels=NEW_LEVEL):
    """In each row one column has a value, and its level gives the label."""
    rng, log = np.random.default_rng(seed), []
    for _ in range(rows):
        level, case = int(rng.integers(levels)), pick(rng, list(CASES.values()))
        row = {"click": int(rng.random() < (0.1 if level < 2 else 0.9))}
        row |= {other.column: None for other in CASES.values()}
        log.append(row | {case.column: case.draw(rng, level)[0]})
    return log


def rows_with(case, cells):
    return [{c.column: c.absent for c in CASES.values()} | {case.column: cell} for cell in cells]


def of_level(case, level):
    rng = np.random.default_rng(level)
    return rows_with(case, [case.draw(rng, level)[0] for _ in range(30)])


def through_inputs(session, rows):
    types = {i.name: object if "string" in i.type else np.float32 for i in session.get_inputs()}
    inputs = {name: np.array([row[name] for row in rows], dtype) for name, dtype in types.items()}
    return session.run(["probability"], inputs)[0]


@pytest.fixture(scope="module", autouse=True)
def _with_the_toy_kind():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(KINDS, GradeKind.name, GradeKind())
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kinds")


@pytest.fixture(scope="module")
def trained(folder):
    settings = {"statistics": True, "number_bins": 8, "crosses": "site*mark", "batch_size": 64}
    model = train(log_of(3000, 0), model="fm", **settings)
    model.save(folder / "m.ctr")
    model.export(folder / "m.onnx")
    return model


@pytest.fixture(scope="module")
def updated(trained, folder):
    return ctrkit.load(folder / "m.ctr").update(log_of(3000, 1, NEW_LEVEL + 1), quiet=True)


@pytest.fixture(scope="module")
def scorer(trained, folder):
    return Scorer(folder / "m.onnx")


@pytest.fixture(scope="module")
def session(trained, folder):
    return onnxruntime.InferenceSession(folder / "m.onnx")


@pytest.fixture(params=[*(name for name in KINDS if name != "position"), GradeKind.name])
def kind(request):
    return request.param


@pytest.fixture
def case(kind):
    return CASES[kind]


def test_it_is_inferred(kind, case, trained):
    assert {column.name: column.kind for column in trained.columns}[case.column] == kind


def test_its_signal_is_learned(case, trained):
    low, high = (trained.predict(of_level(case, level)).mean() for level in (0, 3))
    assert low < 0.35 < 0.65 < high


def test_arrow_python_and_onnx_read_every_form_of_a_value_alike(case, trained, scorer, session):
    rng = np.random.default_rng(0)
    drawn = [case.draw(rng, level) for level in range(NEW_LEVEL + 2)]
    drawn.append((case.absent, None, *(missing(rng) for _ in range(3))))
    expected = through_inputs(session, rows_with(case, [forms[0] for forms in drawn]))
    assert np.ptp(expected) > 0.3
    for forms, score in zip(drawn, expected, strict=True):
        rows, alike = rows_with(case, forms), pytest.approx(score, abs=1e-5)
        assert scorer.predict(rows) == alike, forms
        if isinstance(case.absent, str):  # the export's input takes every form that is text
            texts = [row for row in rows if type(row[case.column]) is str]
            texts = [row for row in texts if "[" not in row[case.column]]
            assert through_inputs(session, texts) == alike, texts
        for row in rows:
            assert trained.predict([row]) == alike, row
            assert scorer.predict([row]) == alike, row
            assert scorer.predict([row] * 70) == alike, row
            assert scorer.rank(row, [{}, {}])[0]["probability"] == alike, row


def test_an_update_learns_its_new_values(kind, case, trained, updated):
    before, after = (
        model.predict(of_level(case, NEW_LEVEL)).mean() for model in (trained, updated)
    )
    assert after > 0.65
    if KINDS[kind].has_vocabulary and not isinstance(KINDS[kind], MixedKind):  # numbers extend
        assert after > before + 0.1


def test_it_is_saved(case, trained, folder):
    loaded, rows = ctrkit.load(folder / "m.ctr"), of_level(case, 1)
    assert loaded.columns == trained.columns
    np.testing.assert_array_equal(loaded.predict(rows), trained.predict(rows))


def test_it_is_sliced_and_its_drift_is_seen(case, trained):
    rows = of_level(case, 0) * 9 + rows_with(case, [None] * 30)
    log = [row | {"click": at % 2} for at, row in enumerate(rows)]
    slices = trained.evaluate(log, by=case.column)["slices"][case.column]
    sizes = {part["value"]: part["rows"] for part in slices}
    assert (sum(sizes.values()), sizes["(missing)"]) == (300, 30)

    encoder = trained._ensemble.encoder
    parser = encoder.parser(labelled=True)
    parsed = Rows.concatenate(list(parser.read(Source(log, encoder.schema.expected()))))
    [found] = [
        c for c in drift(encoder.schema, encoder.usual, parsed) if c["column"] == case.column
    ]
    assert found["shift"] > 0.25
    assert found["missing"] == pytest.approx(0.1)


def test_it_is_served_as_documented(kind, case, scorer):
    paths = {path: {"post": {"responses": {"200": {}}}} for path in ("/predict", "/infer")}
    describe_bodies(paths, scorer.columns, scorer.targets)
    predict, infer = (path["post"]["requestBody"]["content"] for path in paths.values())
    [row] = json.loads(json.dumps(predict["application/json"]["example"]["rows"]))
    assert JSON_TYPES[type(row[case.column])] in KINDS[kind].json_types

    column = scorer.schema.column(case.column)
    tensors = columns_of(infer["application/json"]["example"], {"look"})
    cells = [row[case.column], *tensors[case.column], KINDS[kind].timed_value(column, 3)]
    assert np.isfinite(scorer.predict(rows_with(case, cells))).all()
    assert KINDS[kind].accepts(column, column, KINDS[kind])


def test_no_two_encodings_of_a_kind_share_a_tag(kind):
    tags = [field.TAG for field in (*KINDS[kind].fields, TargetEncoding, LinearCross)]
    assert len(set(tags)) == len(tags)
