"""The server's overhead, and its steadiness while models are swapped. See docs/benchmarks.md."""

import argparse
import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl
from fastapi import FastAPI, Request, Response
from harness import HERE, header, median_seconds, row

import ctrkit

empty = FastAPI()


@empty.post("/predict")
async def nothing(request: Request) -> Response:
    await request.body()
    return Response(b"{}", media_type="application/json")


@contextmanager
def listening(*arguments: object):
    """A server on loopback, and a function that posts to it over one connection."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    command = [sys.executable, "-m", *map(str, arguments), f"--port={address[1]}"]
    with subprocess.Popen(command, cwd=HERE, stderr=subprocess.DEVNULL) as process:
        connection = None
        while not connection and process.poll() is None:
            time.sleep(0.2)
            with suppress(ConnectionRefusedError):
                connection = socket.create_connection(address)

        def post(body: bytes) -> bytes:
            head = b"POST /predict HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % len(body)
            connection.sendall(head + body)
            answer = b""
            while not answer.endswith(b"}"):
                answer += connection.recv(65536) or sys.exit("the server hung up")
            return answer

        try:
            yield process, post
        finally:
            process.terminate()


def latencies(post, bodies: list[bytes], count: int = 10_000) -> np.ndarray:
    times = []
    for body, _ in zip(cycle(bodies), range(count + 1000), strict=False):
        started = time.perf_counter()
        answer = post(body)
        times.append(time.perf_counter() - started)
        assert answer.startswith(b"HTTP/1.1 200"), answer
    return np.array(times[1000:])


def soak(exports: list[Path], bodies: list[bytes], seconds: float, swaps: int = 20) -> None:
    served = exports[0].with_name("served.onnx")
    shutil.copy(exports[0], served)
    with listening("ctrkit", "serve", served) as (process, post):
        memory, versions, failed, requests = [], [None], 0, 0

        def swap() -> None:
            for turn in range(1, swaps + 1):
                shutil.copy(exports[turn % 2], served)
                time.sleep(seconds / swaps)
                status = Path(f"/proc/{process.pid}/status").read_text()
                memory.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1024)

        (swapper := threading.Thread(target=swap)).start()
        while swapper.is_alive():
            answer, requests = post(bodies[requests % len(bodies)]), requests + 1
            failed += not answer.startswith(b"HTTP/1.1 200")
            if (version := re.search(rb"x-model-version: (\w+)", answer)[1]) != versions[-1]:
                versions.append(version)
    print(f"\n{requests:,} requests, {failed} failed, {len(versions) - 2} swaps seen")
    print("Resident MB after each swap:", *memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--soak", type=float, default=300, help="seconds, on the first model")
    args = parser.parse_args()
    rows = pl.read_csv(args.data, separator="\t", n_rows=2000).drop("label").to_dicts()
    bodies = [json.dumps({"rows": [own]}).encode() for own in rows]
    header("", "Requests/s", "p50", "p99", "Beyond an empty route and Scorer")

    def report(name: str, times: np.ndarray, beyond: str = "") -> None:
        quantiles = (f"{seconds * 1e6:.0f} µs" for seconds in np.quantile(times, [0.5, 0.99]))
        row(name, f"{1 / times.mean():,.0f}", *quantiles, beyond)

    with listening("uvicorn", "http_load:empty", "--no-access-log") as (_, post):
        report("An empty route", floor := latencies(post, bodies))
    with tempfile.TemporaryDirectory() as folder:
        for model in args.models:
            ctrkit.load(model).export(export := Path(folder, f"{model.stem}.onnx"))
            scorer = ctrkit.Scorer(export)
            scoring = median_seconds([partial(scorer.predict, [own]) for own in rows])
            with listening("ctrkit", "serve", export) as (_, post):
                times = latencies(post, bodies)
            report(
                model.stem, times, f"{(np.median(times) - np.median(floor) - scoring) * 1e6:.0f} µs"
            )
        if args.soak:
            ctrkit.load(args.models[0]).export(other := Path(folder, "other.onnx"), quantise=True)
            soak([Path(folder, f"{args.models[0].stem}.onnx"), other], bodies, args.soak)


if __name__ == "__main__":
    main()
