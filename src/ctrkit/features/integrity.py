"""Checks on a saved encoder, since the kernels index without checking bounds."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from ctrkit._runtime.checks import (
    TINY,
    check_array,
    check_integer,
    check_number,
    check_rising,
    require,
)
from ctrkit.features.parser import CALENDAR
from ctrkit.features.rows import Key, numbers_key
from ctrkit.features.schema import CODED, Column, Schema
from ctrkit.features.vocabulary import FIRST_CODE, UNKNOWN_CODE

_FIELD_TYPES = {
    "number": ("Number", "Ramps"),
    "vector": ("Vector",),
    "list": ("CategoryList",),
    "weighted list": ("WeightedList",),
}
_MOST_HISTORY = 1024


def _checked_schema(saved: dict[str, Any]) -> Schema:
    for described in saved["columns"]:
        # A column that looked like a vector but was declared otherwise may have kept its length.
        described["length"] *= described["kind"] == "vector"
    TypeAdapter(list[Column]).validate_json(json.dumps(saved["columns"]), strict=True)
    schema = Schema.from_dict(saved)
    names = {column.name for column in schema.columns}
    require(len(names) == len(schema.columns) and schema.features, "the list of columns")
    labels = [column.name for column in schema.columns if column.kind == "label"]
    require(labels and sorted(schema.targets) == sorted(labels), "the list of targets")
    require(schema.time in {None, *names} and math.isfinite(schema.first_time), "the event time")
    for column in schema.inputs:
        what = f"column {column.name!r}"
        require(column.separator, what)
        if column.shares is not None:
            first = schema.column(column.shares)
            require(first.shares == first.name and {column.kind, first.kind} <= {*CODED}, what)
        if column.candidate is not None:
            candidate = schema.column(column.candidate)
            require(column.kind == "list" and candidate.kind in ("category", "id"), what)
    return schema


def _column_keys(schema: Schema) -> Iterator[tuple[Key, Column]]:
    for column in schema.inputs:
        for derived in CALENDAR if column.kind == "timestamp" else [""]:
            yield (column.name, derived), column


def _count_codes(coder: dict[str, Any], what: str) -> int:
    """`Vocabulary.from_state` checks the offsets against the text."""
    if "buckets" in coder:
        check_integer(coder["buckets"], what, 1)
        return int(FIRST_CODE + coder["buckets"])
    check_array(coder["text"], what, np.uint8, finite=False)
    check_array(coder.get("digests", np.empty(0, np.int64)), what, np.int64)
    offsets = check_array(coder["offsets"], what, np.int64, low=0, high=len(coder["text"]))
    return FIRST_CODE + len(offsets) - 1


def check_encoder(saved: dict[str, Any]) -> None:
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
    require(len(buckets) <= 1 and not is_hashed, "the choice of hashing")

    fields: dict[Key, dict[str, Any]] = {}
    for field in saved["fields"]:
        key, what = tuple(field["key"]), f"the field {field['key']}"
        require([*map(type, key)] == [str, str], what)
        if field["type"] in ("Statistic", "Cross"):
            _check_combined(field, columns, len(schema.targets), what)
        else:
            require(fields.setdefault(key, field) is field, what)
            _check_field(field, columns[key], codes.get(key, 0), what)
    is_history = [field["type"] == "History" for field in saved["fields"]]
    require(fields.keys() == columns.keys() and is_history == sorted(is_history), "the fields")
    for column in (column for column in schema.inputs if column.shares):
        field, first = fields[column.name, ""], fields[column.vocabulary, ""]
        alike = (np.array_equal(field[n], first[n]) for n in ("size", "row_of_code", "counts"))
        require(all(alike), f"the sharing of column {column.name!r}")
    _check_sample(saved["usual"], columns, codes)


def _check_field(field: dict[str, Any], column: Column, codes: int, what: str) -> None:
    kind = field["type"]
    allowed = ("History",) if column.candidate else _FIELD_TYPES.get(column.kind, ("Category",))
    require(kind in allowed and type(field.get("has_missing", False)) is bool, what)
    if kind == "Number":
        for name in ("center", "mean", "spread", "deviation"):
            check_number(field[name], what, TINY if name in ("spread", "deviation") else -math.inf)
    elif kind == "Ramps":
        check_array(
            field["means"], what, np.float64, (check_rising(field["edges"], what, np.float64),)
        )
    elif kind == "Vector":
        check_integer(column.length, what, 1)
        check_array(field["means"], what, np.float64, (column.length,))
        check_array(field["deviations"], what, np.float64, (column.length,), TINY)
    else:
        _check_embedding_rows(field, codes, what)
    if kind == "WeightedList":
        check_array(field["scales"], what, np.float32, (codes,), TINY)
    if kind == "History":
        check_integer(field["length"], what, 1, _MOST_HISTORY)


def _check_embedding_rows(field: dict[str, Any], codes: int, what: str) -> None:
    check_integer(field["size"], what, 1, 2**31)
    check_array(field["counts"], what, np.uint32, (codes,))
    rows = check_array(field["row_of_code"], what, np.int32, (codes,), 0, field["size"] - 1)
    require(rows[UNKNOWN_CODE] == 0, what)


def _check_combined(
    field: dict[str, Any], columns: dict[Key, Column], targets: int, what: str
) -> None:
    """`Combination.from_state` checks that no key is repeated."""
    codes = FIRST_CODE + len(check_array(field["combination"]["keys"], what, np.int64))
    parts = field["combination"]["parts"]
    for key, edges in parts:
        column = columns[tuple(key)]
        require(column.kind != "vector" and not column.candidate, what)
        require((edges is not None) == (column.kind == "number" and len(parts) > 1), what)
        if edges is not None:
            check_rising(edges, what, np.float32)
    if field["type"] == "Cross":
        require(len(parts) > 1 and field["key"][1] == "cross", what)
        _check_embedding_rows(field, codes, what)
        return
    is_named = field["key"][1] == "combined" if len(parts) > 1 else field["key"] == parts[0][0]
    require(is_named and field.get("past") is None, what)
    check_array(field["totals"], what, np.float32, (codes, 2), 0)
    check_integer(field["target"], what, 0, targets - 1)
    check_integer(field["rows"], what, 1)
    check_number(field["rate"], what, TINY, math.nextafter(1, 0))
    check_number(field["weight"], what, TINY)
    check_number(field["typical_count"], what, TINY)


def _check_sample(saved: list[Any], columns: dict[Key, Column], codes: dict[Key, int]) -> None:
    what, sample = "the sample of rows", {tuple(key): values for key, values in saved}

    def lengths_of(key: Key, low: int = -(2**31), high: int = 2**31) -> np.ndarray:
        lengths, items = sample.pop(key)
        lengths = check_array(lengths, what, np.int32, low=0)
        check_array(items, what, np.int32, (int(lengths.sum(dtype=np.int64)),), low, high)
        return lengths

    rows = set()
    for key, column in columns.items():
        if column.kind == "number":
            cells = check_array(sample.pop(key), what, np.float32, finite=False)
            require(not np.isinf(cells).any(), what)
        elif column.kind == "vector":
            cells = lengths_of(numbers_key(key))
            require(np.isin(cells, (0, column.length)).all(), what)
        elif column.kind in ("list", "weighted list"):
            cells = lengths_of(key, 0, codes[key] - 1)
        else:
            cells = check_array(sample.pop(key), what, np.int32, low=0, high=codes[key] - 1)
        if column.kind == "weighted list":
            require(np.array_equal(cells, lengths_of(numbers_key(key))), what)
        rows.add(len(cells))
    require(len(rows) == 1 and min(rows) and not any(name for name, _ in sample), what)
