"""The graph's third part: each field's embeddings and weights, many fields at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ctrkit.export.coding import Codes
from ctrkit.export.graph import Graph, Value
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.base import by_class
from ctrkit.inference.layout import Layout


class Fixed(NamedTuple):
    """Fields whose embeddings never change, only the weights on them."""

    weights: Value  # [examples, entries]
    rows: np.ndarray  # of each entry; -1 for padding
    fields: np.ndarray  # of each entry


@dataclass
class Entries:
    """What `Bags` holds. Fields are named by their place in the encoder."""

    # The rows [examples, fields] of the fields that have one each, and those fields.
    single: tuple[Value, list[int]] | None = None
    # The rows and the weights, both [examples, longest], and the field.
    lists: list[tuple[Value, Value, int]] = field(default_factory=list)
    # The rows and the weights, both [examples, length], and their bags.
    histories: list[tuple[Value, Value, slice]] = field(default_factory=list)
    numbers: list[Fixed] = field(default_factory=list)
    vectors: list[Fixed] = field(default_factory=list)


def encode(graph: Graph, encoder: Encoder, layout: Layout) -> Entries:
    return OnnxEncoder(graph, encoder, layout).encode()


class OnnxEncoder:
    """What a field's `encode_onnx` is given: the codes, and the entries to add to."""

    def __init__(self, graph: Graph, encoder: Encoder, layout: Layout) -> None:
        self.graph, self.encoder, self.entries = graph, encoder, Entries()
        self.codes = Codes(graph, encoder, layout)
        self._single_codes, self._single_places = list[Value](), list[int]()

    def encode(self) -> Entries:
        for cls, fields in by_class(self.encoder.fields).items():
            cls.encode_onnx(self, fields)
        if places := self._single_places:
            self.entries.single = self.rows(self.graph.join(self._single_codes), places), places
        self.entries.lists.sort(key=lambda entry: entry[2])
        return self.entries

    def add_single(self, codes: Value, places: list[int]) -> None:
        """Adds fields that have one code for each example, given as [examples, fields]."""
        self._single_codes.append(codes)
        self._single_places += places

    def add_dense(self, weights: Value, places: Any, offsets: Any) -> None:
        """Adds `fixed` entries that are few enough to be pooled together with all the others."""
        self.entries.numbers.append(self.fixed(weights, places, offsets))

    def fixed(self, weights: Value, places: Any, offsets: Any) -> Fixed:
        """`offsets` count from each field's first embedding, or are -1."""
        places, offsets = (array.ravel() for array in np.broadcast_arrays(places, offsets))
        rows = np.where(offsets < 0, -1, self.encoder.first_rows[places] + offsets)
        return Fixed(weights, rows, places)

    def by_code(self, codes: Value, arrays: Sequence[np.ndarray]) -> Value:
        """Each column of `codes` indexes its own array."""
        starts = np.cumsum([0, *map(len, arrays[:-1])], dtype=np.int32)
        return self.graph.Gather(np.concatenate(arrays), self.graph.Add(codes, starts))

    def rows(self, codes: Value, places: list[int]) -> Value:
        """Returns the embedding table's row for each code. Each column is of one field."""
        firsts, fields = self.encoder.first_rows.astype(np.int32), self.encoder.categories
        return self.by_code(codes, [firsts[at] + fields[at].row_of_code for at in places])
