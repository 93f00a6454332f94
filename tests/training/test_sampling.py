"""Sampled non-clicks, calibrators, slots and late clicks."""

import numpy as np
import pandas as pd
import pytest

import ctrkit
from ctrkit import DataError, SettingsError
from ctrkit.ensemble.calibration import Calibrator
from ctrkit.features.targets import sigmoid
from tests.conftest import click_log, train


def rare_clicks(rows, seed):
    rng = np.random.default_rng(seed)
    site, price = rng.integers(8, size=rows), rng.normal(size=rows)
    click = rng.random(rows) < sigmoid(0.3 * site + 0.5 * price - 3.8)
    return pd.DataFrame({"click": click.astype(int), "site_id": site, "price": price})


def sampled(log, share):
    return log[(log["click"] == 1) | (np.random.default_rng(9).random(len(log)) < share)]


LOG, TEST = rare_clicks(120_000, 0), rare_clicks(100_000, 1)


@pytest.mark.parametrize("preset", ["plain", "auto"])
@pytest.mark.parametrize(("given", "own"), [(0.1, 1), (1, 0.1), (0.5, 0.2)])
def test_a_tenth_of_the_non_clicks_is_corrected_exactly_once(preset, given, own, tmp_path):
    rates = {"negative_rate": given, "sample_negatives": own}
    model = ctrkit.train(sampled(LOG, given), label="click", preset=preset, quiet=True, **rates)
    assert model.summary["training_rows"] < len(LOG) / 5
    assert "counted 10 times" in model.summary["population"]
    model.save(tmp_path / "m.ctr")
    metrics = ctrkit.load(tmp_path / "m.ctr").evaluate(TEST)
    assert metrics["calibration"] == pytest.approx(1, abs=0.05)
    assert metrics["population"] == "the rows as given"
    assert model.summary["logloss"] == pytest.approx(metrics["logloss"], rel=0.1)


def test_metrics_of_sampled_rows_stand_for_all_impressions():
    model = train(LOG[:20_000])
    whole, part = model.evaluate(TEST), model.evaluate(sampled(TEST, 0.2), negative_rate=0.2)
    for name in ("auc", "pr_auc", "logloss", "calibration"):
        assert part[name] == pytest.approx(whole[name], rel=0.03)
    with pytest.raises(SettingsError, match="negative_rate"):
        model.evaluate(TEST, negative_rate=0)


@pytest.mark.parametrize("share", [1, 0.1])
def test_validation_data_may_be_sampled_or_not(share):
    model = train(sampled(LOG, 0.1), valid=sampled(TEST, share), negative_rate=0.1, epochs=1)
    assert model.summary["calibration"] == pytest.approx(1, abs=0.1)
    assert not model.summary["warnings"]


def test_aggregated_rows_can_be_sampled():
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=20_000)
    log = {"click": rng.binomial(5, 0.05 + 0.1 * site), "shown": [5] * len(site), "site_id": site}
    model = train(log, impressions="shown", sample_negatives=0.2, early_stopping=False)
    np.testing.assert_allclose(model.predict({"site_id": [0, 1]}), [0.05, 0.15], rtol=0.1)


