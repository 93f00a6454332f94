import random

import numpy as np
import pandas as pd
import pytest
import torch

from ctrkit import DataError, SettingsError
from ctrkit.data import cache
from tests.conftest import click_log, train

LOG, TEST = click_log(), click_log(seed=1)


def table_of(model):
    return model._ensemble.members[0].table.weights


def test_learns_and_is_calibrated():
    metrics = train(LOG, early_stopping=False).evaluate(TEST)
    assert metrics["auc"] > 0.85
    assert metrics["calibration"] == pytest.approx(1, abs=0.06)


def test_reduced_precision_is_close_and_only_on_request(model, monkeypatch):
    monkeypatch.setattr("ctrkit.inference.prediction.has_bf16", lambda device: True)
    gap = np.abs(model.predict(click_log(), precision="bf16") - model.predict(click_log())).max()
    assert 0 < gap < 0.02


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_learns_three_way_parity(precision):
    bits = np.random.default_rng(0).integers(2, size=(3, 4000))
    data = {"click": bits.sum(0) % 2, "a": bits[0], "b": bits[1], "c": bits[2]}
    trained = train(
        data, categorical="a,b,c", hidden="32,16", epochs=10, patience=20, precision=precision
    )
    assert trained.evaluate(data)["logloss"] < 0.1


def test_one_seed_gives_one_model_and_leaves_the_callers_state_alone():
    def state():
        numpy_state = np.random.get_state()[1].tolist()
        return (
            random.getstate(),
            numpy_state,
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
        )

    before = state()
    first, again, other = (
        train(LOG, seed=s, dropout=0.2, threads=1).predict(TEST) for s in (1, 1, 2)
    )
    assert first.tolist() == again.tolist() != other.tolist()
    assert state() == before


def test_validating_changes_no_weight():
    settings = {"early_stopping": False, "dropout": 0.2, "batch_norm": True}
    validated, plain = train(LOG, valid=TEST, **settings), train(LOG, **settings)
    np.testing.assert_array_equal(validated.predict(TEST), plain.predict(TEST))


def test_early_stopping_restores_the_best_weights():
    noisy = LOG.assign(noise_id=np.random.default_rng(0).integers(900, size=len(LOG)))
    valid = TEST.assign(noise_id=noisy["noise_id"])
    trained = train(noisy, valid=valid, epochs=30, penalty=0, validations=4, batch_norm=True)
    history = trained.summary["history"]
    assert history[0]["epoch"] < 0.3
    assert history[-1]["epoch"] < 30
    best = min(check["logloss"] for check in history)
    assert trained.evaluate(valid)["logloss"] == pytest.approx(trained.summary["logloss"])
    assert trained.summary["auc"] == next(c["auc"] for c in history if c["logloss"] == best)
    assert best < history[-1]["logloss"]


@pytest.mark.parametrize("epochs", [1, 4])
def test_the_latest_rows_are_held_out_and_then_learned(epochs):
    rng = np.random.default_rng(0)
    log = click_log(5000).assign(seen=pd.date_range("2025-01-01", periods=5000, freq="min"))
    log.loc[4600:, "site"] = rng.choice(["new-good", "new-bad"], 400)
    log.loc[4600:, "click"] = (log.loc[4600:, "site"] == "new-good").astype(int)
    trained = train(log.sample(frac=1, random_state=0), epochs=epochs, batch_size=16)
    assert trained.summary["rows"] == pytest.approx(500, abs=1)
    assert trained.summary["auc"] < 0.7
    rows = [{**log.iloc[-1], "site": site} for site in ("new-good", "new-bad")]
    good, bad = trained.predict(rows)
    assert good > bad + 0.03


@pytest.mark.parametrize(("days", "held_out"), [(1, 200), (4, 500), (40, 200)])
def test_a_day_is_never_split_unless_it_is_the_only_one(days, held_out):
    dates = pd.Timestamp("2025-01-01") + pd.to_timedelta(LOG.index % days, "D")
    assert train(LOG.assign(day=dates)).summary["rows"] == pytest.approx(held_out, rel=0.25)


