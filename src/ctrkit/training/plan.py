"""Presets: they fill in, from the data, every setting that the user left open."""

import math
from dataclasses import replace
from typing import Any, TypeAlias

import torch

from ctrkit.models.registry import network_type
from ctrkit.settings import Settings

# Settings in which nothing that training reads is None any more.
Plan: TypeAlias = Any

_STEPS_PER_EPOCH = 100
_ROWS_TO_TRAIN_ON = 3_000_000


def make_plan(settings: Settings, rows: int, validation_rows: int) -> Plan:
    batch_size = 2 ** round(math.log2(min(max(rows / _STEPS_PER_EPOCH, 16), 4096)))
    # Validating a row costs about a third of training on one.
    validations = min(max(rows // (5 * validation_rows or rows), 2), 8)
    choices = {
        "min_count": 2,
        "embedding_dim": 16,
        "initial_deviation": 1e-4,
        "hidden": (256, 128),
        "batch_norm": False,
        "dropout": 0.0,
        "epochs": min(max(_ROWS_TO_TRAIN_ON // rows, 1), 10),
        "batch_size": batch_size,
        "learning_rate": 1e-3,
        "penalty": min(100 / rows, 0.01),
        "unknown_prior": 0.25,
        "validations": validations,
        "patience": 2 * (settings.validations or validations),
        "precision": "bf16" if has_bf16() else "fp32",
    }
    choices |= network_type(settings.model).defaults
    unset = {name: value for name, value in choices.items() if getattr(settings, name) is None}
    return replace(settings, **unset)


def has_bf16() -> bool:
    """Elsewhere bf16 is emulated, and many times slower than fp32."""
    return bool(torch.cpu._is_avx512_bf16_supported())
