"""A value scores the same in every type, unit and spelling; no type gives a raw exception."""

import json
import uuid
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from ctrkit import Scorer
from ctrkit.errors import CtrkitError
from ctrkit.features.quantities import as_quantities
from ctrkit.features.schema import Column
from tests.conftest import train

KEYS = [uuid.UUID(int=2**127 + 255), uuid.UUID(int=5)]
WAITS = [timedelta(seconds=-10.5), timedelta(days=1, seconds=80)]
CLOCKS = [time(6, 30), time(21, 0, 5)]
# Each column has two values, of which the second is clicked.
PAIRS = {
    "flag": [False, True],
    "bit": [0, 1],
    "answer": ["no", "yes"],
    "device": [0, 1],
    "user_id": [0, 2040],
    "price": [0.5, 12.25],
    "city": ["Zürich", "Bern"],
    "key": KEYS,
    "blob": [b"\xff\x00", b"\x01\x02"],
    "wait": WAITS,
    "clock": CLOCKS,
    "tags": [["a", "b"], ["c"]],
    "topics": [{"a": 0.5}, {"b": 2.0}],
    "phone": [{"os": "ios", "screen": {"tall": True}}, {"os": "android", "screen": None}],
}
FLAGS = [
    [False, True],
    [0, 1],
    [0.0, 1.0],
    ["f", "t"],
    ["No", " YES"],
    ["n", "y"],
    ["FALSE", "True"],
    ["0.0", "1"],
    [np.False_, np.True_],
    [Decimal("0.00"), Decimal("1.00")],
    pa.array([0, 1], pa.int8()).cast(pa.bool8()),
    pd.array([False, True], "boolean"),
]


def typed(values, *types):
    return [pa.array(values).cast(kind) for kind in types]


def layouts(values):
    """Other layouts of the same Arrow values, each starting at an offset."""
    longer = pa.concat_arrays([values[1:], values])
    coded = pa.DictionaryArray.from_arrays(pa.array([0, 1, 2], pa.int8()), longer)
    runs = pa.RunEndEncodedArray.from_arrays([2, 3, 4], longer)
    return [longer[1:], coded[1:], runs[2:]]


def union(values):
    return pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), list(map(pa.array, values)))


