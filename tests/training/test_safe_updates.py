"""An update refuses a broken log, and never undoes another."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import ctrkit
from ctrkit import DataError, ModelFileError
from ctrkit._runtime.files import locked
from ctrkit.cli import updating as renewal
from tests.conftest import click_log, train

LOG, NEW = click_log(), click_log(seed=1)
BROKEN = {
    "has no clicks": {"click": 0},
    "has only clicks": {"click": 1},
    "seems flipped": {"click": 1 - NEW["click"]},
    "lost its clicks": {"click": NEW["click"] * (NEW.index % 100 == 0)},
    "'site' is empty": {"site": None},
    "'tags' is empty": {"tags": ""},
    "'price' is empty": {"price": NEW["price"].where(NEW.index < 20)},
    "'site' has one value": {"site": "unknown"},
    "'price' has one value": {"price": 0.0},
    "'user_id' has one value": {"user_id": 7},
    "'price' seems to have changed its unit": {"price": NEW["price"] * 100},
    "changed its unit": {"price": NEW["price"] / 1000},
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_log_is_refused_with_its_cause(model, cause):
    with pytest.raises(DataError, match=f"{cause}.*--force"):
        model.update(NEW.assign(**BROKEN[cause]), quiet=True)


@pytest.mark.parametrize(
    "settings",
    [{"weight": "w"}, {"sample_negatives": 0.2}, {"label": "other,click", "model": "mmoe"}],
)
def test_labels_are_judged_with_weights_downsampling_and_several_targets(settings):
    def widened(log):
        return log.assign(w=1 + log["user_id"] % 5 * 100, other=log["price"] > 1)

    model, new = train(widened(LOG), **settings), widened(NEW)
    model.update(new, quiet=True)
    model.update(new[:20].assign(click=0), quiet=True)
    for labels in (0, 1, 1 - NEW["click"]):
        with pytest.raises(DataError, match="the label 'click'"):
            model.update(new.assign(click=labels), quiet=True)


def test_drift_new_ids_and_small_logs_pass(model):
    for log in (
        NEW.assign(price=NEW["price"] * 2.5),
        NEW.assign(click=NEW["click"] * (NEW.index % 3 == 0)),
        NEW.assign(user_id=NEW["user_id"] + 1000, site=NEW["site"] + "-new"),
        NEW.assign(site=NEW["site"].where(NEW.index % 2 == 0)),
        NEW[NEW["site"] == "s0"],
        NEW[:200].assign(user_id=3, click=0),
        NEW[:15].assign(click=0, site=None, price=900.0),
    ):
        assert model.update(log, quiet=True).summary["updates"][-1]["rows"] == len(log)


def test_the_command_keeps_its_model_unless_forced(cli, model, tmp_path):
    model.save(path := tmp_path / "m.ctr")
    pd.concat([LOG[:500], NEW.assign(click=0)]).to_csv(log := tmp_path / "log.csv", index=False)
    saved = path.read_bytes()
    with pytest.raises(SystemExit, match="looks broken"):
        cli("update", path, log, "--out", path)
    assert path.read_bytes() == saved
    assert "Skipped " in cli("update", path, log, "--out", path, "--force")
    assert sorted(tmp_path.iterdir()) == [log, path]


def test_commands_on_one_file_take_turns(model, tmp_path):
    model.save(path := tmp_path / "m.ctr")
    (link := tmp_path / "link.ctr").symlink_to(path)

    def run(seed, spelling):
        click_log(seed=seed).to_csv(log := tmp_path / f"{seed}.csv", index=False)
        renewal.update(model=spelling, data=[str(log)], out=spelling, sql=None, quiet=True)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, (1, 2, 3), (path, link, path)))
    assert len(ctrkit.load(path).summary["updates"]) == 3


def test_a_killed_process_leaves_no_lock(tmp_path):
    code = "import sys, pathlib, ctrkit._runtime.files as f\n"
    code += "with f.locked(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    command, path = [sys.executable, "-c", code, tmp_path / "m.ctr"], tmp_path / "m.ctr"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with locked(path, on_wait=holder.kill):
            assert holder.wait(10)
    assert not list(tmp_path.iterdir())


def test_saving_does_not_undo_another_update(model, tmp_path):
    model.save(path := tmp_path / "m.ctr")
    ours, theirs = (ctrkit.load(path).update(click_log(seed=s), quiet=True) for s in (1, 2))
    theirs.save(path)
    for stale in (ours, ours.calibrate(click_log(seed=3))):
        with pytest.raises(ModelFileError, match="has changed since"):
            stale.save(path)
    np.testing.assert_array_equal(ctrkit.load(path).predict(NEW), theirs.predict(NEW))
    ours.save(tmp_path / "other.ctr")
    theirs.update(NEW, quiet=True).save(path)
    model.save(path)  # going back is a choice
    assert not ctrkit.load(path).summary["updates"]


def test_after_a_forced_change_of_unit_either_unit_passes(model):
    forced = model.update(NEW.assign(price=NEW["price"] * 100), force=True, quiet=True)
    later = click_log(seed=2)
    for factor in (1, 100):
        forced.update(later.assign(price=later["price"] * factor), quiet=True)
    with pytest.raises(DataError, match="changed its unit"):
        forced.update(later.assign(price=later["price"] / 100), quiet=True)


def timed(log, day, hours=24):
    seconds = 86400 * day + np.linspace(0, 3600 * hours, len(log), endpoint=False).round()
    return log.assign(at=pd.Timestamp("2025-01-01") + pd.to_timedelta(seconds, unit="s"))


@pytest.mark.parametrize("is_timed", [False, True])
def test_labels_that_break_within_a_log_are_refused(is_timed):
    def prepared(log, day):
        return timed(log, day).sample(frac=1, random_state=0) if is_timed else log

    model, clicks, share = train(prepared(LOG, 0)), NEW["click"], NEW.index / len(NEW)
    for labels, cause in (
        (clicks * (share < 0.1), "has no clicks"),
        (clicks * ((share < 0.3) | (share > 0.6)), "has no clicks"),
        (clicks ^ (share > 0.5), "seems flipped"),
    ):
        with pytest.raises(DataError, match=f"'click' from .* of the log.*{cause}"):
            model.update(prepared(NEW.assign(click=labels), 1), quiet=True)
    with pytest.raises(DataError, match="by position, has no clicks"):
        model.update(timed(NEW.assign(click=clicks * (share < 0.1)), 1, hours=0), quiet=True)
    for log in (
        prepared(NEW.assign(click=clicks * (share < 0.8)), 1),
        prepared(NEW.assign(click=clicks * ((share > 0.3) | (NEW.index % 4 == 0))), 1),
        prepared(NEW, 1).sort_values("click"),
        prepared(NEW, 1).sort_values(["site", "click"]),
        timed(NEW.assign(click=clicks * (share < 0.5)), 1, hours=1) if is_timed else NEW,
    ):
        model.update(log, quiet=True)


@pytest.mark.parametrize("is_timed", [False, True])
def test_an_age_may_grow(is_timed):
    def aged(log, day, hours):
        log = log.assign(age=(24 * day + np.linspace(0.1, hours, len(log))).round(1))
        return (
            timed(log, day, hours).sample(frac=1, random_state=0)
            if is_timed
            else log.sample(frac=1, random_state=0)
        )

    model = train(aged(LOG, 1, 48), epochs=1)
    model.update(aged(NEW, 40, 24), quiet=True)
    if is_timed:
        model.update(aged(NEW, 20, 1000), quiet=True)
