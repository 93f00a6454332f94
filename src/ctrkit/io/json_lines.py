"""One JSON object on each line. Values are read as text, so that no id is rounded."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import DataError
from ctrkit.io.lines import Lines
from ctrkit.io.part import Part, block_rows, limit_columns
from ctrkit.io.sql import select

_NESTED = {"[": "VARCHAR[]", "{": "MAP(VARCHAR, VARCHAR)"}


def is_json(lines: Lines) -> bool:
    return "".join("".join(lines.head[:50])[:200].split()).startswith(('{"', "{}", '[{"'))


class JsonLinesFile(Part):
    omits_empty = True

    def __init__(self, lines: Lines) -> None:
        self.name, self._lines = lines.name, lines
        names: dict[str, None] = {}
        for keys in lines.parsed(self._keys):  # a key may first appear on the last line
            names |= dict.fromkeys(keys)
            limit_columns(self.name, len(names))
        self.columns = list(names)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in columns]

        def batch(_: np.ndarray, lines: pa.Array) -> pa.RecordBatch:
            rows = select("json_extract_string(cell, ?)", lines, pointers)
            cells = [_nested(pc.list_element(rows, place)) for place in range(len(columns))]
            return pa.record_batch(cells, list(columns))

        return self._lines.parsed(batch, block_rows(columns))

    def place(self, row: int) -> str:
        return self._lines.place(row)

    def _keys(self, numbers: np.ndarray, lines: pa.Array) -> list[str]:
        keys = select("TRY(json_keys(cell))", lines)
        is_object = pc.and_(keys.is_valid(), pc.match_substring_regex(lines, r"^\s*\{"))
        if is_object.false_count:
            raise DataError(
                f"{self.name}, line {numbers[pc.index(is_object, False).as_py()]}: not a whole "
                "JSON object; JSON Lines has exactly one on each line"
            )
        return list(keys.flatten().unique().to_pylist())


def _nested(text: pa.Array) -> pa.Array:
    """Parse a column of JSON arrays as lists, or of objects as maps; leave any other as text."""
    filled = text.drop_null()
    opening = filled[0].as_py()[:1] if len(filled) else ""
    if opening in _NESTED and not pc.starts_with(filled, opening).false_count:
        parsed = select(f"""TRY(from_json(cell, '"{_NESTED[opening]}"'))""", text)
        if parsed.null_count == text.null_count:
            return parsed
    return text
