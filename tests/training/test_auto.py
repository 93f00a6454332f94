"""The default preset: its features leak nothing, and its choices can be replayed."""

import numpy as np
import pandas as pd
import pytest

import ctrkit
from ctrkit.features.crosses import FeatureCross, KeyIndex, Part
from ctrkit.features.fields.base import Out, Training
from ctrkit.features.fields.numbers import PiecewiseLinear
from ctrkit.features.fields.target_encoding import fit_target_encodings
from ctrkit.features.rows import LABEL, LOT, Rows
from ctrkit.models.registry import MODELS
from tests.conftest import click_log

LOG, TEST = click_log(), click_log(seed=1)
KEY = ("x", "")


def auto(data, **settings):
    return ctrkit.train(data, **{"label": "click", "quiet": True, "members": 1} | settings)


def weights_of(field, rows, training):
    entries = field.entries(rows)
    arrays = np.empty(len(rows) + 1, np.int32), np.empty(entries, np.int32)
    out = Out(*arrays, np.empty(entries, np.float32), 0, 0)
    field.encode(rows, out, Training(active=training))
    return out.weights.reshape(len(rows), -1)


def statistic_features(labels, *, timed, training=True):
    rng = np.random.default_rng(0)
    codes = rng.integers(2, 40, len(labels)).astype(np.int32)
    lots = np.arange(len(labels), dtype=np.float32) // 5 / 80
    rows = Rows({KEY: codes, LABEL: labels, LOT: lots})
    windows = [rows.take(np.arange(first, len(rows), 20)) for first in range(20)]
    plan = KEY, FeatureCross([Part(KEY, None)]), 0
    (statistic,) = fit_target_encodings([plan], lambda: windows, timed, threads=1)
    statistic.rate = 0.5  # the one number that every label has a share in
    return weights_of(statistic, rows, training)


LABELS = np.random.default_rng(1).integers(2, size=400).astype(np.float32)


@pytest.mark.parametrize("timed", [False, True])
def test_a_training_row_never_meets_a_label_of_its_lot(timed):
    before = statistic_features(LABELS, timed=timed)
    for row in range(0, 300, 35):
        flipped = LABELS.copy()
        lot = slice(row, row + 5)
        flipped[lot] = 1 - flipped[lot]
        after = statistic_features(flipped, timed=timed)
        np.testing.assert_array_equal(after[lot], before[lot])
        assert (after != before).any()


def test_a_fold_hides_a_quarter_of_a_log_of_many_windows():
    before = statistic_features(LABELS, timed=False)[0]
    codes, seen = np.random.default_rng(0).integers(2, 40, len(LABELS)), set()
    for row in np.flatnonzero(codes == codes[0]):
        flipped = np.where(np.arange(len(LABELS)) == row, 1 - LABELS, LABELS)
        is_seen = (statistic_features(flipped, timed=False)[0] != before).any()
        assert is_seen == (row >= 100)
        seen.add(is_seen)
    assert seen == {False, True}


def test_with_times_a_row_meets_only_earlier_labels():
    changed = np.concatenate([LABELS[:200], 1 - LABELS[200:]])
    before, after = (statistic_features(labels, timed=True) for labels in (LABELS, changed))
    np.testing.assert_array_equal(after[:205], before[:205])
    assert (after[300:] != before[300:]).any()


def test_statistics_are_smoothed_log_odds_and_a_log_count():
    features = statistic_features(LABELS, timed=False, training=False)
    codes = np.random.default_rng(0).integers(2, 40, len(LABELS))
    count, clicks = np.bincount(codes)[codes], np.bincount(codes, LABELS)[codes]
    np.testing.assert_allclose(
        features[:, 1], np.log((clicks + 5) / (count - clicks + 5)), atol=1e-5
    )
    assert np.corrcoef(features[:, 2], np.log1p(count))[0, 1] == pytest.approx(1)


def test_ramps_rise_one_after_another():
    ramps = PiecewiseLinear.fit(KEY, np.arange(101, dtype=np.float32), has_missing=True, bins=4)
    weights = weights_of(ramps, Rows({KEY: np.array([-5, 30, 1e30, np.nan], np.float32)}), False)
    expected = [[0, 0, 0, 0], [1, 0.2, 0, 0], [1, 1, 1, 1]]
    np.testing.assert_allclose(weights[:3, :4] + ramps.means, expected, atol=1e-6)
    assert weights[3].tolist() == [0, 0, 0, 0, 1]


