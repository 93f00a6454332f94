"""Running out of memory, in any library and at any stage, says what to lower."""

import errno
import threading

import duckdb
import numba
import numpy as np
import pyarrow as pa
import pytest
import torch

import ctrkit
from ctrkit.errors import needing_memory
from tests.conftest import click_log, train

TOO_MUCH = 1 << 58  # more bytes than any address space holds


def in_duckdb():
    with duckdb.connect(config={"memory_limit": "1MB", "temp_directory": ""}) as database:
        database.sql("SELECT list(i) FROM range(10000000) AS t(i)").fetchall()


def in_the_system():
    raise OSError(errno.ENOMEM, "Cannot allocate memory")


def in_a_reader():
    try:
        pa.allocate_buffer(TOO_MUCH)
    except pa.ArrowException as error:
        raise ctrkit.DataError(f"cannot read the file: {error}") from None


ALLOCATIONS = {
    "python": lambda *_, **__: bytearray(TOO_MUCH),
    "numpy": lambda: np.empty(TOO_MUCH, np.uint8),
    "torch": lambda *_, **__: torch.empty(TOO_MUCH, dtype=torch.uint8),
    "arrow": lambda: pa.allocate_buffer(TOO_MUCH),
    "numba": lambda: numba.njit(lambda size: np.empty(size, np.uint8))(TOO_MUCH),
    "duckdb": in_duckdb,
    "system": in_the_system,
    "reader": in_a_reader,
}


@pytest.mark.parametrize("library", ALLOCATIONS)
def test_each_librarys_failure_becomes_one_error(library):
    expected = "^out of memory while working. Lower it$"
    with (
        pytest.raises(MemoryError, match=expected) as caught,
        needing_memory("working", "Lower it"),
    ):
        ALLOCATIONS[library]()
    assert isinstance(caught.value, ctrkit.OutOfMemoryError)


@pytest.mark.parametrize(
    "error", [RuntimeError("shapes differ"), ctrkit.DataError("'std::bad_alloc' is no number")]
)
def test_other_errors_pass_unchanged(error):
    with pytest.raises(type(error)) as caught, needing_memory("working", "Lower it"):
        raise error
    assert caught.value is error


@pytest.mark.parametrize(
    ("place", "action", "expected"),
    [
        ("features.parser.Parser.__init__", "train", "preparing.*--ignore"),
        ("training.learner.Learner.step", "train", r"training on cpu.* GB.*--batch-size$"),
        ("features.parser.Parser.__init__", "update", "preparing.*--min-count"),
        ("training.learner.Learner.step", "update", "training on cpu.*--batch-size"),
        ("embedding.table.Table.look_up", "predict", "scoring.*fewer rows"),
        ("embedding.table.Table.look_up", "evaluate", "scoring.*fewer rows"),
    ],
)
def test_each_stage_names_what_to_lower(model, monkeypatch, place, action, expected):
    monkeypatch.setattr(f"ctrkit.{place}", ALLOCATIONS["torch"])
    with pytest.raises(ctrkit.OutOfMemoryError, match=expected):
        (train if action == "train" else getattr(model, action))(click_log(seed=1))


def test_a_model_too_large_to_load_is_not_called_damaged(model, monkeypatch, tmp_path):
    model.save(tmp_path / "model.ctr")
    monkeypatch.setattr(torch, "tensor", lambda weights: torch.arange(TOO_MUCH))
    with pytest.raises(ctrkit.OutOfMemoryError, match=r"while loading .*model\.ctr"):
        ctrkit.load(tmp_path / "model.ctr")


def test_a_network_too_large_to_build(cli, log_file):
    flags = "--label", "click", "--preset", "plain", "--hidden", TOO_MUCH >> 12
    with pytest.raises(SystemExit, match=r"^error: out of memory while training.*--hidden"):
        cli("train", log_file, *flags, "--out", log_file.with_suffix(".ctr"))


def test_a_thread_that_cannot_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(ctrkit.OutOfMemoryError, match=r"thread could not start.*--threads"):
        train(click_log(), threads=2)


def test_an_error_without_words_still_prints_some(cli, monkeypatch):
    monkeypatch.setattr("ctrkit.cli.catalogue.catalogue", ALLOCATIONS["python"])
    with pytest.raises(SystemExit, match=r"^error: out of memory.*more memory"):
        cli("models")
