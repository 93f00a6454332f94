"""Records within a row. The field `os` of a column `device` is the column `device.os`."""

from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.io.types import plain

MOST_FIELDS = 1000  # an object with more keys than this uses them as values
# For each column that may have fields, the columns that stand for it in training.
Nested = dict[str, list[str]]


def nested_in(schema: Iterable[pa.Field]) -> Nested:
    kinds = {field.name: _decoded(field.type) for field in schema}
    return {
        name: _leaves(name, kind)
        for name, kind in kinds.items()
        if pa.types.is_struct(kind) or pa.types.is_map(kind) or pa.types.is_null(kind)
    }


def is_missing(value: Any) -> bool:
    if isinstance(value, float):
        return value != value
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def is_weight(value: Any) -> bool:
    """Whether an object of such values is a weighted list rather than a record."""
    return is_missing(value) or (isinstance(value, Real | Decimal) and not isinstance(value, bool))


def holder_of(name: str, columns: Iterable[str]) -> str | None:
    """Returns the column of which `name` would be a field."""
    holders = (c for c in columns if name.casefold().startswith(f"{c.casefold()}."))
    return max(holders, key=len, default=None)


def field_of(cells: pa.Array, path: str, read: Callable[[pa.Array], pa.Array] = plain) -> pa.Array:
    """Returns a field of structs or of maps. One that they lack is missing."""
    kind = cells.type
    if pa.types.is_map(kind):
        if kind.key_type != pa.string():
            cells = cells.cast(pa.map_(pa.string(), kind.item_type))
        names = pc.unique(cells.keys).to_pylist()
    elif pa.types.is_struct(kind):
        names = kind.names
    elif cells.null_count == len(cells):
        names = []
    else:
        raise ValueError(f"values of type {kind} have no fields")
    if (name := path if path in names else holder_of(f"{path}.", names)) is None:
        return pa.nulls(len(cells))
    if pa.types.is_map(kind):
        found = pc.map_lookup(cells, pa.scalar(name), "first")
    else:
        found = pc.struct_field(cells, [names.index(name)])
    rest = path[len(name) + 1 :]
    return field_of(read(found), rest, read) if rest else read(found)


def value_in(row: Mapping[Any, Any], path: str, absent: Any) -> Any:
    """Does the same for a Python row, or returns `absent` if nothing in it could have the field."""
    if path in row:
        return row[path]
    names = {str(key): key for key in row}
    if (name := holder_of(f"{path}.", names)) is None:
        return absent
    value = row[names[name]]
    if len(path) <= len(name):
        return value
    if isinstance(value, Mapping):
        return value_in(value, path[len(name) + 1 :], None)
    return None if is_missing(value) else absent


def _leaves(name: str, kind: pa.DataType) -> list[str]:
    if not (pa.types.is_struct(kind) and 0 < kind.num_fields <= MOST_FIELDS):
        return [name]
    return [leaf for field in kind for leaf in _leaves(f"{name}.{field.name}", field.type)]


def _decoded(kind: pa.DataType) -> pa.DataType:
    is_encoded = pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind)
    return kind.value_type if is_encoded else kind
