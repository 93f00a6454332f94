"""Arrow has many layouts for one sort of value, and its kernels take only the plain ones."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

_types = pa.types


def is_list(kind: pa.DataType) -> bool:
    return bool(_types.is_nested(kind) and hasattr(kind, "value_type"))


def is_binary(kind: pa.DataType) -> bool:
    return bool(kind in (pa.binary(), pa.large_binary()) or _types.is_fixed_size_binary(kind))


def plain(cells: pa.Array) -> pa.Array:
    """Returns the same values without views, runs, unions, extensions or half floats."""
    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType):
        return _unwrapped(cells)
    if _types.is_string_view(kind):
        return cells.cast(pa.large_string())
    if _types.is_binary_view(kind):
        return cells.cast(pa.large_binary())
    if _types.is_float16(kind):
        return cells.cast(pa.float32())
    if _types.is_dictionary(kind):
        # That integers are in a dictionary declares them to be categories.
        is_kept = kind.value_type == pa.string() or _types.is_integer(kind.value_type)
        return cells if is_kept else plain(cells.dictionary).take(cells.indices)
    if _types.is_run_end_encoded(kind):
        runs = pa.RunEndEncodedArray.from_arrays(cells.run_ends, pa.arange(0, len(cells.values)))
        return plain(cells.values).take(pc.run_end_decode(runs.slice(cells.offset, len(cells))))
    if kind == pa.month_day_nano_interval():  # SQL counts a month as 30 days
        spans = cells.to_pylist()
        micros = [s and (30 * s[0] + s[1]) * 86_400_000_000 + s[2] // 1000 for s in spans]
        return pa.array(micros, pa.duration("us"))
    if _types.is_timestamp(kind) and kind.tz:
        pa.array([0], kind).cast(pa.string())  # raises for an unknown zone
    if _types.is_union(kind):
        return by_value(cells, lambda v: binary_text(v) if isinstance(v, bytes) else str(v))
    return _with_plain_parts(cells) if _types.is_nested(kind) else cells


def by_value(cells: pa.Array, write: Callable[[Any], str]) -> pa.Array:
    """Returns text that Python writes for each value."""
    return pa.array([v if v is None else write(v) for v in cells.to_pylist()], pa.string())


def binary_text(value: bytes) -> str:
    """Bytes that are not text are an id: a UUID if there are 16, and otherwise hexadecimal."""
    try:
        if (text := value.decode()).strip("\t\n\r").isprintable():
            return text
    except UnicodeDecodeError:
        pass
    return _uuid_text(value) if len(value) == 16 else f"0x{value.hex()}"


def _uuid_text(value: bytes | UUID) -> str:
    digits = value.hex if isinstance(value, UUID) else value.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _unwrapped(cells: pa.ExtensionArray) -> pa.Array:
    name, stored = cells.type.extension_name, plain(cells.storage)
    if name == "arrow.uuid":
        return by_value(stored, _uuid_text)
    if name == "arrow.bool8":
        return stored.cast(pa.bool_())
    if name == "pandas.period":  # stored as a count of its own unit
        periods = cells.type.to_pandas_dtype().__from_arrow__(cells)
        return pa.array(periods.to_timestamp(), from_pandas=True)
    if name == "pandas.interval":
        closed = json.loads(cells.type.__arrow_ext_serialize__())["closed"]
        return by_value(stored, partial(_interval_text, closed))
    return stored


def _interval_text(closed: str, ends: dict[str, Any]) -> str:
    """As pandas writes it to a CSV file."""
    opening, closing = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
    return f"{opening}{ends['left']}, {ends['right']}{closing}"


def _with_plain_parts(cells: pa.Array) -> pa.Array:
    kind = cells.type
    if _types.is_struct(kind):
        fields = list(map(plain, cells.flatten()))
        if [field.type for field in fields] == [field.type for field in kind]:
            return cells
        return pa.StructArray.from_arrays(fields, kind.names, mask=cells.is_null())
    is_view = _types.is_list_view(kind) or _types.is_large_list_view(kind)
    if not is_view and plain(cells.values[:0]).type == cells.values.type:
        return cells
    lists = as_pairs(cells) if _types.is_map(kind) else cells
    ends = pc.cumulative_sum(pc.list_value_length(lists).fill_null(0).cast(pa.int32()))
    offsets, items = pa.concat_arrays([pa.array([0], pa.int32()), ends]), plain(lists.flatten())
    if _types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, *items.flatten(), mask=cells.is_null())
    return pa.ListArray.from_arrays(offsets, items, mask=cells.is_null())


def as_pairs(maps: pa.Array) -> pa.Array:
    return maps.cast(pa.list_(pa.struct([maps.type.key_field, maps.type.item_field])))
