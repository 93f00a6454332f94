"""Presets: they fill in, from the data, every setting that the user left open."""

import math
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from ctrkit.features.fitting import parts_of
from ctrkit.features.rows import Rows
from ctrkit.features.search import MOST_PARTS, find_combinations
from ctrkit.models.registry import network_type
from ctrkit.settings import Plan, Settings
from ctrkit.training.dataset import Dataset

_SEARCH_WORK = 60_000_000  # rows times candidates
_MOST_SEARCH_ROWS = 300_000


def make_plan(settings: Settings, dataset: Dataset, threads: int) -> Plan:
    choices = _plain(dataset)
    if settings.preset != "plain":
        choices |= _auto(dataset, best=settings.preset == "best")
        if settings.combinations is None and settings.statistics is not False:
            choices["combinations"] = _search(dataset, choices.pop("most_combinations"), threads)
        choices.pop("most_combinations", None)
    choices |= network_type(settings.model).defaults
    choices["patience"] = choices["patience"] * (settings.validations or choices["validations"])
    unset = {name: value for name, value in choices.items() if getattr(settings, name) is None}
    return replace(settings, **unset)


def has_bf16() -> bool:
    """Elsewhere bf16 is emulated, and many times slower than fp32."""
    return bool(torch.cpu._is_avx512_bf16_supported())


def _plain(dataset: Dataset) -> dict[str, Any]:
    rows, validation_rows = dataset.train.rows, dataset.valid.rows if dataset.valid else 1
    return {
        "min_count": 2,
        "number_bins": 0,
        "statistics": False,
        "combinations": (),
        "embedding_dim": 16,
        "initial_deviation": 1e-4,
        "hidden": (256, 128),
        "batch_norm": False,
        "dropout": 0.0,
        "epochs": _clamp(3_000_000 // rows, 1, 10),
        "batch_size": _power_of_two(_clamp(rows / 100, 16, 4096)),
        "learning_rate": 1e-3,
        "penalty": min(100 / rows, 0.01),
        "unknown_prior": 0.25,
        "averaging": 0.0,
        "members": 1,
        # Validating a row costs about a third of training on one.
        "validations": _clamp(rows // (5 * validation_rows), 2, 8),
        "patience": 2,  # epochs
        "precision": "bf16" if has_bf16() else "fp32",
    }


def _auto(dataset: Dataset, best: bool) -> dict[str, Any]:
    return {
        "min_count": 3,
        "number_bins": 16,
        "statistics": True,
        "most_combinations": 12,
        "unknown_prior": 10.0,
        "averaging": 0.5,
        "embedding_dim": 12,
    }


def _search(dataset: Dataset, most: int, threads: int) -> tuple[str, ...]:
    parts = parts_of(dataset.schema, dataset.train_profile)
    pairs = math.comb(min(len(parts), MOST_PARTS), 2)
    wanted = min(_SEARCH_WORK // (pairs + 1), _MOST_SEARCH_ROWS)
    windows = dataset.train.windows(np.random.default_rng(0))
    first = next(windows)
    sample = Rows.concatenate([first, *islice(windows, wanted // len(first))]).slice(0, wanted)
    return find_combinations(sample, parts, most, threads)


def _clamp(value: Any, low: float, high: float) -> Any:
    return min(max(value, low), high)


def _power_of_two(value: float) -> int:
    return 1 << round(math.log2(value))
