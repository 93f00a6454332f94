"""Kinds are judged on all the rows, and a column keeps both its numbers and its words."""

from contextlib import ExitStack

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ctrkit import DataError, Scorer
from ctrkit._runtime.reporter import Reporter
from ctrkit.data import survey
from ctrkit.data.dataset import prepare
from ctrkit.data.infer import infer_schema, open_training_data
from ctrkit.settings import make_settings
from tests.conftest import train

HEAD = 2000
rng = np.random.default_rng(0)
PRICES = rng.lognormal(3, 1, HEAD).round(2)
COUNTS = rng.poisson(20, HEAD)
SPIKY = np.sort(rng.permutation(500)[rng.zipf(1.3, 10 * HEAD) % 500])


@pytest.fixture(autouse=True)
def _with_a_short_head(monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", HEAD)


def log_of(values):
    noise = np.random.default_rng(1).random((2, len(values)))
    return {"x": values, "score": noise[0], "click": noise[1] < 0.5}


def texts(*pieces):
    return [None if value is None else str(value) for piece in pieces for value in piece]


def prepared(data, **given):
    """Returns the column `x`, and a checksum of all the parsed rows."""
    settings = make_settings({"label": "click", **given})
    with ExitStack() as cleanup:
        found = prepare(open_training_data(data, settings), None, settings, cleanup, Reporter(True))
        return found.schema.column("x"), found.everything.cache.checksum


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (texts(PRICES, ["\u2014"] * 9 * HEAD), "mixed"),
        (texts(PRICES, PRICES, ["ask us"]), "mixed"),
        (texts(["unlisted"] * HEAD, PRICES), "mixed"),
        (texts([f"${price:,.2f}" for price in 100 * PRICES], ["free"] * 900), "mixed"),
        (texts([f"{price:.2f}".replace(".", ",") for price in PRICES], ["-"] * 900), "mixed"),
        (texts(["1.234,50", "12,50", "7,00", "999,99"] * HEAD), "number"),
        (texts(COUNTS, ["50+"] * 20), "id and number"),
        (texts(COUNTS, [f"V{count}" for count in COUNTS]), "id and number"),
        (texts([None] * HEAD, PRICES), "number"),
        (texts(["NA"] * 9 * HEAD, PRICES[:3]), "number"),
        (texts([None] * HEAD, PRICES, PRICES, PRICES, ["sold"]), "mixed"),
        (texts(COUNTS + 2000, PRICES), "number"),
        (texts(COUNTS, [f"{count:03}" for count in COUNTS]), "category"),
        (texts(COUNTS, [f"{count}|{count + 1}|7" for count in COUNTS]), "list"),
        (texts([f"{n:08x}" for n in rng.integers(2**32, size=900)] * 3), "category"),
        (texts(["9.1", "10.2", "10.2.1", "11.0.3"] * HEAD), "category"),
        ([None] * HEAD + rng.normal(size=(HEAD, 3)).tolist(), "vector"),
        (texts([None] * HEAD, pd.date_range("2025-01-01", periods=HEAD, freq="h")), "timestamp"),
        (pa.array([None] * HEAD + [[0.5, n] for n in range(HEAD)]), "vector"),
        (SPIKY, "id and number"),
        (SPIKY * 10**6 + 1, "id"),
        (pd.Categorical(COUNTS), "id"),
        (pd.Categorical(COUNTS, ordered=True), "number"),
    ],
)
def test_training_and_inspection_judge_all_the_rows(values, kind):
    log, settings = log_of(values), make_settings({})
    assert prepared(log)[0].kind == kind
    assert infer_schema(open_training_data(log, settings), settings).column("x").kind == kind


def test_versions_are_not_fractions():
    log, settings = log_of(["3.1", "3.10", "3.9"] * 100), make_settings({})
    log["app_version"] = log["x"]
    schema = infer_schema(open_training_data(log, settings), settings)
    assert [schema.column(name).kind for name in ("x", "app_version")] == ["number", "category"]


def test_amounts_with_continental_thousands_score_alike_everywhere(tmp_path):
    model = train(log_of(100 * PRICES))
    rows = {"x": ["1.234,50", "2.000,5 €", "3 100,25", "4\u00a0000"], "score": [0.5] * 4}
    expected = model.predict(rows | {"x": [1234.5, 2000.5, 3100.25, 4000]})
    np.testing.assert_array_equal(model.predict(rows), expected)
    model.export(tmp_path / "model.onnx")
    scored = Scorer(tmp_path / "model.onnx").predict(pd.DataFrame(rows).to_dict("records"))
    np.testing.assert_allclose(scored, expected, atol=1e-5)


def test_declared_columns_may_start_late():
    late = [None] * HEAD
    assert prepared(log_of(late + [[1, 2, 3]] * 9), vectors="x")[0].length == 3
    assert prepared(log_of(late + ["a;b"] * 9), lists="x")[0].separator == ";"


def test_every_format_starts_again_alike(tmp_path):
    log = pd.DataFrame(log_of(texts(*[PRICES] * 40, ["sold"], PRICES)))
    log.to_parquet(tmp_path / "a.parquet")
    for at, start in enumerate(range(0, len(log), 30_000)):
        log[start : start + 30_000].to_csv(tmp_path / f"{at}.csv", index=False)
    inputs = log, tmp_path / "a.parquet", sorted(tmp_path.glob("*.csv"))
    assert len({prepared(data, sample_negatives=0.5) for data in inputs}) == 1


def test_rows_that_are_alike_are_parsed_once(monkeypatch):
    monkeypatch.setattr(survey.Survey, "read", None)
    assert prepared(log_of(rng.permutation(SPIKY)))[0].kind == "id and number"
    assert prepared(log_of(np.sort(rng.normal(size=5 * HEAD))))[0].kind == "number"


def test_a_word_is_refused_where_numbers_were_promised():
    with pytest.raises(DataError, match=rf"row {HEAD} .*'x': 'sold' is not a number"):
        prepared(log_of(texts(PRICES, ["sold"])), numeric="x")
    with pytest.raises(DataError, match="'1,234' is not a number"):
        prepared(log_of(texts(PRICES, ["1,234"])))
    with pytest.raises(DataError, match=r"row 0 .*'x': 'sold' is not a number"):
        train(log_of(PRICES)).predict({"x": ["sold"], "score": [0.5]})


def test_numbers_and_words_are_both_learned(capsys):
    def log(good, bad):
        values = texts(PRICES, [good, bad] * 400)
        clicks = np.append(PRICES < 20, [1, 0] * 400) ^ (rng.random(len(values)) < 0.05)
        return pa.table({"x": values, "click": clicks}).take(rng.permutation(len(values)))

    def scores(model, *values):
        return model.predict({"x": list(values)})

    model = train(log("free", "ask us"), quiet=False, batch_size=64)
    assert "'free'" in "".join(capsys.readouterr())
    assert (
        scores(model, "5.001", "free").min() > 0.7 > 0.3 > scores(model, "90.001", "ask us").max()
    )
    assert np.ptp(scores(model, "gift", "sold")) == 0
    updated = model.update(log("gift", "sold"), quiet=True)
    assert -np.diff(scores(updated, "gift", "sold")) > 0.2
