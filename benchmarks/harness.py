"""Running each contender in a process of its own, and printing tables."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

HERE = Path(__file__).parent
# The reference job: every category kept, one epoch.
REFERENCE = {"embedding_dim": 9, "hidden": "512,256,128,32", "batch_size": 4096, "epochs": 1}


def run(*arguments: object) -> dict[str, Any]:
    """The JSON that a Python process prints last, with its wall time and peak memory."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - started
    if status:
        sys.exit(f"failed: {arguments}")
    result = json.loads(output.splitlines()[-1])
    return result | {"wall": wall, "peak_gb": usage.ru_maxrss * 1024 / 1e9}


def median_seconds(calls: list[Callable[[], object]]) -> float:
    """Each call is made twice, and the first round only warms up."""
    times = []
    for call in calls * 2:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return median(times[len(calls) :])


def flags(settings: dict[str, Any]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def ctrkit_train(train: Path, valid: Path, test: Path | None = None, **settings: Any) -> dict:
    """Train through the command line. With `test`, the metrics are those of its rows."""
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.ctr")
        options = flags({"valid": valid, "label": "label", "out": model} | settings)
        result = run("-m", "ctrkit", "train", train, *options, "--json", "--quiet")
        if test:
            tested = run("-m", "ctrkit", "evaluate", model, test, "--json")
            result["valid_auc"] = result["auc"]
            result |= {name: tested[name] for name in ("auc", "logloss", "calibration")}
    return result


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles: str) -> None:
    row(*titles)
    print("|" + "---|" * len(titles))
