import io
import json
import sys
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
import pytest

import ctrkit
from ctrkit.cli.app import main
from ctrkit.models.registry import MODELS

QUICK = {"label": "click", "preset": "plain", "embedding_dim": 4, "hidden": 16, "epochs": 3}
QUICK |= {"learning_rate": 0.01, "device": "cpu", "quiet": True}
RICH_KINDS = {"weighted_lists": "topics", "shared": "item+tags", "numeric": "count"}
VARIANTS = {name: {"model": name} for name in MODELS} | {
    "lr-ftrl": {"model": "lr", "first_order_optimizer": "ftrl", "ftrl_alpha": 0.5},
    "fwfm-fields": {"model": "fwfm", "first_order": "fields"},
    "dnn-prelu": {"model": "dnn", "activation": "prelu", "dropout": 0.1},
    "dnn-dice": {"model": "dnn", "activation": "dice"},
    "deepfm-no-numbers": {"model": "deepfm", "numbers_in_pairs": False},
    "dcnv2-low-rank": {"model": "dcnv2", "rank": 4, "structure": "stacked"},
    "dcnv2-experts": {"model": "dcnv2", "experts": 2},
    "ipnn-paper": {"model": "ipnn", "form": "paper"},
    "opnn-paper": {"model": "opnn", "form": "paper"},
    "autoint-alone": {"model": "autoint", "mlp": False},
    "masknet-parallel": {"model": "masknet", "structure": "parallel"},
    "finalmlp-heads": {"model": "finalmlp", "heads": 2},
}


def train(data, **settings):
    return ctrkit.train(data, **QUICK | settings)


def click_log(rows=2000, seed=0):
    """`site` and `price` carry the signal."""
    rng = np.random.default_rng(seed)
    site = rng.integers(6, size=rows)
    price = rng.lognormal(size=rows).round(2)
    logit = site - 3 - np.log(price + 0.1)
    return pd.DataFrame(
        {
            "click": (rng.random(rows) < 1 / (1 + np.exp(-logit))).astype(int),
            "site": [f"s{value}" for value in site],
            "price": price,
            "user_id": rng.integers(50, size=rows),
            "tags": rng.choice(["a|b", "b", "c|a|d", ""], rows),
        }
    )


def rich_log(rows, seed):
    """A column of every kind."""
    rng = np.random.default_rng(seed)
    log = click_log(rows, seed)
    return log.assign(
        price=log["price"].mask(rng.random(rows) < 0.1),
        count=rng.poisson(2, rows),
        item=rng.choice(list("abcde"), rows),
        mobile=rng.random(rows) < 0.5,
        at=pd.to_datetime(rng.integers(10**9, 2 * 10**9, rows), unit="s").astype(str),
        topics=[f"x:{a:.2f}|y:z:{b:.2f}" for a, b in rng.normal(size=(rows, 2))],
        look=[None if v[0] > 1 else list(v) for v in rng.normal(size=(rows, 3)).round(2).tolist()],
    )


@pytest.fixture(autouse=True)
def _processor_by_default(request, monkeypatch):
    """A GPU does not repeat a run to the last digit."""
    if request.path.name != "test_device.py":
        monkeypatch.setattr("torch.cuda.is_available", lambda: False)


@pytest.fixture(params=VARIANTS)
def variant(request):
    return VARIANTS[request.param]


@pytest.fixture(scope="session")
def model():
    return train(click_log())


@pytest.fixture
def log_file(tmp_path):
    click_log().to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


@pytest.fixture
def cli(monkeypatch):
    """Run a command. Returns its output, parsed under --json; a failure raises SystemExit."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["ctrkit", *map(str, words)])
        with redirect_stdout(io.StringIO()) as output, pytest.raises(SystemExit) as ended:
            main()
        if ended.value.code:
            raise ended.value
        return json.loads(output.getvalue()) if "--json" in words else output.getvalue()

    return run
