"""Scores rows through an export's inputs, as a program in another language would."""

from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa

from ctrkit.features.encoder import Encoder
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.vocabulary import Coder, Vocabulary
from ctrkit.inference.layout import input_of
from ctrkit.inference.session import stacked

_ROWS = 256
_UNSEEN = "never-seen"


def made_up_rows(encoder: Encoder) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """Returns rows of known, unseen and missing values: as a table, and as the export's inputs."""
    rng = np.random.default_rng(0)
    table, inputs = {}, dict[str, np.ndarray]()
    firsts = {field.key[0]: field for field in reversed(encoder.fields)}
    for column in encoder.schema.features:
        kind, known = kind_of(column), _some_values(encoder.coders.get(column.vocabulary), rng)
        cells = [kind.made_up(column, firsts[column.name], known, rng) for _ in range(_ROWS)]
        for row in rng.integers(_ROWS, size=_ROWS // 16):
            cells[row] = None
        table[column.name] = pa.array(cells)
        given = [kind.as_input(column, cell) for cell in cells]
        inputs[input_of(column)] = np.array(given, kind.input_type)
    return pa.table(table), inputs


def run(path: Path, inputs: dict[str, np.ndarray]) -> np.ndarray:
    return stacked(onnxruntime.InferenceSession(path).run(None, inputs))


def _some_values(coder: Coder | None, rng: np.random.Generator) -> list[str]:
    if not (isinstance(coder, Vocabulary) and len(values := coder.values())):
        return [_UNSEEN]
    # The first values to be met are the common ones. A hidden one has no text.
    places = (len(values) ** rng.random(_ROWS) - 0.5).astype(int)
    return [_UNSEEN, *filter(None, values.take(places).to_pylist())]