def test_key_index_matches_a_dict():
    rng, index, seen = np.random.default_rng(0), KeyIndex(), {}
    for size in (0, 3, 500, 5000):
        keys = rng.integers(-2000, 2000, size) << 40
        expected = [seen.setdefault(key, len(seen) + 2) for key in keys]
        assert index.encode(keys, grow=True).tolist() == expected
    assert index.encode(np.array([1]), grow=False).tolist() == [0]


def with_ids(log, seed):
    rng = np.random.default_rng(seed)
    return log.assign(
        ad_id=rng.integers(400, size=len(log)), page_id=rng.integers(9, size=len(log))
    )


@pytest.mark.parametrize("timed", [False, True])
def test_shuffled_labels_score_a_half(timed):
    log = with_ids(click_log(12_000), 0)
    log["click"] = np.random.default_rng(0).permutation(log["click"])
    if timed:
        log["seen"] = pd.date_range("2025-01-01", periods=len(log), freq="min")
    trained = auto(log[:6000], combinations="user_id*ad_id,ad_id*page_id")
    assert trained.summary["auc"] == pytest.approx(0.5, abs=0.07)
    assert trained.evaluate(log[6000:])["auc"] == pytest.approx(0.5, abs=0.025)


def test_a_column_of_unique_ids_costs_nothing():
    without = auto(LOG).evaluate(TEST)["auc"]
    trained = auto(LOG.assign(request=LOG.index), categorical="request")
    assert trained.evaluate(TEST.assign(request=TEST.index + len(LOG)))["auc"] > without - 0.005


def test_no_validation_or_test_label_reaches_a_feature():
    flipped = TEST.assign(click=1 - TEST["click"])
    first, second = (auto(LOG, valid=v, early_stopping=False, members=2) for v in (TEST, flipped))
    assert first.predict(TEST).tolist() == second.predict(flipped).tolist()


def test_the_search_finds_planted_combinations_and_no_others():
    rng = np.random.default_rng(0)
    columns = dict(zip("abcdef", rng.integers(8, size=(6, 20_000)), strict=True))
    logit = rng.normal(size=(8, 8))[columns["b"], columns["e"]] + 0.2 * columns["a"] - 1
    data = columns | {"click": rng.random(20_000) < 1 / (1 + np.exp(-logit))}
    found = auto(data, categorical=list(columns), epochs=1).settings["combinations"]
    assert found[0] == "b*e"
    assert not set("cdf") & set("".join(found))


def test_is_the_default_and_is_calibrated():
    trained = ctrkit.train(click_log(10_000), label="click", quiet=True)
    metrics = trained.evaluate(click_log(50_000, seed=1))
    assert (trained.settings["preset"], trained.settings["members"]) == ("auto", 4)
    assert metrics["auc"] > 0.87
    assert metrics["calibration"] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_trains_and_reloads(name, tmp_path):
    trained = auto(LOG, valid=TEST, model=name, combinations="site*tags", epochs=4, members=2)
    trained.save(tmp_path / "m.ctr")
    assert trained.summary["auc"] > 0.8
    assert ctrkit.load(tmp_path / "m.ctr").evaluate(TEST)["auc"] == pytest.approx(
        trained.summary["auc"]
    )


def test_saved_settings_repeat_the_run(cli, log_file, tmp_path):
    toml, first, second = tmp_path / "run.toml", tmp_path / "first.ctr", tmp_path / "second.ctr"
    options = "--label", "click", "--seed", 3, "--model", "dcnv2", "--epochs", 3
    cli("train", log_file, *options, "--out", first, "--save-settings", toml)
    cli("train", log_file, "--config", toml, "--preset", "plain", "--out", second)
    assert ctrkit.load(first).predict(TEST).tolist() == ctrkit.load(second).predict(TEST).tolist()


def test_hundreds_of_idle_columns_do_not_drown_the_signal():
    def widened(log, seed):
        noise = np.random.default_rng(seed).lognormal(size=(len(log), 200)).round(2)
        return log.join(pd.DataFrame(noise).add_prefix("x"))

    test = widened(TEST, 1)
    damped, undamped = (auto(widened(LOG, 0), epochs=6, damping=own) for own in (None, 1))
    metrics = damped.evaluate(test)
    assert metrics["logloss"] < undamped.evaluate(test)["logloss"] - 0.02
    assert metrics["calibration"] == pytest.approx(1, abs=0.08)
