import numpy as np
import pandas as pd
import pytest

import ctrkit
from ctrkit import DataError, SettingsError
from ctrkit.features.fields import target_encoding
from ctrkit.features.fields.target_encoding import TargetEncoding
from ctrkit.training import trainer, updating
from ctrkit.training.device_learner import DeviceLearner
from tests.conftest import click_log, train

LOG, NEW, TEST = click_log(), click_log(seed=1), click_log(seed=2)


def update(model, data, **settings):
    return model.update(data, quiet=True, **settings)


def with_site(log, name, rows, click):
    return pd.concat([log, log[:rows].assign(site=name, click=click)])


def known(model, name):
    """Whether this site scores differently from one never seen."""
    own, unseen = model.predict([dict(TEST.iloc[0]) | {"site": site} for site in (name, "nobody")])
    return abs(own - unseen) > 1e-6


def test_every_model_learns_a_new_value(variant):
    model = train(LOG[:600], epochs=2, **variant)
    before = model.predict(TEST)
    updated = update(model, with_site(NEW[:600], "new", 300, 1), epochs=2)
    assert updated.predict(TEST.assign(site="new")).mean() > updated.predict(TEST).mean() + 0.1
    assert updated.evaluate(TEST)["auc"] > 0.75
    np.testing.assert_array_equal(model.predict(TEST), before)


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "auto", "members": 2, "combinations": "site*user_id,tags*price"},
        {"crosses": "site*user_id", "hash_buckets": 500},
        {"model": "lr", "crosses": "site*user_id", "first_order_optimizer": "ftrl"},
        {"shared": "site+tags", "weighted_lists": "words"},
    ],
)
def test_growing_changes_no_score_until_it_learns(settings, tmp_path, monkeypatch):
    def rich(log, word):
        """The weights are alike, because an admitted word gets a scale of its own."""
        return log.assign(words=[f"{word}{n % 7}:2|b:2" for n in range(len(log))])

    model = train(rich(LOG, "old"), **settings)
    new = rich(with_site(NEW, "new", 50, 1), "new")
    with monkeypatch.context() as patched:
        # FTRL has a learning rate of its own, and target encodings learn by counting.
        patched.setattr(updating, "_continued", lambda ensemble, *rest: ensemble)
        patched.setattr(TargetEncoding, "grow", lambda fields, data: fields)
        still = update(model, new, max_table_rows=10**6)
    assert still.summary["updates"][0]["admitted"]
    np.testing.assert_allclose(still.predict(new), model.predict(new), atol=1e-5)
    update(model, new, max_table_rows=still._ensemble.encoder.table_rows - 5).save(
        tmp_path / "m.ctr"
    )
    again = update(ctrkit.load(tmp_path / "m.ctr"), rich(TEST, "new"))
    assert again.evaluate(new)["auc"] > 0.75
    assert again.export(tmp_path / "m.onnx")["largest_difference"] < 1e-5


def test_new_rows_are_scored_before_they_are_learned(model):
    new = with_site(NEW, "new", 300, 1)
    record, expected = update(model, new).summary["updates"][-1], model.evaluate(new)
    assert {name: record[name] for name in expected} == pytest.approx(expected)


def test_the_optimizer_carries_on(model):
    before, after = (m._ensemble.members[0].optimizer for m in (model, update(model, NEW[:10])))
    assert after["steps"] == before["steps"] + 1
    np.testing.assert_array_less(0.998 * before["network_moments"][1], after["network_moments"][1])


def test_the_device_path_updates_alike(model, monkeypatch):
    expected = update(model, NEW[:200]).predict(TEST)
    monkeypatch.setattr(trainer, "CpuLearner", DeviceLearner)
    np.testing.assert_allclose(update(model, NEW[:200]).predict(TEST), expected, atol=5e-4)


def test_a_value_is_admitted_once_it_recurs_over_several_logs(tmp_path):
    model = train(with_site(LOG, "rare", 1, 1), min_count=3)
    for day, is_known in ((1, False), (2, True)):
        model.save(tmp_path / "m.ctr")
        log = with_site(click_log(500, day), "rare", 1, 1)
        model = update(ctrkit.load(tmp_path / "m.ctr"), log)
        assert known(model, "rare") == is_known


def test_a_shared_vocabulary_admits_the_second_columns_value():
    model = train(LOG, shared="site+tags")
    assert known(update(model, NEW.assign(tags="brought")), "brought")


