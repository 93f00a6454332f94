"""Rows that a model has learned are skipped by an update and refused by the gate; no others are."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ctrkit
from ctrkit import DataError
from ctrkit.data import cache_builder as caching
from ctrkit.data import learned, overlap
from ctrkit.data.fingerprints import as_records
from tests.conftest import RICH_KINDS, click_log, rich_log, train

LOG = click_log(6000).assign(at=pd.date_range("2025-01-01", periods=6000, freq="20s"))


def skipped(model, data, **settings):
    return model.update(data, quiet=True, **settings).summary["updates"][-1]["skipped"]


def few_columns(rows, seed, values):
    rng = np.random.default_rng(seed)
    slot = rng.integers(values, size=rows)
    return pd.DataFrame({"slot_id": slot, "click": rng.random(rows) < 0.1 + 0.2 * (slot % 2)})


@pytest.mark.parametrize("settings", [{}, {"hash_buckets": 16}, {"sample_negatives": 0.3}])
def test_an_overlap_is_skipped_and_late_rows_count(settings, tmp_path):
    first = LOG[:3000]
    train(first[first.index % 100 != 7], epochs=1, **settings).save(tmp_path / "m.ctr")
    again = LOG[2000:4000].assign(click=lambda rows: rows["click"] | (rows.index % 50 == 0))
    again[::-1].iloc[:, ::-1].rename(columns=str.upper).to_csv(tmp_path / "log.csv", index=False)
    updated = ctrkit.load(tmp_path / "m.ctr").update(tmp_path / "log.csv", quiet=True)
    record = updated.summary["updates"][-1]
    assert record["skipped"] == 990
    assert record["calibration"] == pytest.approx(1, abs=0.15)
    assert skipped(updated, LOG[3997:]) == 3


def test_every_kind_of_column_is_known_again_in_another_format(tmp_path):
    log = rich_log(900, 0)
    log[300:].to_parquet(tmp_path / "log.parquet")
    assert skipped(train(log[:600], epochs=1, **RICH_KINDS), tmp_path / "log.parquet") == 300


def test_rows_learned_twice_are_still_known():
    twice = train(LOG[:1000], epochs=1).update(LOG[:1000], again=True, quiet=True)
    assert twice.summary["training_rows"] == 2000
    assert skipped(twice, LOG[505:1500]) == 495


def test_under_a_label_delay_a_late_row_counts():
    model = train(LOG[:3000].drop(range(1000, 1100)), label_delay="1h", epochs=1)
    assert model.update(LOG[:4000], quiet=True).summary["training_rows"] == 4000 - 180


@pytest.mark.parametrize("values", [4, 300, 3000, 100_000])
@pytest.mark.parametrize("time", [None, "D", "min"])
def test_natural_twins_are_fresh_rows(values, time):
    log = few_columns(6000, values, values)
    log = log.assign(at=LOG["at"].dt.floor(time)) if time else log
    model = train(log[:2000], epochs=1)
    model.evaluate(log[2000:], against=model)
    for start, stop in ((2000, 2030), (2030, 4000), (4000, 6000)):
        model = model.update(log[start:stop], quiet=True)
        assert model.summary["training_rows"] == stop
    with pytest.raises(DataError, match="already learned"):
        model.update(log[4000:])


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_chance_matches_beside_a_real_overlap_do_not_bias_the_click_rate(is_shuffled):
    rng = np.random.default_rng(0)
    clicks = rng.random(100_000) < 0.2
    rows = (rng.integers(400_000, size=100_000) << 8 | clicks).astype(np.uint64)
    new = rng.permutation(rows[20_000:]) if is_shuffled else rows[20_000:]
    old, records = as_records(rows[:50_000]), as_records(new)
    found = overlap.repeats(old, records, overlap.LogKind(), np.zeros(len(new), bool))
    assert (new[~found] & 1).mean() == pytest.approx(clicks[50_000:].mean(), abs=0.004)
    assert found.sum() == pytest.approx(30_000, rel=0.1 if is_shuffled else 0.001)


@pytest.mark.parametrize("ads", [30, 300])
def test_daily_reports_differ_by_their_counts(ads):
    def report(seed):
        clicks = np.random.default_rng(seed).binomial(40, 0.1, 300)
        return pd.DataFrame({"ad": np.arange(300) % ads, "views": 40, "click": clicks})

    model = train(report(0), impressions="views", categorical="ad", epochs=1)
    for day in (1, 2):
        model = model.update(report(day), quiet=True)
    assert model.summary["training_rows"] == 900
    with pytest.raises(DataError, match="already learned"):
        model.update(report(1))


def test_beyond_the_exact_record_a_sample_finds_the_overlap(monkeypatch):
    for module in (learned, caching):
        monkeypatch.setattr(module, "MOST_RECENT", 1000)
    monkeypatch.setattr(learned, "MOST_OLDER", 500)
    model = train(LOG[:3000], epochs=1)
    updated = model.update(LOG[1500:5000].sample(frac=1, random_state=0), quiet=True)
    assert updated.summary["updates"][-1]["skipped"] == pytest.approx(1500, abs=12)
    assert len(updated._ensemble.learned.recent) + len(updated._ensemble.learned.older) <= 1500
    assert skipped(updated, LOG[1:]) == pytest.approx(5000, abs=30)
    untimed = LOG.drop(columns="at").assign(price=np.random.default_rng(0).random(6000))
    with pytest.raises(DataError, match=r"already learned about .* too few"):
        train(untimed[:3000], epochs=1).update(untimed.sample(frac=1, random_state=0))


def test_a_model_without_fingerprints_honours_its_marks_and_its_time():
    def without_fingerprints(model):
        kept = learned.Learned(*model._ensemble.learned[:2])
        return ctrkit.Model(replace(model._ensemble, learned=kept))

    model = without_fingerprints(train(LOG[:1000], epochs=1))
    with pytest.raises(DataError, match="already learned"):
        model.update(LOG[:1000])
    with pytest.raises(DataError, match="already learned"):
        model.evaluate(LOG[:1000], against=model)
    model = without_fingerprints(train(LOG[:1000], label_delay="1h", epochs=1))
    assert skipped(model.update(LOG[500:2000], quiet=True), LOG[:3000]) == 2000 - 180


def test_the_gate_refuses_rows_that_either_model_learned():
    old = train(LOG[:2000], valid=LOG[5000:], epochs=1)
    new = old.update(LOG[2000:3000], quiet=True)
    for model, other, start, problem in (
        (new, old, 2990, "candidate has already learned 10 of"),
        (old, new, 2990, "baseline has already learned 10 of"),
        (old, old, 1900, "candidate has already learned 100 of"),
    ):
        with pytest.raises(DataError, match=problem):
            model.evaluate(LOG[start:], against=other)
    assert new.evaluate(LOG[3000:], against=old)["against"]["verdict"] != "worse"


def test_columns_that_training_dropped_do_not_hide_an_overlap():
    log = LOG.assign(line=LOG.index, token=[f"t{n}" for n in LOG.index], region="north")
    model = train(log[:2000], epochs=1)
    assert skipped(model, LOG[1500:3000]) == 500


@pytest.mark.parametrize("share", [1, 0.5])
def test_rows_held_out_to_calibrate_are_not_learned(share):
    model = train(LOG[:3000], calibrate=True, sample_negatives=share, epochs=1)
    assert skipped(model, LOG[:3000]) == pytest.approx(2700, abs=40)
    model.evaluate(LOG[2750:], against=model)


def requests(day, ids, name="request_id", ads=40):
    """400 requests of five rows, with one click each."""
    rng = np.random.default_rng(day)
    numbers = np.arange(400) + (0 if ids == "restarted" else 400 * day)
    names = numbers + 10**9 if ids != "text" else [f"r{number:x}" for number in numbers]
    shown = rng.random((400, ads)).argsort()[:, :5] if ads > 5 else np.tile(np.arange(5), (400, 1))
    clicks = np.arange(5) == rng.integers(5, size=(400, 1))
    ad = [f"a{number}" for number in shown.ravel()]
    return pd.DataFrame({name: np.repeat(names, 5), "ad": ad, "click": clicks.ravel()})


@pytest.mark.parametrize(
    "options",
    [{"ids": "text"}, {"ids": "text", "ads": 5}, {"ids": "rising", "name": "k"}],
)
def test_a_group_id_identifies_rows_of_few_features(options, tmp_path):
    first, second = (requests(day, **options) for day in (0, 1))
    train(first, epochs=1).save(tmp_path / "m.ctr")
    model = ctrkit.load(tmp_path / "m.ctr")
    assert skipped(model, pd.concat([first[1000:], second]).sample(frac=1, random_state=0)) == 1000
    with pytest.raises(DataError, match="already learned 1,000 of"):
        model.evaluate(first[1000:], against=model)
    without_id = model.update(second[["ad", "click"]], quiet=True)
    assert without_id.summary["training_rows"] == 4000
    assert skipped(without_id, pd.concat([first[:500], requests(2, **options)])) == 500


@pytest.mark.parametrize("ads", [5, 6, 40])
def test_group_ids_that_restart_each_day_are_fresh(ads):
    days = [requests(day, "restarted", ads=ads) for day in range(4)]
    model = train(days[0], epochs=1)
    for day in days[1:3]:
        model.evaluate(day, against=model)
        model = model.update(day, quiet=True)
    assert model.summary["training_rows"] == 6000
    if ads > 6:  # otherwise many fresh requests equal old ones
        assert skipped(model, pd.concat([days[2][1000:], days[3][:1000]])) == 1000


def test_a_learned_report_is_skipped_within_a_longer_one():
    def report(day):
        rng = np.random.default_rng(day)
        views, clicks = rng.integers(100, 200, 200), rng.binomial(100, 0.1, 200)
        return pd.DataFrame({"ad": np.arange(200), "views": views, "click": clicks})

    model = train(report(0), impressions="views", categorical="ad", epochs=1)
    model = model.update(pd.concat([report(0), report(1)]).sort_values("ad"), quiet=True)
    assert model.summary["training_rows"] == 400
    model = model.update(report(2), quiet=True)
    assert skipped(model, pd.concat([report(2), report(3), report(4)])) == 200


@pytest.mark.parametrize("is_timed", [False, True])
def test_a_log_pulled_again_is_known_whatever_became_of_its_clicks(is_timed):
    log = LOG[:2000] if is_timed else LOG[:2000].drop(columns="at")
    model, draws = train(log, epochs=1), np.random.default_rng(1).random(2000)
    changes = [
        log["click"] & (draws > 0.15),
        log["click"] & (draws > 0.6),
        log["click"] | (draws < 0.3),
    ]
    for clicks in changes + [draws < 0.3] * is_timed:
        with pytest.raises(DataError, match="no new rows"):
            model.update(log.assign(click=clicks))
        with pytest.raises(DataError, match="already learned 2,000 of"):
            model.evaluate(log.assign(click=clicks), against=model)


def test_the_same_users_with_new_labels_are_another_log():
    log = LOG[:2000].drop(columns="at")
    chances = 1 / (1 + np.exp(3 - log["site"].str[1].astype(int)) * (log["price"] + 0.1))
    redrawn = log.assign(click=np.random.default_rng(1).random(2000) < chances)
    assert skipped(train(log, epochs=1), redrawn) == 0
