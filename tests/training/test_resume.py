import itertools
import multiprocessing
import os
import signal
import time

import numpy as np
import pytest

import ctrkit
from ctrkit import SettingsError
from ctrkit.data import cache
from ctrkit.training import trainer
from ctrkit.training.checkpoint import Checkpoint
from ctrkit.training.device_learner import DeviceLearner
from tests.conftest import QUICK, click_log, train

LOG, TEST = click_log(1000), click_log(300, seed=1)


def interrupted(monkeypatch, steps, data=LOG, **settings):
    """Train, but press Ctrl-C just after a checkpoint at so many steps. None if that happened."""
    watch, counter = Checkpoint.watch, itertools.count(1)

    def then_stop(checkpoint, *arguments):
        if next(counter) == steps:
            watch(checkpoint)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "watch", then_stop)
        try:
            return train(data, resume=True, checkpoint_every=0, **settings)
        except KeyboardInterrupt:
            return None


@pytest.mark.parametrize(
    "settings",
    [
        {"dropout": 0.2, "batch_norm": True, "epochs": 8, "learning_rate": 0.05, "patience": 2},
        {"model": "lr", "first_order_optimizer": "ftrl", "epochs": 1},
        {"preset": "auto", "members": 3, "epochs": 1},
        {"preset": "auto", "members": 2, "valid": TEST, "sample_negatives": 0.5},
        {"calibrate": True, "learner": DeviceLearner},
    ],
)
def test_a_run_stopped_again_and_again_gives_the_unbroken_model(settings, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "WINDOW_CELLS", 1500)
    settings = settings | {"batch_size": 64}
    monkeypatch.setattr(trainer, "CpuLearner", settings.pop("learner", trainer.CpuLearner))
    unbroken, out, stops = train(LOG, **settings), tmp_path / "m.ctr", 0
    while not (resumed := interrupted(monkeypatch, 1 + stops % 7, out=out, **settings)):
        stops += 1
    assert stops > 2
    np.testing.assert_array_equal(resumed.predict(TEST), unbroken.predict(TEST))
    np.testing.assert_equal(
        [m.optimizer for m in resumed._ensemble.members],
        [m.optimizer for m in unbroken._ensemble.members],
    )
    assert resumed.summary["history"] == unbroken.summary["history"]
    assert resumed.summary["logloss"] == unbroken.summary["logloss"]
    assert list(tmp_path.iterdir()) == [out]


def test_changed_data_or_settings_are_refused(monkeypatch, tmp_path):
    out = tmp_path / "m.ctr"
    assert interrupted(monkeypatch, 5, out=out) is None
    for other in (LOG.assign(price=LOG["price"] + 1), LOG.replace({"site": {"s1": "t1"}})):
        with pytest.raises(SettingsError, match="the rows, or how they are read, have changed"):
            train(other, out=out, resume=True)
    with pytest.raises(SettingsError, match="these settings differ: 'dropout';"):
        train(LOG, out=out, resume=True, dropout=0.5)
    with pytest.raises(SettingsError, match="name that with `out`"):
        train(LOG, resume=True)
    with pytest.raises(ctrkit.ModelFileError, match="is a checkpoint"):
        ctrkit.load(f"{out}.checkpoint")
    assert train(LOG, out=out, resume=True, threads=2).evaluate(TEST)["auc"] > 0.8


def test_a_long_run_checkpoints_without_being_asked(monkeypatch, tmp_path):
    written, clock = [], itertools.count()
    monkeypatch.setattr("ctrkit.training.checkpoint.monotonic", lambda: next(clock))
    monkeypatch.setattr(
        ctrkit.ensemble.artifact, "write", lambda state, path: written.append(path.name)
    )
    train(LOG, out=tmp_path / "m.ctr")
    assert set(written[:-1]) == {"m.ctr.checkpoint"}


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
@pytest.mark.slow
def test_really_killed_twenty_times(tmp_path):
    """Each process starts from a server that has torch loaded, and dies at a random moment."""
    context, rng = multiprocessing.get_context("forkserver"), np.random.default_rng(0)
    context.set_forkserver_preload(["ctrkit.api"])
    log, out, checkpoint = click_log(4000), tmp_path / "m.ctr", tmp_path / "m.ctr.checkpoint"
    settings = QUICK | {"preset": "auto", "members": 2, "batch_size": 16, "threads": 1}
    unbroken = ctrkit.train(log, **settings)

    def saved_at():
        return checkpoint.stat().st_mtime_ns if checkpoint.exists() else None

    for kill in range(20):
        asked = settings | {"out": out, "resume": True, "checkpoint_every": 0.002}
        process, before = context.Process(target=ctrkit.train, args=[log], kwargs=asked), saved_at()
        process.start()
        while kill % 5 and process.is_alive() and saved_at() == before:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.1))
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert checkpoint.exists()
    resumed = ctrkit.train(log, out=out, resume=True, **settings)
    np.testing.assert_array_equal(resumed.predict(TEST), unbroken.predict(TEST))
    assert list(tmp_path.iterdir()) == [out]