def test_idle_values_expire_under_a_table_size():
    model = train(with_site(LOG, "idle", 100, 1))
    size = model._ensemble.encoder.table_rows
    updated = update(model, with_site(NEW, "fresh", 100, 1), max_table_rows=size)
    record = updated.summary["updates"][-1]
    assert (record["admitted"], record["expired"], record["table_rows"]) == (1, 1, size)
    assert [known(m, "idle") for m in (model, updated)] == [True, False]
    assert known(updated, "fresh")
    assert "idle" not in updated._ensemble.encoder.coders["site"].values().to_pylist()
    with pytest.raises(SettingsError, match="max_table_rows: this model needs"):
        update(model, NEW, max_table_rows=1)


def statistics(model):
    return [field for field in model._ensemble.encoder.fields if isinstance(field, TargetEncoding)]


def test_statistics_equal_those_of_all_the_rows():
    settings = {"statistics": True, "early_stopping": False, "epochs": 1}
    updated, whole = update(train(LOG, **settings), NEW), train(pd.concat([LOG, NEW]), **settings)
    for ours, theirs in zip(statistics(updated), statistics(whole), strict=True):
        assert sorted(ours.totals.tolist()) == sorted(theirs.totals.tolist())
        assert (ours.rate, ours.rows) == pytest.approx((theirs.rate, theirs.rows))


def test_a_full_statistic_makes_room_for_new_values(monkeypatch):
    model = train(LOG, statistics=True)
    monkeypatch.setattr(target_encoding, "MOST_KEYS", 40)
    of_users = statistics(update(model, NEW.assign(user_id=777), force=True))[2]
    assert len(of_users.cross.index.keys) == 30 + 1
    assert of_users.weight == pytest.approx(4000)


@pytest.mark.parametrize("timed", [False, True])
def test_statistics_leak_no_label(timed):
    """An id that is new on almost every row would predict its own label."""

    def noise(seed):
        rng = np.random.default_rng(seed)
        log = pd.DataFrame(
            {"click": rng.integers(2, size=4000), "x_id": rng.integers(9000, size=4000)}
        )
        times = pd.date_range(f"2025-01-0{seed + 1}", periods=4000, freq="s")
        return log.assign(at=times) if timed else log

    model = train(noise(0), statistics=True, min_count=100, epochs=1)
    assert update(model, noise(1), epochs=3).evaluate(noise(2))["logloss"] < 0.70


def test_a_learned_log_is_refused_in_any_form(tmp_path):
    LOG[:1000].to_csv(tmp_path / "a.csv", index=False)
    LOG[1000:].to_parquet(tmp_path / "b.parquet")
    NEW.to_csv(tmp_path / "new.csv", index=False)
    model = train([tmp_path / "a.csv", tmp_path / "b.parquet"], sample_negatives=0.5)
    with pytest.raises(DataError, match=r"already learned from .*a\.csv, .*--again"):
        update(model, tmp_path / "a.csv")
    updated = update(model, [tmp_path / "new.csv", tmp_path / "a.csv"])
    assert updated.summary["updates"][-1]["skipped"] == 1000
    for repeat in (LOG[::-1], LOG[1000:], tmp_path / "new.csv"):
        with pytest.raises(DataError, match="already learned"):
            update(updated, repeat, seed=5)
    assert len(update(updated, NEW, again=True).summary["updates"]) == 2


def test_a_log_without_a_click_can_be_forced(model):
    updated = update(model, NEW.assign(click=0), force=True)
    assert updated.summary["updates"][-1]["auc"] is None
    assert updated.predict(TEST).mean() < model.predict(TEST).mean()


def test_an_update_drops_the_calibrator_and_takes_no_other_settings(model):
    assert not update(model.calibrate(TEST), NEW)._ensemble.calibrators
    with pytest.raises(SettingsError, match="an update cannot set 'hidden'"):
        update(model, NEW, hidden=8)


def test_the_command_replaces_its_model_only_when_it_succeeds(cli, model, tmp_path):
    model.save(path := tmp_path / "m.ctr")
    NEW.to_csv(new := tmp_path / "new.csv", index=False)
    result = cli("update", path, new, "--out", path, "--json")
    assert result["auc"] == pytest.approx(model.evaluate(NEW)["auc"])
    assert "before learning" in cli("inspect", path)
    saved = path.read_bytes()
    with pytest.raises(SystemExit, match="already learned"):
        cli("update", path, new, "--out", path)
    assert path.read_bytes() == saved
    cli("calibrate", path, new, "--out", path)
    assert "It has a calibrator" in cli("inspect", path)
