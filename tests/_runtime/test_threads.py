"""Trainings in several threads disturb neither each other nor their caller."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
import pytest
import torch

import ctrkit
from ctrkit.embedding.openmp import computing_on
from ctrkit.models.registry import MODELS
from ctrkit.training.learner import Learner
from tests.conftest import click_log, train

LOG, LATER = click_log(), click_log(seed=1)
NOISY = {"dropout": 0.3, "batch_size": 128, "epochs": 2}
PATIENCE = 120


class WithTorchDropout(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(spec.width, 1))

    def forward(self, batch):
        return self.layers(batch.flat).squeeze(1)


def before_each_step(monkeypatch, action):
    step = Learner.step

    def watched(*arguments):
        action()
        return step(*arguments)

    monkeypatch.setattr(Learner, "step", watched)


def in_new_thread(action):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result(PATIENCE)


def assert_same_side_by_side(monkeypatch, jobs):
    expected, state = [job().predict(LOG) for job in jobs], torch.get_rng_state()
    assert not np.array_equal(*expected)
    before_each_step(monkeypatch, threading.Barrier(2, timeout=PATIENCE).wait)
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(
            list(pool.map(lambda job: job().predict(LOG), jobs)), expected
        )
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["deepfm", "custom"])
def test_two_trainings_each_give_their_seeds_model(monkeypatch, name):
    monkeypatch.setitem(MODELS, "custom", None)
    ctrkit.register("custom")(WithTorchDropout)
    settings = NOISY | {"model": name, "early_stopping": False}
    jobs = [
        partial(train, LOG, seed=seed, threads=seed, valid=LATER, **settings) for seed in (1, 2)
    ]
    assert_same_side_by_side(monkeypatch, jobs)


def test_two_updates_of_one_model_each_give_their_seeds_model(monkeypatch):
    model = train(LOG, **NOISY)
    jobs = [partial(model.update, LATER, seed=seed, quiet=True) for seed in (1, 2)]
    assert_same_side_by_side(monkeypatch, jobs)


def test_other_work_goes_on_during_a_training_and_does_not_change_it(monkeypatch, tmp_path):
    expected = train(LOG, **NOISY, out=tmp_path / "model.ctr").predict(LOG)

    def other_work():
        torch.rand(3)
        np.testing.assert_array_equal(ctrkit.load(tmp_path / "model.ctr").predict(LOG), expected)

    before_each_step(monkeypatch, partial(in_new_thread, other_work))
    np.testing.assert_array_equal(train(LOG, **NOISY).predict(LOG), expected)


def test_exports_run_beside_each_other_and_a_training(tmp_path):
    expected = train(LOG, **NOISY, out=tmp_path / "model.ctr").predict(LOG)
    with ThreadPoolExecutor(2) as pool:
        opening = [pool.submit(ctrkit.Scorer, tmp_path / "model.ctr") for _ in range(2)]
        while not all(scorer.done() for scorer in opening):
            np.testing.assert_array_equal(train(LOG, **NOISY).predict(LOG), expected)
    for scorer in opening:
        scores = scorer.result().predict(LOG.to_dict("records"))
        np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_a_thread_count_holds_for_its_thread_alone():
    def counts():
        with computing_on(None) as threads:
            return threads, numba.get_num_threads()

    mine, others = counts(), in_new_thread(counts)
    with computing_on(others[0] + 1):
        assert torch.get_num_threads() == others[0] + 1
        assert in_new_thread(counts) == others
    assert (counts(), in_new_thread(counts)) == (mine, others)
