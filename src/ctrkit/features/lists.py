"""Cells that hold several values, natively or as text: lists, weighted lists and vectors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.features.cells import CellError, as_text, refuse_any
from ctrkit.features.numbers import as_numbers
from ctrkit.features.rows import list_sums
from ctrkit.io.types import as_pairs, by_value
from ctrkit.io.types import is_list as is_list

MAX_LIST_ITEMS = 100_000
BRACKETED = r"(?s)^\s*\[[^\[\]]*\]\s*$"
_MARK = "\x1f"
_COMPACT: dict[str, Any] = {"separators": (",", ":"), "ensure_ascii": False, "default": str}


def holds_pairs(kind: pa.DataType) -> bool:
    """Whether it is a map, or a list of structs of two fields."""
    item = pa.struct([kind.key_field, kind.item_field]) if pa.types.is_map(kind) else None
    item = kind.value_type if item is None and is_list(kind) else item
    return item is not None and pa.types.is_struct(item) and item.num_fields == 2


def as_lists(cells: pa.Array, separator: str) -> tuple[np.ndarray, pa.Array]:
    """Returns each row's number of items, and all the items in order, as text."""
    lengths, items = _flattened(cells, separator)
    if pa.types.is_nested(items.type) and not pa.types.is_dictionary(items.type):
        items = by_value(items, partial(json.dumps, **_COMPACT))
    with _blaming_rows(lengths):
        return lengths, as_text(items)


def as_weighted_lists(cells: pa.Array, separator: str) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """Returns the lengths, the items and each one's weight: what follows its last colon, or 1."""
    if pa.types.is_struct(cells.type):
        cells = _as_maps(cells)
    lengths, items = _flattened(cells, separator)
    with _blaming_rows(lengths):
        if holds_pairs(cells.type) and len(items):
            names, weights = items.flatten()
            if pa.types.is_floating(names.type) and pa.types.is_string(weights.type):
                names, weights = weights, names  # the keys of an object have no order
            return lengths, as_text(names), as_numbers(weights, remedy="")
        text = as_text(items).fill_null("")
        weighed = pc.binary_join_element_wise(text, "1", ":")
        text = pc.if_else(pc.match_substring(text, ":"), text, weighed)
        halves = pc.split_pattern(text, ":", max_splits=1, reverse=True)
        weights = as_numbers(pc.list_element(halves, 1), remedy="")
        return lengths, pc.list_element(halves, 0), weights


def as_vectors(cells: pa.Array, separator: str, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's number of values, which is `length` or 0, and all the values."""
    lengths, items = _flattened(cells, separator)
    with _blaming_rows(lengths):
        values = as_numbers(items, remedy="")
    # A cell without one number, such as "[]" or "NA", is missing.
    is_blank = (list_sums(lengths, ~np.isnan(values)) == 0) & (lengths > 0)
    if is_blank.any():
        values, lengths = values[~is_blank.repeat(lengths)], lengths * ~is_blank
    wrong = (lengths != 0) & (lengths != length)
    refuse_any(wrong, cells, f"is not a vector of {length} numbers, like the others")
    return lengths, values


def _as_maps(structs: pa.StructArray) -> pa.Array:
    """Arrow and Polars make a struct of dicts, with a field for every key and mostly nulls."""
    rows, size = len(structs), structs.type.num_fields
    weights = pa.concat_arrays([pa.array([], pa.string()), *map(as_text, structs.flatten())])
    weights = weights.take(np.arange(rows * size).reshape(size, rows).T.ravel())
    is_given = np.asarray(weights.is_valid())
    names = pa.array(structs.type.names, pa.string()).take(np.flatnonzero(is_given) % max(size, 1))
    offsets = np.append(0, is_given.reshape(rows, size).sum(1).cumsum())
    return pa.MapArray.from_arrays(offsets, names, weights.drop_null())


def _flattened(cells: pa.Array, separator: str) -> tuple[np.ndarray, pa.Array]:
    lists = cells
    if pa.types.is_map(cells.type):
        lists = as_pairs(cells)
    elif not is_list(cells.type):
        lists = _split(as_text(cells), separator)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    refuse_any(lengths > MAX_LIST_ITEMS, cells, f"has more than {MAX_LIST_ITEMS:,} items")
    return lengths, lists.flatten() if lengths.any() else pa.array([], pa.string())


def _split(text: pa.Array, separator: str) -> pa.Array:
    text = pc.ascii_trim_whitespace(text)
    if not pc.starts_with(text, "[").true_count:
        is_space = separator == " "
        return pc.ascii_split_whitespace(text) if is_space else pc.split_pattern(text, separator)
    # As pandas, NumPy and JSON write them: ['a', 'b'], ["a","b"], [1, 2] or [1 2].
    inner = pc.ascii_trim_whitespace(pc.ascii_trim(text, "[]"))
    marked = pc.replace_substring_regex(inner, r"\s*,\s*|\s+", _MARK)
    if (is_quoted := pc.match_substring_regex(inner, "^['\"]")).true_count:
        quoted = pc.replace_substring_regex(inner, r"""['"](\s*,\s*|\s+)['"]""", _MARK)
        marked = pc.if_else(is_quoted, pc.ascii_trim(quoted, "'\""), marked)
    plain = pc.replace_substring(text, separator, _MARK)
    marked = pc.if_else(pc.match_substring_regex(text, BRACKETED), marked, plain)
    return pc.split_pattern(marked, _MARK)


@contextmanager
def _blaming_rows(lengths: np.ndarray) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        row = int(np.searchsorted(lengths.cumsum(), error.row, side="right"))
        raise CellError(row, str(error)) from None