def test_unseen_and_missing_values_use_a_trained_row():
    trained = train({"click": [0, 0, 0, 1] * 200, "x": ["a", "a", "b", "b"] * 200}, min_count=1)
    assert trained._ensemble.members[0].optimizer["table_last_steps"].all()
    a, unseen, missing, b = trained.predict({"x": ["a", "c", None, "b"]})
    assert a < unseen == missing < b


@pytest.mark.parametrize("values", [["a", "b", None], [1.5, 2.5, None], [1.5, 2.5, np.inf]])
def test_missing_is_a_value_of_its_own(values):
    trained = train({"click": [0, 0, 1] * 200 + [1] * 10, "x": values * 200 + values[:1] * 10})
    assert trained.predict({"x": values}).round().tolist() == [0, 0, 1]


def test_min_count_and_hashing_bound_the_table():
    data = {"click": [0, 1] * 200, "x": ["a", "b"] * 150 + [f"rare{i % 50}" for i in range(100)]}
    assert len(table_of(train(data, min_count=1))) == 1 + 52
    assert len(table_of(train(data, min_count=3))) == 1 + 2
    hashed = train(data, hash_buckets=16)
    assert len(table_of(hashed)) <= 1 + 16
    assert hashed.predict({"x": ["a", "b"]}).round().tolist() == [0, 1]


@pytest.mark.parametrize("scale", [0.01, 5000, 1e18])
def test_numbers_of_any_scale(scale):
    trained = train(LOG.assign(price=LOG["price"] * scale), numeric="price")
    assert trained.evaluate(TEST.assign(price=TEST["price"] * scale))["auc"] > 0.85


def test_weights_count_like_repeated_rows():
    data = {"click": [0, 1] * 500, "x": list("aabb") * 250, "w": [3, 1, 1, 3] * 250}
    trained = train(data, weight="w", early_stopping=False)
    np.testing.assert_allclose(trained.predict({"x": ["a", "b"]}), [0.25, 0.75], atol=0.04)
    assert trained.evaluate(data)["auc"] == pytest.approx(0.75)
    with pytest.raises(DataError, match=r"row 1 .*column 'w': -1 is no weight"):
        train(data | {"w": [1, -1] * 500}, weight="w")


def test_rows_of_weight_zero_move_nothing():
    counted = LOG.assign(w=1)
    padded = pd.concat([TEST.assign(w=0, site="other"), counted])
    with_zeros, without = train(padded, weight="w"), train(counted, weight="w")
    np.testing.assert_array_equal(with_zeros.predict(TEST), without.predict(TEST))
    assert without.evaluate(padded) == pytest.approx(without.evaluate(counted))


def test_the_largest_embedding_size():
    assert train(click_log(), embedding_dim=256, learning_rate=0.002).summary["auc"] > 0.8


def test_a_large_penalty_shrinks_the_table():
    free, penalised = (np.abs(table_of(train(LOG, penalty=p))).mean() for p in (0, 10))
    assert penalised < free / 10


def test_a_sorted_log_trains_as_well_as_a_shuffled_one(monkeypatch, model):
    monkeypatch.setattr(cache, "WINDOW_CELLS", 1000)
    loss = train(LOG.sort_values(["click", "site"])).evaluate(TEST)["logloss"]
    assert loss < model.evaluate(TEST)["logloss"] + 0.01


def test_validation_rows_without_a_click():
    summary = train(LOG, valid=TEST[TEST["click"] == 0], stop_on="auc").summary
    assert summary["auc"] is None
    assert np.isfinite(summary["logloss"])


def test_divergence_is_an_error_and_never_a_model():
    with pytest.raises(SettingsError, match="diverged"):
        train(LOG, learning_rate=1e30)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "did you mean 'epochs'"),
        ({"epochs": 0}, "epochs: Input should be greater than or equal to 1, not 0"),
        ({"hidden": "64,x"}, "hidden: Input should be a valid integer"),
        ({"model": "deepfn"}, "did you mean 'deepfm'"),
        ({"label": None}, "--label"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(SettingsError, match=message):
        train(LOG, **settings)
