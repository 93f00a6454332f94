"""One JSON object on each line. Values are read as text, so that no id is rounded."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import DataError
from ctrkit.io.frames import as_arrow
from ctrkit.io.lines import Lines
from ctrkit.io.part import Part, block_rows, limit_columns
from ctrkit.io.sql import select
from ctrkit.io.structs import MOST_FIELDS, field_of

_NESTED = {"[": "VARCHAR[]", "{": "MAP(VARCHAR, VARCHAR)"}
_NUMBERS = ("BIGINT", "UBIGINT", "HUGEINT", "DOUBLE", "NULL")
_RECORD = r'\{.*\{[^{}]*"\s*:\s*["tf\[{]'  # an inner object with a value that is no number


def is_json(lines: Lines) -> bool:
    return "".join("".join(lines.head[:50])[:200].split()).startswith(('{"', "{}", '[{"'))


class JsonLinesFile(Part):
    omits_empty = True

    def __init__(self, lines: Lines) -> None:
        self.name, self._lines = lines.name, lines
        names: dict[str, None] = {}
        objects: dict[str, Any] = {}
        for keys, shapes in lines.parsed(self._keys):  # a key may first appear on the last line
            names |= dict.fromkeys(keys)
            limit_columns(self.name, len(names))
            for shape in shapes:
                _merge(objects, shape)
        self.columns = list(names)
        # A column that is null throughout may stand for a record.
        self.nested = {name: _leaves(name, objects.get(name)) for name in names}

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in columns]

        def batch(_: np.ndarray, lines: pa.Array) -> pa.RecordBatch:
            rows = select("json_extract_string(cell, ?)", lines, pointers)
            cells = [_nested(pc.list_element(rows, place)) for place in range(len(columns))]
            return pa.record_batch(cells, list(columns))

        return self._lines.parsed(batch, block_rows(columns))

    def field(self, cells: pa.Array, path: str) -> pa.Array:
        return field_of(_objects(cells), path, _nested)

    def place(self, row: int) -> str:
        return self._lines.place(row)

    def _keys(self, numbers: np.ndarray, lines: pa.Array) -> tuple[list[str], list[Any]]:
        """Returns the keys, and the lines' shapes if any line may hold a record."""
        keys = select("TRY(json_keys(cell))", lines)
        is_object = pc.and_(keys.is_valid(), pc.match_substring_regex(lines, r"^\s*\{"))
        if is_object.false_count:
            raise DataError(
                f"{self.name}, line {numbers[pc.index(is_object, False).as_py()]}: not a whole "
                "JSON object; JSON Lines has exactly one on each line"
            )
        shapes = []
        if pc.match_substring_regex(lines, _RECORD).true_count:
            shapes = select("json_structure(cell)", lines).unique().to_pylist()
        return keys.flatten().unique().to_pylist(), list(map(json.loads, shapes))


def _merge(known: dict[str, Any], shape: dict[str, Any]) -> None:
    """Each key ends with a dict for an object, or else with whether its values are all numbers."""
    for key, kind in shape.items():
        before = known.get(key, True)
        if isinstance(kind, dict):
            known[key] = before if isinstance(before, dict) else {}
            _merge(known[key], kind)
        elif not isinstance(before, dict):
            known[key] = before and kind in _NUMBERS


def _leaves(name: str, shape: Any) -> list[str]:
    is_record = isinstance(shape, dict) and 0 < len(shape) <= MOST_FIELDS
    if not is_record or all(kind is True for kind in shape.values()):
        return [name]
    return [leaf for key, kind in shape.items() for leaf in _leaves(f"{name}.{key}", kind)]


def _objects(cells: pa.Array) -> pa.Array:
    """Some writers put "" or [] for a record that is absent."""
    if cells.type == pa.string():
        return _nested(pc.if_else(pc.is_in(cells, pa.array(["", "[]"])), None, cells))
    return pa.nulls(len(cells)) if pa.types.is_list(cells.type) and not len(cells.values) else cells


def _nested(text: pa.Array) -> pa.Array:
    """Parse a column of JSON arrays as lists, or of objects as maps; leave any other as text."""
    filled = text.drop_null()
    opening = filled[0].as_py()[:1] if len(filled) else ""
    if opening == "[" and pc.match_substring_regex(filled, r"^\[\s*[\[{]").true_count:
        with suppress(ValueError, TypeError, RecursionError, pa.ArrowException):
            return as_arrow([cell and json.loads(cell) for cell in text.to_pylist()])
    if opening in _NESTED and not pc.starts_with(filled, opening).false_count:
        parsed = select(f"""TRY(from_json(cell, '"{_NESTED[opening]}"'))""", text)
        if parsed.null_count == text.null_count:
            return parsed
    return text
