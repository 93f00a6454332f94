"""One time is read the same in every type and spelling, on all three paths."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ctrkit import Scorer
from ctrkit.data import infer, survey
from ctrkit.errors import DataError
from ctrkit.export.graph import Graph
from ctrkit.features.cells import CellError
from ctrkit.features.kinds.timestamp import TimestampKind
from ctrkit.features.schema import Column
from ctrkit.features.times import LEARNED, as_seconds
from ctrkit.features.times_onnx import seconds_onnx
from ctrkit.settings import Settings
from tests.conftest import train

HOURS = pd.date_range("2025-03-01", periods=600, freq="h")
LAYOUTS = [*LEARNED, "%y%m%d%H", "%d.%m.%Y %H:%M", "%d %b %Y %H:%M"]
NAIVE = ["%Y-%m-%d %H:%M:%S", "%Y/%m/%d %H:%M:%S.%f", "%d %b %Y %H:%M:%S", "%Y%m%d%H%M%S"]
NAIVE += ["%b %d, %Y %I:%M:%S %p", "%A, %B %d, %Y at %I:%M:%S%p", "%a, %d %b %Y %H:%M:%S GMT"]
NAIVE += ["%Y-%m-%d %H:%M:%S+00", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%dT%H:%M:%S.%f000Z"]
ZONED = ["%Y-%m-%d %H:%M:%S %z", "[%d/%b/%Y:%H:%M:%S %z]", "%a, %d %b %Y %H:%M:%S %z"]


def column_of(layout=None):
    return Column("at", "timestamp", "", time_format=layout)


def in_graph(texts, layout=None):
    texts = np.array(texts, object)
    return Graph.evaluate(lambda graph, x: seconds_onnx(graph, x, layout), texts, np.float64)


def schema_of(data, **settings):
    data = pd.DataFrame(data).assign(click=lambda frame: np.arange(len(frame)) % 2)
    settings = Settings(label="click", **settings)
    return infer.infer_schema(infer.open_training_data(data, settings), settings)


def assert_read(pairs, layout=None):
    texts, expected = map(list, zip(*pairs, strict=True))
    column = column_of(layout)
    np.testing.assert_array_equal(np.floor(as_seconds(pa.array(texts), column)), expected)
    np.testing.assert_array_equal(np.floor(in_graph(texts, layout)), expected)
    alone = [TimestampKind().read_value(text, column) for text in texts]
    np.testing.assert_array_equal(np.floor(alone), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_spelling_is_read_whatever_the_layout(layout):
    rng, pairs = np.random.default_rng(0), []
    for seconds in rng.integers(-2 * 10**9, 4 * 10**9, 8).tolist():
        time = datetime.fromtimestamp(seconds, UTC)
        zoned = time.astimezone(timezone(timedelta(minutes=15 * int(rng.integers(-40, 40)))))
        texts = [*map(time.strftime, NAIVE), *map(zoned.strftime, ZONED), zoned.isoformat()]
        texts.append(f"{time - timedelta(hours=5):%d %b %Y %H:%M:%S} EST")
        pairs += [(text, seconds) for text in texts]
    counts = [
        "1741944600",
        "1741944600000",
        "1741944600.25",
        "1.7419446E12",
        "1741944600" + "0" * 9,
    ]
    assert_read([*pairs, *((text, 1741944600) for text in counts), ("NA", np.nan)], layout)


@pytest.mark.parametrize(
    "day", ["1900-03-01", "1969-12-31", "1970-01-02", "1972-02-29", "9999-12-31"]
)
def test_any_real_date_is_valid(day):
    time = datetime.fromisoformat(day).replace(tzinfo=UTC)
    seconds = int(time.timestamp())
    texts = [day, f"{time:%Y%m%d}", f"{time:%Y%m%d}.0", f"{time:%d %B %Y}", str(seconds * 1000)]
    assert_read([(text, seconds) for text in [*texts, str(seconds)]])
    for kind in (pa.date32(), pa.date64()):
        assert as_seconds(pa.array([time.date()], kind), column_of()) == [seconds]


def test_the_last_microsecond_stays_in_its_day():
    assert as_seconds(pa.array([datetime.max]), column_of()) < 253402300800


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        *((text, None) for text in ["2025/02/29", "31 Apr 2025", "20250231", "01/02/2025"]),
        *((text, None) for text in ["2025/03/14 25:00", "soon", "2025-03-14 \U0001f600"]),
        *(("45731.5", layout) for layout in [None, "%Y%m%d", "%d/%m/%Y", "%y%m%d%H"]),
        ("03/14/2025", "%d/%m/%Y"),
        ("2025031499", "%Y%m%d%H"),
        ("25023109", "%y%m%d%H"),
    ],
)
def test_what_is_no_time_is_refused_and_is_missing_in_a_graph(text, layout):
    texts = ["1970-01-01", "1970-01-01", text]
    with pytest.raises(CellError) as refusal:
        as_seconds(pa.array(texts), column_of(layout))
    assert refusal.value.row == 2
    np.testing.assert_array_equal(in_graph(texts, layout), [0, 0, np.nan])


def test_no_odd_text_fails_a_graph():
    odd = ["9" * 400, "1e999", "-", ".", "\0", "1" * 30 + "e99", "0." + "0" * 400 + "1", "٢٠٢٥"]
    assert in_graph([*odd, "1970-01-02"])[-1] == 86400


@pytest.mark.parametrize(
    "layout",
    [
        *(
            *NAIVE,
            "%Y%m%d%H",
            "%Y%m%d%H%M",
            "%d/%m/%Y %H:%M",
            "%m/%d/%y %I:%M %p",
            "%Y%m%dT%H%M%SZ",
        ),
        *("%Y%m%d", "%Y/%m/%d", "%d.%m.%Y", "%m-%d-%Y", "%d/%m/%y", "%d-%b-%y", "%a %b %d %X %Y"),
    ],
)
def test_layouts_that_cannot_be_mistaken_need_no_flag(layout):
    text = HOURS.strftime(layout)
    expected = pd.to_datetime(text, format=layout.replace("+00", "%z")).as_unit("s").asi8
    for cells in [text, text.astype(int), text.astype(float)] if text[0].isdigit() else [text]:
        column = schema_of({"x": cells}).column("x")
        assert column.kind == "timestamp"
        np.testing.assert_array_equal(as_seconds(pa.array(cells), column), expected)


def test_ids_amounts_and_versions_are_not_dates():
    rng = np.random.default_rng(0)
    data = {
        "order_id": HOURS.strftime("%Y%m%d%H").astype(int),
        "x": 20250101 + np.arange(600),
        "salary": rng.integers(40_000, 50_000, 600),
        "spend_to_date": rng.integers(40_000, 50_000, 600),
        "load_time": rng.integers(40_000, 50_000, 600),
        "app_version": HOURS.strftime("%Y.%m.%d"),
        "os": rng.choice(["10.12.14", "11.2.10"], 600),
        "mix": rng.choice(["10/10/20", "20/10/10"], 600),
    }
    assert not [c.name for c in schema_of(data).columns if c.kind == "timestamp"]


def test_later_rows_settle_the_order_of_day_and_month(monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 50)
    days = HOURS.strftime("%m/%d/%Y %H:%M")
    assert schema_of({"x": days}).column("x").time_format == "%m/%d/%Y"
    with pytest.raises(
        DataError, match=r"'03/01/2025 00:00'.*which part is the day.*--time-format"
    ):
        schema_of({"x": days[:200]})
    stated = schema_of({"x": days[:200]}, time_format="%m/%d/%Y").column("x")
    assert as_seconds(pa.array(days[5:6]), stated) == [HOURS[5].timestamp()]


@pytest.mark.parametrize(
    ("name", "settings"), [("order_date", {}), ("x", {"time": "x"}), ("x", {"timestamps": ("x",)})]
)
def test_serial_dates_are_read_as_dates(name, settings):
    serials = (45717 + np.arange(600) / 24).round(6)
    column = schema_of({name: serials}, **settings).column(name)
    np.testing.assert_array_equal(as_seconds(pa.array(serials), column), HOURS.as_unit("s").asi8)
    assert_read([("45717.5", HOURS[12].timestamp())], column.time_format)


def test_serial_dates_may_have_a_decimal_comma_or_lie_among_text():
    cells = ["2025-03-01", "45717,5", "45718"] * 9
    seconds = as_seconds(pa.array(cells), schema_of({"date": cells}).column("date"))
    np.testing.assert_array_equal(seconds[:3], HOURS.as_unit("s").asi8[[0, 12, 24]])


def test_a_short_year_is_not_of_the_first_century():
    assert_read([("1/3/25 0:00", HOURS[0].timestamp())], "%d/%m/%Y %H:%M")


def test_daily_files_settle_the_order_together(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 2)
    for day in range(11, 15):
        (tmp_path / f"{day}.csv").write_text(f"date,click\n{day}/03/25,0\n{day}/03/25,1\n")
    settings = Settings(label="click")
    schema = infer.infer_schema(infer.open_training_data(tmp_path, settings), settings)
    assert schema.column("date").time_format == "%d/%m/%Y"


def test_a_counter_that_orders_the_rows_is_no_date():
    counter = 20250000 + np.arange(600)
    column = schema_of({"x": counter}, time="x").column("x")
    np.testing.assert_array_equal(as_seconds(pa.array(counter), column), counter)


def test_the_hour_that_a_log_is_filed_under_is_not_its_event_time():
    times = HOURS.repeat(3) + pd.to_timedelta(np.tile([50, 9, 30], 600), unit="min")
    assert schema_of({"dt": times.strftime("%Y%m%d%H"), "ts": times}).time == "ts"


def test_one_time_scores_the_same_in_every_type(tmp_path):
    log = {"date_hour": HOURS.strftime("%Y%m%d%H").astype(int), "click": HOURS.hour < 9}
    model = train(pd.DataFrame(log))
    model.export(tmp_path / "m.onnx")
    scorer = Scorer(tmp_path / "m.onnx")
    later = HOURS[:72] + timedelta(days=70)
    expected = model.predict({"date_hour": later.strftime("%Y%m%d%H").astype(int)})
    assert expected[later.hour < 9].min() > expected[later.hour >= 9].max()
    native = pa.array(later)
    units, zones = ("s", "ms", "us", "ns"), (None, "Asia/Kolkata")
    forms = [native.cast(pa.timestamp(unit, zone)) for unit in units for zone in zones]
    forms += [form.cast(kind) for form in forms for kind in (pa.int64(), pa.string())]
    for form in [*forms, native.dictionary_encode()]:
        table = pa.table({"date_hour": form})
        for data in (table, table.to_pandas(), pl.from_arrow(table)):
            np.testing.assert_array_equal(model.predict(data), expected)
        np.testing.assert_allclose(scorer.predict(table.to_pylist()), expected, atol=1e-5)
    midnight = [{"date_hour": value} for value in (date(2025, 5, 10), np.datetime64("2025-05-10"))]
    np.testing.assert_allclose(scorer.predict(midnight), expected[0], atol=1e-5)