FORMS = {
    "flag": FLAGS,
    "bit": FLAGS,
    "answer": FLAGS,
    "device": FLAGS,
    "user_id": [
        *typed([0, 2040], pa.uint16(), pa.float32(), pa.float16(), pa.string()),
        *typed([0, 2040], pa.decimal128(30, 10), pa.decimal256(40, 2)),
        pa.array([Decimal(0), Decimal(2040)], pa.decimal32(4, -1)),
        union([[0, 0], ["x", "2040"]]),
        pd.array([0, 2040], "Int64"),
        pd.Series(pd.arrays.SparseArray([0, 2040])),
        pl.Series([0, 2040], dtype=pl.Int128),
        [0, "2040.0"],
        ["0e+00", "2.04E3"],
    ],
    "price": [*typed([0.5, 12.25], pa.float16(), pa.decimal64(12, 8), pa.string())],
    "city": [
        *typed(PAIRS["city"], pa.string_view(), pa.large_string(), pa.binary(), pa.binary_view()),
        ["Zu\u0308rich", "BERN"],
        ["zÜRICH", "\uff22ern"],
        pd.Categorical(PAIRS["city"]),
        pl.Series(PAIRS["city"], dtype=pl.Enum(PAIRS["city"])),
        pl.Series(PAIRS["city"], dtype=pl.Categorical),
        pl.Series(PAIRS["city"], dtype=pl.Object),
    ],
    "key": [
        [key.bytes for key in KEYS],
        [str(key).upper() for key in KEYS],
        [KEYS[0].bytes, KEYS[1]],
        *(pa.array([key.bytes for key in KEYS], kind) for kind in (pa.uuid(), pa.binary(16))),
    ],
    "blob": typed(PAIRS["blob"], pa.large_binary(), pa.binary(2), pa.binary_view()),
    "wait": [
        *typed(WAITS, pa.duration("ms"), pa.duration("ns")),
        [str(wait) for wait in WAITS],
        [str(pd.Timedelta(wait)) for wait in WAITS],
        [pd.Timedelta(wait).isoformat() for wait in WAITS],
        ["-PT10.5S", "24:01:20"],
        ["-00:00:10.5", "1 day 00:01:20"],
        [-10.5, 86480],
        ["-10s -500ms", "1d 1m 20s"],
        ["-10500 milliseconds", "24h1m20s"],
        ["INTERVAL '-0 00:00:10.5' DAY TO SECOND", "INTERVAL '1 00:01:20' DAY TO SECOND"],
        pa.array([(0, 0, -10_500_000_000), (0, 1, 80 * 10**9)], pa.month_day_nano_interval()),
    ],
    "clock": [
        *typed(CLOCKS, pa.time32("s"), pa.time32("ms"), pa.time64("ns")),
        ["06:30", "21:00:05.000"],
        pl.Series(CLOCKS),
    ],
    "tags": [
        [["A", "b"], ["C"]],
        pa.array(PAIRS["tags"], pa.list_view(pa.string())),
        pa.array(PAIRS["tags"], pa.large_list(pa.string_view())),
        pl.Series(PAIRS["tags"], dtype=pl.List(pl.Categorical)),
    ],
    "topics": [
        pa.array(PAIRS["topics"]),
        pa.array(PAIRS["topics"], pa.map_(pa.string_view(), pa.float32())),
        [[{"item": "A", "weight": 0.5}], [{"item": "b", "weight": 2}]],
        [[{"weight": 0.5, "item": "a"}], [{"weight": 2.0, "item": "b"}]],
    ],
    "phone": [
        pa.array(PAIRS["phone"]),
        pl.Series(PAIRS["phone"]),
        [{"OS": "ios", "screen": {"tall": 1}}, {"OS": "android"}],
    ],
}


def log_of(rows=2000):
    rng, log = np.random.default_rng(0), []
    for name, side in zip(rng.choice(list(PAIRS), rows), rng.integers(2, size=rows), strict=True):
        click = int(side ^ (rng.random() < 0.05))
        log.append(dict.fromkeys(PAIRS) | {name: PAIRS[name][side], "click": click})
    return log


def with_column(name, values):
    return {other: [None] * len(values) for other in PAIRS} | {name: values}


@pytest.fixture(scope="module")
def model():
    return train(log_of(), model="lr", batch_size=32, learning_rate=0.03)


@pytest.fixture(scope="module")
def scorer(model, tmp_path_factory):
    model.export(path := tmp_path_factory.mktemp("types") / "m.onnx")
    return Scorer(path)


@pytest.mark.parametrize("name", PAIRS)
def test_every_form_of_a_value_scores_alike(name, model, scorer):
    expected = model.predict(with_column(name, PAIRS[name]))
    blank = model.predict(with_column(name, [None]))
    assert expected[0] + 0.1 < expected[1]
    assert np.abs(expected - blank).min() > 1e-3
    alike = pytest.approx(expected, abs=1e-5)
    for form in [PAIRS[name], *FORMS[name]]:
        is_arrow = isinstance(form, pa.Array)
        for values in layouts(form) if is_arrow else [form]:
            assert model.predict(with_column(name, values)) == alike, values
        cells = form.to_pylist() if is_arrow else list(form)
        if not (is_arrow and pa.types.is_map(form.type)):
            rows = [dict.fromkeys(PAIRS) | {name: cell} for cell in cells]
            assert scorer.predict(rows) == alike, rows
            assert scorer.predict(rows * 40)[:2] == alike, rows
            assert [scorer.rank(row, [{}])[0]["probability"] for row in rows] == alike, rows


def test_a_record_may_arrive_flat_and_a_key_in_any_case(model, scorer):
    blank = dict.fromkeys(PAIRS.keys() - {"phone"})
    nested = blank | {"phone": PAIRS["phone"][0]}
    flat = blank | {"phone.os": "ios", "phone.screen.tall": True}
    shouted = [{key.upper(): cell for key, cell in row.items()} for row in (nested, flat)]
    alike = pytest.approx(model.predict([nested])[0], abs=1e-5)
    assert model.predict([flat]) == alike
    assert scorer.predict([flat, nested, *shouted]) == alike


