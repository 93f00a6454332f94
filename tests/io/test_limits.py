"""Stated limits, a full disk, and Ctrl-C, each in a real process."""

import os
import re
import resource
import signal
import subprocess
import sys
import time

import pyarrow as pa
import pytest

from ctrkit import DataError
from tests.conftest import click_log, train

COMMAND = [sys.executable, "-m", "ctrkit"]
TRAIN = ["train", "log.csv", "--label=click", "--preset=plain", "--device=cpu", "--out=m.ctr"]


def run(folder, words, limit, size):
    return subprocess.run(
        [*COMMAND, *words],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=200,
        preexec_fn=lambda: resource.setrlimit(limit, (size, size)),
    )


@pytest.mark.parametrize(
    ("head", "repeated", "message"),
    [
        ("click," + ",".join(f"c{n}" for n in range(10_000)) + "\n", "0,1\n", "limit is 10,000"),
        ("click,a\n1,", "x", "line 2: longer than the 2 MiB limit"),
        ("click,a\n" + "1,x\n0,y\n" * 9000 + "1,", "x", "line 18002: longer than the 2 MiB limit"),
        ("click,a\n", "1," + "a|" * 100_001 + "\n", "line 2, column 'a'.* 100,000 items"),
    ],
    ids=["columns", "first cell", "late cell", "list"],
)
def test_endless_input_past_a_limit_is_refused_within_a_memory_cap(
    tmp_path, head, repeated, message
):
    with pa.output_stream(tmp_path / "piece.zst") as piece:
        piece.write((repeated * ((16 << 20) // len(repeated))).encode())
    with pa.output_stream(tmp_path / "log.zst") as file:
        file.write(head.encode())
    with open(tmp_path / "log.zst", "ab") as file:
        file.write((tmp_path / "piece.zst").read_bytes() * 1000)  # 16 GB once unpacked
    words = ["inspect", "log.zst", "--label=click"]
    error = run(tmp_path, words, resource.RLIMIT_DATA, 3 << 30).stderr
    assert re.search(message, error), error


def test_tables_have_the_same_limits():
    with pytest.raises(DataError, match="limit is 10,000"):
        train({"click": [0, 1]} | {str(n): [1, 2] for n in range(10_000)})
    with pytest.raises(DataError, match=r"row 1 .*'a'.* longer than the 2 MiB limit"):
        train({"click": [0, 1], "a": ["x", "x" * (3 << 20)]})
    with pytest.raises(DataError, match=r"row 1 .*'a'.* more than 100,000 items"):
        train({"click": [0, 1], "a": [[1], [1] * 100_001]})


@pytest.fixture
def folder(log_file, model):
    model.save(log_file.parent / "m.ctr")
    (log_file.parent / "scores.csv").write_text("yesterday's")
    return log_file.parent


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("words", "room"),
    [
        (TRAIN, 50_000),  # for the cache
        ([*TRAIN, "--epochs=1", "--no-early-stopping"], 200_000),  # for the model
        (["predict", "m.ctr", *["log.csv"] * 9, "--out=scores.csv"], 200_000),
    ],
)
def test_a_full_disk_harms_nothing(folder, words, room):
    before, ended = contents(folder), run(folder, [*words, "--quiet"], resource.RLIMIT_FSIZE, room)
    assert ended.returncode == 1
    assert "too large" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert contents(folder) == before


def test_ctrl_c_while_writing_harms_nothing(folder):
    click_log(100_000).to_csv(folder / "log.csv", index=False)
    before = contents(folder)
    words = ["predict", "m.ctr", *["log.csv"] * 500, "--out=scores.csv"]
    with subprocess.Popen([*COMMAND, *words], cwd=folder, stderr=subprocess.PIPE) as process:
        while len(os.listdir(folder)) == len(before) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode
    assert contents(folder) == before
