"""Several processes, started by torchrun on the loopback address, against one."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ctrkit
from ctrkit import DataError
from ctrkit.data import cache, survey
from ctrkit.io.part import Expected
from ctrkit.io.source import Source
from tests.conftest import click_log

WORKER = Path(__file__).with_name("worker.py")
WINDOW_CELLS, SAMPLE_ROWS = 3000, 1000  # as in the worker
LOG, TEST = click_log(1500), click_log(300, seed=1)
LOG["at"] = pd.date_range("2025-01-01", periods=len(LOG), freq="min")
TEST["at"] = LOG["at"]
for log in (LOG, TEST):
    log["buy"] = (log["price"] < 0.5) * 1
FEW_STEPS = "--label click --embedding-dim 4 --hidden 16 --epochs 1 --batch-size 200 --dropout 0"
FEW_STEPS += " --precision fp32 --device cpu --json"
CASES = {
    "plain": "log.csv --preset plain --valid test.csv --ignore at",
    "auto": "uneven --members 2 --combinations site*user_id --label-delay 1h",
    "ftrl": "log.parquet --model lr --first-order-optimizer ftrl --hash-buckets 50 --calibrate",
    "ffm": "log.csv.gz --model ffm --preset plain --crosses site*user_id --position user_id",
    "tiny": "tiny.csv --preset plain --batch-size 2 --min-count 1",
    "worded": "worded.csv --preset plain",
    "targets": "log.csv --label click,buy --histories tags:site --members 1 --epochs 2",
    "device": "log.csv --preset plain --first-order-optimizer ftrl",
}


def torchrun(folder, ranks, *arguments, restarts=0):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    launcher += [
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
        f"--max-restarts={restarts}",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.run(
        [*launcher, *map(str, arguments)],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def run_all(folder, ranks, commands, **options):
    """Many commands in one launch, since starting takes longer than any of them."""
    ended = torchrun(folder, ranks, WORKER, json.dumps(commands), **options)
    assert ended.returncode == 0, ended.stderr
    return dict(zip(commands, map(json.loads, ended.stdout.splitlines()), strict=True))


def training(case):
    return f"train {FEW_STEPS} {CASES[case]} --out {case}.ctr"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "uneven").mkdir()
    (folder / "later").mkdir()
    files = {"log.csv": LOG, "log.csv.gz": LOG, "test.csv": TEST, "tiny.csv": LOG[:9]}
    files |= {"uneven/a.csv": LOG[:3], "uneven/b.csv.gz": LOG[3:1400], "uneven/c.csv": LOG[1400:]}
    later = click_log(1500, seed=2).assign(at=LOG["at"] + pd.Timedelta(days=2), buy=0)
    files |= {"later/a.csv": later[:3], "later/b.csv.gz": later[3:1400]}
    files |= {"later/c.csv": later[1400:]}
    files["worded.csv"] = LOG.assign(price=[*LOG["price"][1:], "sold"])
    for name, rows in files.items():
        rows.to_csv(folder / name, index=False)
    LOG.to_parquet(folder / "log.parquet", row_group_size=400)
    return folder


@pytest.fixture
def alone(cli, folder, monkeypatch):
    monkeypatch.setattr(cache, "WINDOW_CELLS", WINDOW_CELLS)
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", SAMPLE_ROWS)
    monkeypatch.chdir(folder)
    return lambda command: cli(*command.split())


SCORING = {
    "evaluate": "evaluate plain.ctr later --by site,price --group user_id --against auto.ctr"
    " --tolerance 1 --json",
    "predict": "predict plain.ctr log.csv tiny.csv --keep at --out scores.csv --json",
}


@pytest.fixture(scope="module", params=[2, 4])
def results(request, folder):
    return run_all(folder, request.param, {case: training(case) for case in CASES} | SCORING)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_ranks_train_the_model_that_one_process_does(case, results, alone):
    ours, theirs = results[case], alone(f"{training(case)}.alone")
    shared, single = (ctrkit.load(result["model"]) for result in (ours, theirs))
    np.testing.assert_allclose(shared.predict(TEST), single.predict(TEST), atol=1e-4)
    for name in ("rows", "training_rows", "logloss"):
        assert ours.get(name) == pytest.approx(theirs.get(name), abs=1e-4)
    held, (whole,) = ours["table_rows_by_process"], theirs["table_rows_by_process"]
    assert (sum(held), max(held)) == (whole, -(-whole // len(held)))
    np.testing.assert_equal(shared._ensemble.encoder.state(), single._ensemble.encoder.state())
    assert shared._ensemble.learned == single._ensemble.learned


@pytest.mark.slow
def test_scoring_is_shared_and_keeps_the_order(results, alone):
    ours, theirs = (
        pd.json_normalize(r).iloc[0] for r in (results["evaluate"], alone(SCORING["evaluate"]))
    )
    for name in ("rows", "auc", "grouped_auc", "against.auc.difference"):
        assert ours[name] == pytest.approx(theirs[name], abs=1e-6)
    for name in ("slices.site", "slices.price"):
        pd.testing.assert_frame_equal(
            pd.DataFrame(ours[name]), pd.DataFrame(theirs[name]), atol=1e-5
        )
    alone(SCORING["predict"].replace("scores", "alone"))
    pd.testing.assert_frame_equal(pd.read_csv("scores.csv"), pd.read_csv("alone.csv"), atol=1e-6)
    assert results["predict"]["rows"] == len(LOG) + 9


@pytest.mark.slow
def test_a_restart_loses_no_row_and_another_number_of_ranks_resumes(folder, alone):
    command = f"train log.csv {FEW_STEPS} --epochs 3 --members 2 --resume --checkpoint-every 0"
    noisy = f"{command} --dropout 0.2 --batch-norm"
    run_all(folder, 2, {"unbroken": f"{noisy} --out unbroken.ctr"})
    run_all(folder, 2, {"killed at 30": f"{noisy} --out killed.ctr"}, restarts=1)
    unbroken, killed = ctrkit.load("unbroken.ctr"), ctrkit.load("killed.ctr")
    assert Path("killed at 30").exists()
    np.testing.assert_array_equal(killed.predict(TEST), unbroken.predict(TEST))

    assert torchrun(
        folder, 3, WORKER, json.dumps({"killed at 12": f"{command} --out m.ctr"})
    ).returncode
    assert Path("m.ctr.checkpoint").exists()
    resumed, single = (ctrkit.load(alone(f"{command} --out {n}.ctr")["model"]) for n in "mn")
    np.testing.assert_allclose(resumed.predict(TEST), single.predict(TEST), atol=1e-3)


@pytest.mark.slow
def test_a_mistake_in_one_share_stops_all_and_names_its_line(folder):
    (folder / "bad.csv").write_text(
        (folder / "log.csv").read_text() + "1,s1,free,3,a,2025-01-01,0\n"
    )
    flags = "--label=click", "--numeric=price"
    ended = torchrun(folder, 2, "-m", "ctrkit", "train", "bad.csv", *flags)
    assert ended.returncode
    assert "error: bad.csv, line 1502, column 'price'" in ended.stderr


@pytest.mark.parametrize("seed", range(12))
def test_the_shares_are_all_the_rows_in_order(seed, tmp_path):
    rng, start = np.random.default_rng(seed), 0
    for number, rows in enumerate(rng.choice([0, 1, 5, 300], 3)):
        notes = rng.choice(["plain", "a,b", 'said "x"', "two\nlines"][: 1 + seed % 4], rows)
        frame = pd.DataFrame({"n": start + np.arange(rows), "note": notes, "click": 1})
        start, ending = start + rows, ["\n", "\r\n"][seed % 2]
        if number == seed % 5:
            frame.to_parquet(tmp_path / f"{number}.parquet", row_group_size=50)
        else:
            frame.to_csv(tmp_path / f"{number}.csv", index=False, lineterminator=ending)
    source, ranks = Source(tmp_path, Expected(["click"])), int(rng.integers(2, 9))
    blocks = [block for rank in range(ranks) for block in source.share(rank, ranks).blocks(["n"])]
    assert [n for block in blocks for n in block.batch["n"].cast(pa.int64()).to_pylist()] == [
        *range(start)
    ]
    places = [
        [b.place(row) for b in own for row in range(len(b.batch))]
        for own in (blocks, source.blocks(["n"]))
    ]
    assert places[0] == places[1]


def test_one_large_file_is_divided_evenly(folder):
    source = Source(folder / "log.csv", Expected(["click"]))
    for rank in range(4):
        rows = sum(len(block.batch) for block in source.share(rank, 4).blocks(["site"]))
        assert rows == pytest.approx(len(LOG) / 4, rel=0.05)
    with pytest.raises(DataError, match="give them files"):
        Source(LOG, Expected()).share(0, 2)


@pytest.mark.skipif(
    not shutil.which("ip") or os.geteuid() != 0, reason="needs root and iproute2, for namespaces"
)
@pytest.mark.slow
def test_two_network_namespaces_survive_a_killed_worker(folder, alone):
    command = f"train uneven {FEW_STEPS} --epochs 3 --members 1 --resume --checkpoint-every 0"
    hosts = [f"ctrkit{os.getpid()}{side}" for side in "ab"]

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True)

    with ExitStack() as cleanup:
        for host in hosts:
            if subprocess.run(["ip", "netns", "add", host]).returncode:
                pytest.skip("network namespaces are not allowed here")
            cleanup.callback(ip, f"netns delete {host}")
        ip(f"-n {hosts[0]} link add wire type veth peer name wire netns {hosts[1]}")
        agents = []
        for number, host in enumerate(hosts, 1):
            ip(f"-n {host} address add 10.0.0.{number}/24 dev wire")
            for link in ("lo", "wire"):
                ip(f"-n {host} link set {link} up")
            launcher = f"-m torch.distributed.run --nnodes=2 --node-rank={number - 1}"
            launcher += " --master-addr=10.0.0.1 --max-restarts=3"
            work = [WORKER, json.dumps({"killed at 9": f"{command} --out hosts.ctr"})]
            agent = subprocess.Popen(
                ["ip", "netns", "exec", host, sys.executable, *launcher.split(), *work],
                env=os.environ | {"GLOO_SOCKET_IFNAME": "wire"},
            )
            cleanup.callback(agent.terminate)
            agents.append(agent)
        assert [agent.wait(200) for agent in agents] == [0, 0]
    assert Path("killed at 9").exists()
    shared, single = (
        ctrkit.load("hosts.ctr"),
        ctrkit.load(alone(f"{command} --out one.ctr")["model"]),
    )
    np.testing.assert_allclose(shared.predict(TEST), single.predict(TEST), atol=1e-4)
    ours, theirs = (
        model._ensemble.members[0].optimizer["table_last_steps"] for model in (shared, single)
    )
    np.testing.assert_array_equal(ours, theirs)
