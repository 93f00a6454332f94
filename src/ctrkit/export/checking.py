"""Scoring rows through an export's own inputs, as a program in another language would."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pyarrow as pa

from ctrkit.export.times import reads_format
from ctrkit.features.encoder import Encoder
from ctrkit.features.schema import Column
from ctrkit.features.vocabulary import Vocabulary
from ctrkit.inference.layout import input_of
from ctrkit.inference.session import stacked

_ROWS = 256
_UNSEEN = "never seen"


def made_up_rows(encoder: Encoder) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """Rows of known, unseen and missing values: as a table, and as the export's inputs."""
    rng = np.random.default_rng(0)
    table, inputs, firsts = {}, {}, {field.key[0]: field for field in reversed(encoder.fields)}
    for column in encoder.schema.features:
        cells = list(
            _cells(column, firsts[column.name], encoder.coders.get(column.vocabulary), rng)
        )
        for row in rng.integers(_ROWS, size=_ROWS // 16):
            cells[row] = None
        table[column.name] = pa.array(cells)
        if column.kind in ("number", "vector"):
            missing = np.full(column.length or (), np.nan)
            inputs[input_of(column)] = np.array(
                [missing if c is None else c for c in cells], np.float32
            )
        else:
            inputs[input_of(column)] = np.array([_as_text(cell) for cell in cells], object)
    return pa.table(table), inputs


def run(path: Path, inputs: dict[str, np.ndarray]) -> np.ndarray:
    return stacked(onnxruntime.InferenceSession(path).run(None, inputs))


def _cells(column: Column, field: Any, coder: object, rng: np.random.Generator) -> Iterator[Any]:
    known = [_UNSEEN]
    if isinstance(coder, Vocabulary) and len(values := coder.values()):
        # The first values to be met are the common ones.
        places = (len(values) ** rng.random(_ROWS) - 0.5).astype(int)
        known += [value for value in values.take(places).to_pylist() if _is_plain(value, column)]
    for _ in range(_ROWS):
        items = [known[at] for at in rng.integers(len(known), size=rng.integers(1, 5))]
        if column.kind == "number":
            edges = getattr(field, "edges", None)
            value = (
                field.center + field.spread * rng.normal() if edges is None else rng.choice(edges)
            )
            yield float(np.float32(np.clip(value, -1e38, 1e38)))
        elif column.kind == "vector":
            values = field.means + field.deviations * rng.normal(size=column.length)
            yield values.clip(-1e38, 1e38).astype(np.float32).tolist()
        elif column.kind == "timestamp":
            time, layout = (
                datetime.fromtimestamp(int(rng.integers(10**9, 2 * 10**9)), UTC),
                column.time_format,
            )
            yield time.strftime(layout) if layout and reads_format(layout) else time
        elif column.kind == "weighted list":
            scale = float(np.median(field.scales))
            yield column.separator.join(f"{item}:{scale * rng.random():.3g}" for item in items)
        else:
            yield column.separator.join(items) if column.kind == "list" else items[0]


def _is_plain(value: str, column: Column) -> bool:
    """Whether its text is known, and can be written in a list that is text."""
    return bool(value) and ("list" not in column.kind or not {column.separator, "["} & set(value))


def _as_text(cell: Any) -> str:
    return cell.isoformat() if isinstance(cell, datetime) else cell or ""
