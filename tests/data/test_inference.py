import numpy as np
import pandas as pd
import pytest

from ctrkit import SettingsError
from ctrkit.data.infer import infer_schema, open_training_data
from ctrkit.settings import make_settings
from tests.conftest import click_log, train

rng = np.random.default_rng(0)
ROWS = 5000
TIMES = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(10**6, size=ROWS), "s")


def schema_of(columns, **given):
    settings = make_settings(given)
    return infer_schema(open_training_data(columns, settings), settings)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("x", rng.normal(size=ROWS), "number"),
        ("x", rng.poisson(3, ROWS), "number"),
        ("x", rng.lognormal(5, 2, ROWS).astype(int), "number"),
        ("x", rng.integers(1950, 2020, ROWS), "number"),
        ("x", rng.choice(["1,5", "2,25"], ROWS), "number"),
        ("x", rng.permutation(500)[rng.zipf(1.3, ROWS) % 500], "id and number"),
        ("x", rng.integers(2**40, size=200)[rng.integers(200, size=ROWS)], "id"),
        ("shopId", rng.integers(100, size=ROWS), "id"),
        ("paid", rng.integers(100, size=ROWS), "number"),
        ("x", rng.choice(["007", "7", "12"], ROWS), "category"),
        ("x", rng.choice(["1234e567", "12345678"], ROWS), "category"),
        ("x", rng.choice(["New York", "San Jose", "Paris, Texas"], ROWS), "category"),
        ("x", rng.choice(["a|b", "b", "a|c"], ROWS), "list"),
        ("x", [" ".join(map(str, row)) for row in rng.integers(50, size=(ROWS, 3))], "list"),
        ("x", [[1, 2], [], None], "list"),
        ("x", TIMES, "timestamp"),
        ("x", TIMES.strftime("%Y-%m-%dT%H:%M:%S+02:00"), "timestamp"),
        ("event_ts", 1_700_000_000_000 + rng.integers(10**9, size=ROWS), "timestamp"),
    ],
)
def test_kinds(name, values, kind):
    (column,) = schema_of({name: values}).columns
    assert column.kind == kind


def test_declarations_override_inference():
    schema = schema_of(click_log(), categorical="price,tags", numeric=["user_id"], ignore="site")
    assert [c.kind for c in schema.columns[1:]] == ["ignored", "category", "number", "category"]
    with pytest.raises(SettingsError, match="'price' is declared as both"):
        schema_of(click_log(), categorical="price", numeric="price")


def test_useless_and_leaking_columns_are_left_out_unless_declared():
    log = click_log()
    log["row"], log["request"], log["same"] = log.index, [f"r{i}" for i in log.index], "x"
    log["clicked_on"] = log["site"].where(log["click"] == 1)
    ignored = {c.name: c.reason for c in train(log).columns if c.kind == "ignored"}
    assert ignored == {
        "row": "numbers the rows",
        "request": "differs on every row",
        "same": "constant",
        "clicked_on": "filled only for clicks, which gives the label away",
    }
    assert train(log, categorical="clicked_on").columns[-1].kind == "category"
