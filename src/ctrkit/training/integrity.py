"""Checks on what a model file holds, since the kernels index without checking bounds.

A checksum shows only that a file is as its writer left it. Each function here raises an ordinary
exception, which `artifact.refusing_damage` turns into a `ModelFileError`. None needs torch.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from ctrkit import artifact
from ctrkit.errors import ModelFileError
from ctrkit.features.encoder import Encoder
from ctrkit.features.parser import CALENDAR
from ctrkit.features.rows import Key, numbers_key
from ctrkit.features.schema import CODED, Column, Schema
from ctrkit.features.vocabulary import FIRST_CODE, UNKNOWN_CODE
from ctrkit.reporter import METRICS
from ctrkit.settings import DECLARED, Plan, Settings, checked

_FIELD_TYPES = {
    "number": ("Number", "Ramps"),
    "vector": ("Vector",),
    "list": ("CategoryList",),
    "weighted list": ("WeightedList",),
}
# The settings that a preset fills in and that loading or updating reads.
_NEVER_NONE = {"model", "min_count", "embedding_dim", "hidden", "batch_norm", "dropout", "epochs"}
_NEVER_NONE |= {"batch_size", "learning_rate", "members", "patience", "validations"}
_TINY = math.ulp(0)
_MOST_HISTORY, _MOST_STEPS = 1024, 2**30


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
        _check_encoder(state["encoder"])
        encoder = Encoder.from_state(state["encoder"])
        _require(len(state["members"]) > 0, "the ensemble")
        for member, optimizer in zip(state["members"], state["optimizers"], strict=True):
            _check_member(member, optimizer, encoder.table_rows)
        _check_calibrators(state["calibrators"], len(encoder.schema.targets))
        _check_summary(state["summary"])
        _check_learned(state["learned"])
    return ModelFile(plan, encoder, state)


def check_alike(saved: Any, live: Any, what: str) -> None:
    """Saved state must have the form of the state that it is about to replace."""
    if isinstance(live, np.ndarray):
        _array(saved, what, live.dtype, live.shape)
    elif isinstance(live, dict):
        for name in live:
            check_alike(saved[name], live[name], f"{what}: {name}")
    elif isinstance(live, list):
        for pair in zip(saved, live, strict=bool(live)):
            check_alike(*pair, what)
    elif type(live) is int:
        _integer(saved, what)
    elif isinstance(live, float):
        _number(saved, what)


def _require(is_valid: Any, what: str) -> None:
    if not is_valid:
        raise ValueError(f"{what} is not valid")


def _number(value: Any, what: str, low: float = -math.inf, high: float = math.inf) -> None:
    _require(type(value) in (int, float) and math.isfinite(value) and low <= value <= high, what)


def _integer(value: Any, what: str, low: int = 0, high: int = 2**62) -> None:
    _require(type(value) is int and low <= value <= high, what)


def _array(
    value: Any,
    what: str,
    dtype: Any,
    shape: tuple[int | None, ...] = (None,),
    low: float = -math.inf,
    high: float = math.inf,
    *,
    finite: bool = True,
) -> np.ndarray:
    """A None in `shape` stands for any size. No copy is made of a large array."""
    _require(isinstance(value, np.ndarray) and value.dtype == dtype, f"the type of {what}")
    fits = (size in (None, found) for size, found in zip(shape, value.shape, strict=False))
    _require(value.ndim == len(shape) and all(fits), f"the shape of {what}")
    for extreme in (value.min(), value.max()) if finite and value.size else ():
        _number(float(extreme), f"a value in {what}", low, high)
    return np.asarray(value)


def _rising(values: Any, what: str, dtype: Any) -> int:
    """Returns the number of intervals between them."""
    values = _array(values, what, dtype)
    _require(len(values) and (values[1:] > values[:-1]).all(), f"the order of {what}")
    return len(values) - 1


def _checked_plan(saved: dict[str, Any]) -> Plan:
    plan, valid = Settings.from_dict(saved), {}
    for setting in DECLARED:
        name, value = setting.name, getattr(plan, setting.name)
        if value is not setting.default or name in _NEVER_NONE:
            valid[name] = checked(name, value, setting.type, setting.metadata)
    return replace(plan, **valid, options=dict(plan.options))


def _checked_schema(saved: dict[str, Any]) -> Schema:
    for described in saved["columns"]:
        # A column that looked like a vector but was declared otherwise may have kept its length.
        described["length"] *= described["kind"] == "vector"
    schema = TypeAdapter(Schema).validate_json(json.dumps(saved), strict=True)
    names = {column.name for column in schema.columns}
    _require(len(names) == len(schema.columns) and schema.features, "the list of columns")
    labels = [column.name for column in schema.columns if column.kind == "label"]
    _require(labels and sorted(schema.targets) == sorted(labels), "the list of targets")
    _require(schema.time in {None, *names} and math.isfinite(schema.first_time), "the event time")
    for column in schema.inputs:
        what = f"column {column.name!r}"
        _require(column.separator, what)
        if column.shares is not None:
            first = schema.column(column.shares)
            _require(first.shares == first.name and {column.kind, first.kind} <= {*CODED}, what)
        if column.candidate is not None:
            candidate = schema.column(column.candidate)
            _require(column.kind == "list" and candidate.kind in ("category", "id"), what)
    return schema


def _column_keys(schema: Schema) -> Iterator[tuple[Key, Column]]:
    for column in schema.inputs:
        for derived in CALENDAR if column.kind == "timestamp" else [""]:
            yield (column.name, derived), column


def _count_codes(coder: dict[str, Any], what: str) -> int:
    """`Vocabulary.from_state` checks the offsets against the text."""
    if "buckets" in coder:
        _integer(coder["buckets"], what, 1)
        return int(FIRST_CODE + coder["buckets"])
    _array(coder["text"], what, np.uint8, finite=False)
    _array(coder.get("digests", np.empty(0, np.int64)), what, np.int64)
    offsets = _array(coder["offsets"], what, np.int64, low=0, high=len(coder["text"]))
    return FIRST_CODE + len(offsets) - 1


def _check_encoder(saved: dict[str, Any]) -> None:
    schema, coders = _checked_schema(saved["schema"]), saved["coders"]
    columns = dict(_column_keys(schema))
    sizes = {name: _count_codes(coders[name], f"the vocabulary {name!r}") for name in coders}
    codes = {
        key: FIRST_CODE + CALENDAR[key[1]][1] if key[1] else sizes[column.vocabulary]
        for key, column in columns.items()
        if column.kind not in ("number", "vector")
    }
    buckets = {coders[c.vocabulary].get("buckets") for c in schema.features if c.kind in CODED}
    is_hashed = "buckets" in coders.get(schema.named("position"), ())
    _require(len(buckets) <= 1 and not is_hashed, "the choice of hashing")

    fields: dict[Key, dict[str, Any]] = {}
    for field in saved["fields"]:
        key, what = tuple(field["key"]), f"the field {field['key']}"
        _require([*map(type, key)] == [str, str], what)
        if field["type"] in ("Statistic", "Cross"):
            _check_combined(field, columns, len(schema.targets), what)
        else:
            _require(fields.setdefault(key, field) is field, what)
            _check_field(field, columns[key], codes.get(key, 0), what)
    is_history = [field["type"] == "History" for field in saved["fields"]]
    _require(fields.keys() == columns.keys() and is_history == sorted(is_history), "the fields")
    for column in (column for column in schema.inputs if column.shares):
        field, first = fields[column.name, ""], fields[column.vocabulary, ""]
        alike = (np.array_equal(field[n], first[n]) for n in ("size", "row_of_code", "counts"))
        _require(all(alike), f"the sharing of column {column.name!r}")
    _check_sample(saved["usual"], columns, codes)


def _check_field(field: dict[str, Any], column: Column, codes: int, what: str) -> None:
    kind = field["type"]
    allowed = ("History",) if column.candidate else _FIELD_TYPES.get(column.kind, ("Category",))
    _require(kind in allowed and type(field.get("has_missing", False)) is bool, what)
    if kind == "Number":
        for name in ("center", "mean", "spread", "deviation"):
            _number(field[name], what, _TINY if name in ("spread", "deviation") else -math.inf)
    elif kind == "Ramps":
        _array(field["means"], what, np.float64, (_rising(field["edges"], what, np.float64),))
    elif kind == "Vector":
        _integer(column.length, what, 1)
        _array(field["means"], what, np.float64, (column.length,))
        _array(field["deviations"], what, np.float64, (column.length,), _TINY)
    else:
        _check_embedding_rows(field, codes, what)
    if kind == "WeightedList":
        _array(field["scales"], what, np.float32, (codes,), _TINY)
    if kind == "History":
        _integer(field["length"], what, 1, _MOST_HISTORY)


def _check_embedding_rows(field: dict[str, Any], codes: int, what: str) -> None:
    _integer(field["size"], what, 1, 2**31)
    _array(field["counts"], what, np.uint32, (codes,))
    rows = _array(field["row_of_code"], what, np.int32, (codes,), 0, field["size"] - 1)
    _require(rows[UNKNOWN_CODE] == 0, what)


def _check_combined(
    field: dict[str, Any], columns: dict[Key, Column], targets: int, what: str
) -> None:
    """`Combination.from_state` checks that no key is repeated."""
    codes = FIRST_CODE + len(_array(field["combination"]["keys"], what, np.int64))
    parts = field["combination"]["parts"]
    for key, edges in parts:
        column = columns[tuple(key)]
        _require(column.kind != "vector" and not column.candidate, what)
        _require((edges is not None) == (column.kind == "number" and len(parts) > 1), what)
        if edges is not None:
            _rising(edges, what, np.float32)
    if field["type"] == "Cross":
        _require(len(parts) > 1 and field["key"][1] == "cross", what)
        _check_embedding_rows(field, codes, what)
        return
    is_named = field["key"][1] == "combined" if len(parts) > 1 else field["key"] == parts[0][0]
    _require(is_named and field.get("past") is None, what)
    _array(field["totals"], what, np.float32, (codes, 2), 0)
    _integer(field["target"], what, 0, targets - 1)
    _integer(field["rows"], what, 1)
    _number(field["rate"], what, _TINY, math.nextafter(1, 0))
    _number(field["weight"], what, _TINY)
    _number(field["typical_count"], what, _TINY)


def _check_sample(saved: list[Any], columns: dict[Key, Column], codes: dict[Key, int]) -> None:
    what, sample = "the sample of rows", {tuple(key): values for key, values in saved}

    def lengths_of(key: Key, low: int = -(2**31), high: int = 2**31) -> np.ndarray:
        lengths, items = sample.pop(key)
        lengths = _array(lengths, what, np.int32, low=0)
        _array(items, what, np.int32, (int(lengths.sum(dtype=np.int64)),), low, high)
        return lengths

    rows = set()
    for key, column in columns.items():
        if column.kind == "number":
            cells = _array(sample.pop(key), what, np.float32, finite=False)
            _require(not np.isinf(cells).any(), what)
        elif column.kind == "vector":
            cells = lengths_of(numbers_key(key))
            _require(np.isin(cells, (0, column.length)).all(), what)
        elif column.kind in ("list", "weighted list"):
            cells = lengths_of(key, 0, codes[key] - 1)
        else:
            cells = _array(sample.pop(key), what, np.int32, low=0, high=codes[key] - 1)
        if column.kind == "weighted list":
            _require(np.array_equal(cells, lengths_of(numbers_key(key))), what)
        rows.add(len(cells))
    _require(len(rows) == 1 and min(rows) and not any(name for name, _ in sample), what)


def _check_member(member: dict[str, Any], optimizer: dict[str, Any], rows: int) -> None:
    width = _array(member["table"], "an embedding table", np.float32, (rows, None)).shape[1]
    for name, weights in member["network"].items():
        _array(weights, f"the weights {name!r}", weights.dtype, weights.shape)
    _number(member["offset"], "a member's offset")
    _number(member["share"], "a member's share", _TINY)
    what = "an optimizer's state"
    _array(optimizer["steps"], what, np.int32, (1,), 0, _MOST_STEPS)
    _array(optimizer["table_last_steps"], what, np.int32, (rows,), 0, _MOST_STEPS)
    _array(optimizer["table_moments"], what, np.float32, (rows, 2, width))
    _array(optimizer["network_moments"], what, np.float32, (2, None))
    _number(optimizer["penalty"], what, 0)
    _number(optimizer["unknown_prior"], what, 0)


def _check_calibrators(calibrators: list[Any], targets: int) -> None:
    what = "a calibrator"
    _require(len(calibrators) in (0, targets), "the number of calibrators")
    for calibrator in calibrators:
        pieces = _rising(calibrator["knots"], what, np.float64)
        values = _array(calibrator["values"], what, np.float64, (pieces + 1,))
        _require(pieces and (np.diff(values) > -1e-6).all(), what)


def _check_summary(summary: dict[str, Any]) -> None:
    what = "the summary"
    json.dumps(summary)  # it holds no tensor
    _integer(summary["training_rows"], what)
    _require(all(type(summary[name]) is list for name in ("warnings", "history", "updates")), what)
    for validation in summary["history"]:
        _number(validation["epoch"], what)
    for metrics in [summary] * ("rows" in summary) + summary["history"] + summary["updates"]:
        for target in filter(None, [metrics, *metrics.get("targets", {}).values()]):
            _integer(target["rows"], what)
            _require(type(target["logloss"]) is float, what)
            _require(
                all(isinstance(target.get(name), int | float | None) for name in METRICS), what
            )
        _require(metrics, what)


def _check_learned(learned: dict[str, Any]) -> None:
    what = "the record of learned rows"
    _require(all(type(mark) is str for mark in learned["marks"]), what)
    for time in (learned["until"], learned.get("unrecorded_until")):
        _number(0 if time is None else time, what)
    if "recent" in learned:
        _array(learned["older"], what, np.uint64)
        _integer(learned["last"], what, 0, len(_array(learned["recent"], what, np.uint64)))
        _integer(learned["stride"], what, 1, 2**40)
