"""A forked child works, whatever threads its parent has started."""

import faulthandler
import multiprocessing
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

import ctrkit
from ctrkit.embedding.openmp import computing_on
from ctrkit.embedding.randomness import as_global_generator
from tests.conftest import click_log, train

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
LOG = click_log()
WIDE = {"hidden": "256,256", "epochs": 1, "threads": 2}  # enough for torch to use its threads
PATIENCE = 120  # a child may have kernels to compile


def in_child(check):
    def watched():
        faulthandler.dump_traceback_later(PATIENCE - 1, file=sys.__stderr__)
        check()

    child = multiprocessing.get_context("fork").Process(target=watched)
    child.start()
    child.join(PATIENCE)
    status = child.exitcode
    child.kill()
    assert status == 0


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["deepfm", "ffm", "autoint", "fibinet"])
@pytest.mark.slow
def test_each_kind_of_kernel_scores_in_a_child(name):
    model = train(LOG, model=name, **WIDE)
    expected = model.predict(LOG)
    in_child(lambda: assert_close(model.predict(LOG), expected))


def test_a_child_loads_reads_files_and_assesses(tmp_path):
    model = train(LOG, **WIDE, out=tmp_path / "model.ctr")
    paths = [tmp_path / f"log.{suffix}" for suffix in ("csv", "jsonl", "parquet")]
    LOG.to_csv(paths[0], index=False)
    LOG.to_json(paths[1], orient="records", lines=True)
    LOG.to_parquet(paths[2])
    expected, auc = [model.predict(path) for path in paths], model.evaluate(LOG)["auc"]

    def check():
        loaded = ctrkit.load(tmp_path / "model.ctr")
        assert_close([loaded.predict(path) for path in paths], expected)
        assert_close(loaded.evaluate(LOG)["auc"], auc)
        assert loaded.predict_to(paths[0], tmp_path / "scores.csv") == len(LOG)
        assert loaded.explain(LOG[:50])["importance"]

    in_child(check)


def test_a_child_trains_and_updates():
    def check():
        model = train(LOG, **WIDE | {"epochs": 3}).update(click_log(seed=1), threads=2, quiet=True)
        assert model.evaluate(click_log(seed=2))["auc"] > 0.75

    train(LOG, **WIDE)
    in_child(check)


@pytest.mark.parametrize("held", [lambda: global_compiler_lock, as_global_generator])
def test_a_lock_that_another_thread_holds_is_free_in_the_child(held, model, tmp_path):
    model.save(tmp_path / "model.ctr")
    is_held = threading.Event()

    def hold():
        with computing_on(None), held():
            is_held.set()
            time.sleep(0.3)

    def check():
        with held():
            assert len(ctrkit.load(tmp_path / "model.ctr").predict(LOG)) == len(LOG)

    holder = threading.Thread(target=hold)
    holder.start()
    is_held.wait()
    in_child(check)
    holder.join()


PRELOADING = """
import os, signal, sys, ctrkit

model = ctrkit.load(sys.argv[1])
for _ in range(2):  # after loading, then after scoring too
    if not os.fork():
        signal.alarm(100)
        model.predict(sys.argv[2])
        sys.exit()  # as a gunicorn worker does, which runs destructors
    assert os.wait()[1] == 0
    model.predict(sys.argv[2])
"""


@pytest.mark.slow
def test_workers_of_a_preloading_server_score_and_exit(tmp_path, log_file):
    train(LOG, **WIDE, out=tmp_path / "model.ctr")
    command = [sys.executable, "-c", PRELOADING, tmp_path / "model.ctr", log_file]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True)
