"""The slot at which an impression was shown, for position bias.

Training reads it as a category. Scoring never reads it, and holds every row at one slot.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ctrkit.features.kinds.category import CategoryKind
from ctrkit.features.kinds.sample import Sample
from ctrkit.features.rows import Key
from ctrkit.features.schema import Column
from ctrkit.features.vocabulary import Coder
from ctrkit.settings import Settings

if TYPE_CHECKING:
    from ctrkit.export.coding import Codes
    from ctrkit.export.graph import Value


class PositionKind(CategoryKind):
    name = "position"
    may_identify = False
    tensor = None

    def recognise(self, sample: Sample) -> None:
        return None

    def declared_in(self, settings: Settings) -> Sequence[str]:
        return [settings.position] if settings.position else []

    def codes_onnx(self, codes: Codes, columns: list[Column]) -> list[tuple[list[Key], Value]]:
        graph, [column] = codes.graph, columns
        rows = next(name for name, (_, shape) in codes.layout.tensors().items() if len(shape) == 2)
        zeros = graph.cast(graph.zeros(rows, [1]), np.int32)
        return [([(column.name, "")], graph.Add(zeros, held_code(column, codes.coders)))]


def held_code(position: Column, coders: Mapping[str, Coder]) -> np.ndarray:
    return coders[position.name].encode(pa.array([position.held_at]), grow=False)