def test_an_update_takes_its_own_logs_rate():
    model = train(sampled(LOG[:60_000], 0.1), negative_rate=0.1, statistics=True)
    with pytest.raises(SettingsError, match="give this log's own share"):
        model.update(LOG[60_000:])
    for share in (1, 0.3, 0.05):
        updated = model.update(sampled(LOG[60_000:], share), negative_rate=share, quiet=True)
        assert updated.evaluate(TEST)["calibration"] == pytest.approx(1, abs=0.08)
        assert updated.summary["updates"][-1]["calibration"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_calibrator_rises_and_finds_a_bent_curve(seed):
    rng = np.random.default_rng(seed)
    logits, shift, slope = rng.normal(-2, 1.5, 60_000), rng.normal(), rng.uniform(0.4, 2)
    truth = sigmoid(shift + slope * logits + 0.6 * np.maximum(logits + 1, 0))
    labels = (rng.random(len(logits)) < truth).astype("f")
    calibrator = Calibrator.fit(labels, logits, np.full(len(labels), 1e-3))
    assert np.abs(sigmoid(calibrator(logits)) - truth).mean() < 0.005
    assert (np.diff(calibrator(np.linspace(-50, 50, 1000))) > 0).all()


def test_calibrating_follows_a_new_click_rate_into_the_file_and_the_export(tmp_path):
    model, recent, later = train(LOG[:30_000]), sampled(LOG[30_000:], 0.5), sampled(TEST, 0.5)
    model.calibrate(TEST).calibrate(recent).save(tmp_path / "m.ctr")
    calibrated = ctrkit.load(tmp_path / "m.ctr")
    before, after = model.evaluate(later), calibrated.evaluate(later)
    assert before["calibration"] < 0.7
    assert after["calibration"] == pytest.approx(1, abs=0.04)
    assert after["auc"] == pytest.approx(before["auc"], abs=1e-9)
    rows = later[:50].to_dict("records")
    scores = ctrkit.Scorer(tmp_path / "m.ctr").predict(rows)
    np.testing.assert_allclose(scores, calibrated.predict(rows), atol=1e-5)
    with pytest.raises(DataError, match="needs 10 clicks"):
        model.calibrate(TEST[:20])


def test_training_can_calibrate_on_the_latest_rows():
    log = pd.concat([LOG[:54_000], sampled(LOG[54_000:], 0.4)[:6000]], ignore_index=True)
    log["at"] = pd.date_range("2025-01-01", periods=len(log), freq="s")
    model = train(log, time="at", calibrate=True, epochs=1)
    assert model.summary["training_rows"] == pytest.approx(54_000, abs=10)
    assert model.evaluate(log[54_000:])["calibration"] == pytest.approx(1, abs=0.02)


def slotted(rows=40_000, items=1000):
    """Each item mostly sits in one slot, which has nothing to do with its quality."""
    rng = np.random.default_rng(0)
    quality, home = rng.normal(0, 0.5, items), rng.integers(5, size=items)
    item = rng.integers(items, size=rows)
    slot = np.where(rng.random(rows) < 0.8, home[item], rng.integers(5, size=rows))
    click = rng.random(rows) < sigmoid(quality[item] - 0.5 * slot - 1)
    return pd.DataFrame({"click": click.astype(int), "item_id": item, "slot": slot + 1}), home


def test_an_item_gets_no_credit_for_its_slot(tmp_path):
    (log, home), items = slotted(), [{"item_id": item} for item in range(1000)]
    settings = {"label": "click", "members": 1, "quiet": True}
    blind, aware = (ctrkit.train(log, **settings, **{n: "slot"}) for n in ("ignore", "position"))
    slopes = [np.polyfit(home, np.log(m.predict(items)), 1)[0] for m in (blind, aware)]
    assert slopes[0] < -0.15
    assert abs(slopes[1]) < 0.04
    assert aware.columns[2].held_at == "1"
    np.testing.assert_array_equal(aware.predict(log), aware.predict(log.assign(slot=5)))
    assert aware.evaluate(log)["calibration"] == pytest.approx(1, abs=0.05)  # at the logged slots
    checked = aware.export(tmp_path / "m.onnx", valid=log[:3000])
    assert checked["auc"] == pytest.approx(checked["model_auc"], abs=1e-4)
    scores = ctrkit.Scorer(tmp_path / "m.onnx").predict(items)
    np.testing.assert_allclose(scores, aware.predict(items), atol=1e-5)


def test_a_position_works_with_hashing_statistics_and_updates(tmp_path):
    log = slotted(4000, 50)[0]
    model = train(log[:2000], position="slot", hash_buckets=64, statistics=True)
    updated = model.update(log[2000:].assign(slot=lambda rows: rows["slot"] + 1), quiet=True)
    assert updated.export(tmp_path / "m.onnx")["largest_difference"] < 1e-5
    assert [own["column"] for own in updated.explain(log)["importance"]] == ["item_id"]


def test_rows_too_recent_for_their_clicks_wait_for_the_next_update():
    log = click_log(3000).assign(at=pd.date_range("2025-01-01", periods=3000, freq="min"))
    first = log[:2000].assign(click=lambda rows: rows["click"] * (rows.index < 1400))
    model = train(first, label_delay="10h")
    assert model.summary["training_rows"] == 1400
    assert model.evaluate(log[2000:])["calibration"] == pytest.approx(1, abs=0.15)
    updated = model.update(log[1000:], quiet=True)
    assert updated.summary["training_rows"] == 2400
    with pytest.raises(DataError, match="no new rows"):
        updated.update(log[1000:], quiet=True)
    rewound = updated.update(log[:1500], again=True, quiet=True)
    assert rewound._ensemble.learned.until == updated._ensemble.learned.until
    with pytest.raises(DataError, match=r"row 7 .*every row needs its time"):
        model.update(log.assign(at=log["at"].mask(log.index == 7)))
    with pytest.raises(SettingsError, match="name it with --time"):
        train(click_log(), label_delay="1h")
    with pytest.raises(SettingsError, match="label_delay: give a time"):
        train(log, label_delay="soon")


def test_a_delay_given_in_an_update_lasts_and_a_wrong_clock_does_not_move_it():
    log = click_log(3000).assign(at=pd.date_range("2025-01-01", periods=3000, freq="min"))
    log.loc[1100, "at"] = pd.Timestamp("2030-01-01")
    model = train(log[:1000]).update(log[1000:2000], label_delay="1h", quiet=True)
    assert model.summary["training_rows"] == 2000 - 60 - 1
    assert model.update(log[1000:], quiet=True).summary["training_rows"] == 3000 - 60 - 1
