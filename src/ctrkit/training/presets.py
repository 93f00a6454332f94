"""Presets: they fill in, from the data, every setting that the user left open."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from ctrkit.data.dataset import Dataset
from ctrkit.embedding.devices import usual_precision
from ctrkit.features.fitting import parts_of
from ctrkit.features.rows import Rows
from ctrkit.features.search import MOST_PARTS, find_combinations
from ctrkit.models.registry import DEFAULT_MODEL, checked_options, multi_task_model, network_type
from ctrkit.settings import Names, Plan, Settings

_PATIENCE_EPOCHS = 2
# Rows times columns times passes that `auto` spends, unless one pass is more.
_TRAINING_WORK = 80_000_000
_SEARCH_WORK = 60_000_000  # rows times candidates
_MOST_SEARCH_ROWS = 300_000


def with_options(settings: Settings) -> Settings:
    """With the model's own settings checked. For several labels, the data may yet choose it."""
    model = settings.model or (DEFAULT_MODEL if len(settings.labels) < 2 else None)
    if not (model := model or (multi_task_model(is_funnel=False) if settings.options else None)):
        return settings
    return replace(settings, model=model, options=checked_options(model, settings.options))


def make_plan(
    settings: Settings, dataset: Dataset, device: torch.device, search: Callable[[int], Names]
) -> Plan:
    """`search` finds up to so many feature crosses to target-encode."""
    if not settings.model:
        settings = with_options(replace(settings, model=_usual_model(dataset)))
    choices = _plain(dataset)
    choices["precision"] = usual_precision(device)
    if settings.preset != "plain":
        is_best, combinations = settings.preset == "best", settings.combinations
        # A value's target encoding would carry the position bias of its usual slot.
        is_encoded = not settings.position if settings.statistics is None else settings.statistics
        if combinations is None:
            combinations = search(24 if is_best else 12) if is_encoded else ()
        choices |= _auto(dataset, combinations, is_best) | {"statistics": is_encoded}
        if settings.penalty is None and settings.unknown_prior is None:
            choices["penalty_step"] = 4.0
    network = network_type(str(settings.model))
    choices |= {
        **network.defaults,
        **(network.plain_defaults if settings.preset == "plain" else {}),
    }
    choices["patience"] = _PATIENCE_EPOCHS * (settings.validations or choices["validations"])
    return Plan.of(replace(settings, sql=None), **choices)  # a query is data, and may hold secrets


def _usual_model(dataset: Dataset) -> str:
    """Several targets are a funnel if each is 0 wherever the one before it is."""
    if not dataset.schema.targets.is_multi_task:
        return DEFAULT_MODEL
    labels = (rows.labels for rows in dataset.everything.windows())
    is_funnel = not any(((y[:, :-1] == 0) & (y[:, 1:] != 0)).any() for y in labels)
    return multi_task_model(is_funnel=is_funnel)


def _plain(dataset: Dataset) -> dict[str, Any]:
    rows, validation_rows = dataset.train.rows, dataset.valid.rows if dataset.valid else 1
    return {
        "min_count": 2,
        "number_bins": 0,
        "statistics": False,
        "combinations": (),
        "embedding_dim": 16,
        "initial_deviation": 0.02,
        "damping": 1.0,
        "hidden": (256, 128),
        "batch_norm": False,
        "dropout": 0.0,
        "epochs": _clamp(3_000_000 // rows, 1, 10),
        "batch_size": _power_of_two(_clamp(rows / 100, 16, 4096)),
        "learning_rate": 1e-3,
        "penalty": min(100 / rows, 0.001),
        "unknown_prior": 0.25,
        # Undoing the sampling magnifies the last steps' noise into a wrong click rate.
        "averaging": 0.5 if dataset.train.kept_negatives < 1 else 0.0,
        "members": 1,
        "penalty_step": 1.0,
        # Validating a row costs about a third of training on one.
        "validations": _clamp(rows // (5 * validation_rows), 2, 8),
    }


def _auto(dataset: Dataset, combinations: Names, is_best: bool) -> dict[str, Any]:
    rows, columns = dataset.train.rows, len(dataset.schema.features)
    batch_size = _power_of_two(_clamp(rows / 100, min(128, max(rows / 8, 4)), 4096))
    passes = _TRAINING_WORK // (rows * columns)
    epochs = _clamp(min(passes, _clamp(800 * batch_size // rows, 5, 20)), 1, 20)
    members = _clamp(passes // epochs, 1, 4)
    dim = _clamp(min(math.sqrt(rows) / 24, 640 / (columns + len(combinations))), 12, 32)
    penalty = min(0.002 * (37_000 / rows) ** 1.35, 0.003) * max(columns / 40, 1)
    return {
        "min_count": 3,
        "number_bins": 16,
        "combinations": combinations,
        "embedding_dim": 4 * round(dim * (1.5 if is_best else 1) / 4),
        "hidden": (256, 128) if is_best else (128, 64),
        "dropout": 0.3,
        "epochs": math.ceil(1.5 * epochs) if is_best else epochs,
        "batch_size": batch_size,
        "learning_rate": round(max(0.004 * math.sqrt(batch_size / 4096), 0.0015), 4),
        "penalty": _two_digits(penalty),
        "damping": _two_digits(min(20 / columns, 1)),
        "unknown_prior": _two_digits(_clamp(500_000 / rows, 1, 10)),
        "averaging": 0.5,
        "members": 3 * members if is_best else members,
    }


def search_crosses(dataset: Dataset, threads: int, most: int) -> Names:
    parts = parts_of(dataset.schema, dataset.train_profile)
    parts = {name: part for name, part in parts.items() if name not in dataset.uncrossed}
    pairs = math.comb(min(len(parts), MOST_PARTS), 2)
    wanted = min(_SEARCH_WORK // (pairs + 1), _MOST_SEARCH_ROWS)
    windows = dataset.train.windows(np.random.default_rng(0))
    first = next(windows)
    sample = Rows.concatenate([first, *islice(windows, wanted // len(first))]).slice(0, wanted)
    targets = range(len(dataset.schema.targets))
    each = (
        find_combinations(sample.labelled_for(t), parts, -(-most // len(targets)), threads)
        for t in targets
    )
    return tuple(dict.fromkeys(chain(*each)))


def _clamp(value: Any, low: float, high: float) -> Any:
    return min(max(value, low), high)


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def _power_of_two(value: float) -> int:
    return 1 << round(math.log2(value))
