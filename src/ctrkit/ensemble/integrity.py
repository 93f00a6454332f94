"""Checks on what a model file holds, since the kernels index without checking bounds.

A checksum shows only that a file is as its writer left it. Each function here raises an ordinary
exception, which `artifact.refusing_damage` turns into a `ModelFileError`. None needs torch.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ctrkit._runtime.checks import (
    TINY,
    check_array,
    check_integer,
    check_number,
    check_rising,
    require,
)
from ctrkit._runtime.reporter import METRICS
from ctrkit.ensemble import artifact
from ctrkit.errors import ModelFileError
from ctrkit.features.encoder import Encoder
from ctrkit.features.integrity import check_encoder
from ctrkit.settings import DECLARED, Plan, Settings, checked

# The settings that a preset fills in and that loading or updating reads.
_NEVER_NONE = {"model", "min_count", "embedding_dim", "hidden", "batch_norm", "dropout", "epochs"}
_NEVER_NONE |= {"batch_size", "learning_rate", "members", "patience", "validations"}
_MOST_STEPS = 2**30


class ModelFile(NamedTuple):
    plan: Plan
    encoder: Encoder
    state: dict[str, Any]


def read_checked(path: Path) -> ModelFile:
    """All is checked but the shapes that only the network knows."""
    state = artifact.read(path)
    if "identity" in state:
        raise ModelFileError(f"{path} is a checkpoint; finish its training with --resume")
    with artifact.refusing_damage(path):
        plan = _checked_plan(state["settings"])
        check_encoder(state["encoder"])
        encoder = Encoder.from_state(state["encoder"])
        require(len(state["members"]) > 0, "the ensemble")
        for member, optimizer in zip(state["members"], state["optimizers"], strict=True):
            _check_member(member, optimizer, encoder.table_rows)
        _check_calibrators(state["calibrators"], len(encoder.schema.targets))
        _check_summary(state["summary"])
        _check_learned(state["learned"])
    return ModelFile(plan, encoder, state)


def _checked_plan(saved: dict[str, Any]) -> Plan:
    plan, valid = Settings.from_dict(saved), {}
    for setting in DECLARED:
        name, value = setting.name, getattr(plan, setting.name)
        if value is not setting.default or name in _NEVER_NONE:
            valid[name] = checked(name, value, setting.type, setting.metadata)
    return replace(plan, **valid, options=dict(plan.options))


def _check_member(member: dict[str, Any], optimizer: dict[str, Any], rows: int) -> None:
    width = check_array(member["table"], "an embedding table", np.float32, (rows, None)).shape[1]
    for name, weights in member["network"].items():
        check_array(weights, f"the weights {name!r}", weights.dtype, weights.shape)
    check_number(member["offset"], "a member's offset")
    check_number(member["share"], "a member's share", TINY)
    what = "an optimizer's state"
    check_array(optimizer["steps"], what, np.int32, (1,), 0, _MOST_STEPS)
    check_array(optimizer["table_last_steps"], what, np.int32, (rows,), 0, _MOST_STEPS)
    check_array(optimizer["table_moments"], what, np.float32, (rows, 2, width))
    check_array(optimizer["network_moments"], what, np.float32, (2, None))
    check_number(optimizer["penalty"], what, 0)
    check_number(optimizer["unknown_prior"], what, 0)


def _check_calibrators(calibrators: list[Any], targets: int) -> None:
    what = "a calibrator"
    require(len(calibrators) in (0, targets), "the number of calibrators")
    for calibrator in calibrators:
        pieces = check_rising(calibrator["knots"], what, np.float64)
        values = check_array(calibrator["values"], what, np.float64, (pieces + 1,))
        require(pieces and (np.diff(values) > -1e-6).all(), what)


def _check_summary(summary: dict[str, Any]) -> None:
    what = "the summary"
    json.dumps(summary)  # it holds no tensor
    check_integer(summary["training_rows"], what)
    require(all(type(summary[name]) is list for name in ("warnings", "history", "updates")), what)
    for validation in summary["history"]:
        check_number(validation["epoch"], what)
    for metrics in [summary] * ("rows" in summary) + summary["history"] + summary["updates"]:
        for target in filter(None, [metrics, *metrics.get("targets", {}).values()]):
            check_integer(target["rows"], what)
            require(type(target["logloss"]) is float, what)
            require(all(isinstance(target.get(name), int | float | None) for name in METRICS), what)
        require(metrics, what)


def _check_learned(learned: dict[str, Any]) -> None:
    what = "the record of learned rows"
    require(all(type(mark) is str for mark in learned["marks"]), what)
    for time in (learned["until"], learned.get("unrecorded_until")):
        check_number(0 if time is None else time, what)
    if "recent" in learned:
        check_array(learned["older"], what, np.uint64)
        check_integer(
            learned["last"], what, 0, len(check_array(learned["recent"], what, np.uint64))
        )
        check_integer(learned["stride"], what, 1, 2**40)