def test_records_are_read_alike_from_dicts_json_lines_and_parquet(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        {
            "click": int(side),
            "phone": {"os": "ab"[side], "width": 390 + at % 7, "app": {"name": "xyz"[at % 3]}},
            "topics": [{"item": "cd"[side], "weight": 0.5 + at / 100}],
        }
        for at, side in enumerate(rng.integers(2, size=300))
    ]
    rows[7]["phone"] = None
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    sources = [rows, pd.DataFrame(rows), tmp_path / "a.jsonl", tmp_path / "a.parquet"]
    expected = train(rows, model="lr").predict(rows)
    for source in sources[2:]:
        model = train(source, model="lr")
        names = [column.name for column in model.columns if column.is_feature]
        assert names == ["phone.os", "phone.width", "phone.app.name", "topics"]
        for scored in sources:
            np.testing.assert_allclose(model.predict(scored), expected, atol=1e-5)


@pytest.mark.parametrize("positive", [None, "true"])
def test_a_label_may_be_any_flag(positive, model):
    table = with_column("flag", [False, True])
    for labels in FLAGS:
        assert model.evaluate(table | {"click": labels}, positive=positive)["auc"] == 1


def test_a_released_model_keeps_the_unit_that_it_learned():
    saved = Column("wait", "number", "").state()
    del saved["keeps_units"]
    waits = pa.array([1500], pa.duration("ms"))
    assert as_quantities(waits, Column.from_state(saved)).to_pylist() == ["1500"]
    assert as_quantities(waits, Column("wait", "number", "")).to_pylist() == [1.5]


ODD = [
    pa.nulls(2),
    pa.array([date(2020, 1, 1), date(2021, 5, 6)], pa.date64()),
    pa.array([0, 2**62], pa.timestamp("s", "Nowhere/Land")),
    pa.array([1, 2**63 - 1], pa.duration("s")),
    pa.array(['{"a": 1}', "[]"], pa.json_()),
    pa.array([{}, {}], pa.struct([])),
    pa.array([[[1]], [[2, 3]]]),
    pa.array([[{"a": 1, "b": b"\xff", "c": 3}], []]),
    pa.array([[(1, [2])], []], pa.map_(pa.int8(), pa.list_(pa.int8()))),
    pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8.0).reshape(2, 2, 2) / 3),
    pa.array(pd.Series(pd.period_range("2020-01", periods=2, freq="M"))),
    pa.array(pd.Series(pd.cut([1, 5], 2))),
    pa.array(pd.Series(pd.interval_range(0, 2))),
    *(form for forms in FORMS.values() for form in forms if isinstance(form, pa.Array)),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "values", {str(a.type): a for a in ODD}.values(), ids=lambda a: str(a.type)
)
def test_every_type_is_read_or_refused_by_name_in_every_role(values, tmp_path):
    rng = np.random.default_rng(0)
    table = {
        "odd": pa.concat_arrays([values] * 100),
        "site": rng.choice(list("abc"), 200),
        "click": rng.integers(2, size=200),
    }
    with pa.ipc.new_file(path := tmp_path / "a.arrow", pa.table(table).schema) as writer:
        writer.write(pa.table(table))
    plain = train({"site": table["site"], "click": table["click"]}, model="lr")
    for use in (
        lambda: train(path, model="lr", sample_negatives=0.5).predict(table),
        lambda: train(path, model="lr", group="odd"),
        lambda: plain.evaluate(path, by="odd"),
        lambda: plain.evaluate(path, group="odd"),
        lambda: plain.predict_to(path, tmp_path / "scores.csv", keep="odd"),
        lambda: plain.predict_to(path, tmp_path / "scores.parquet", keep="odd"),
    ):
        try:
            use()
        except CtrkitError as error:
            assert "odd" in str(error) or path.name in str(error)  # noqa: PT017
