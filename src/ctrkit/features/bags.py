"""The one form in which any feature reaches the table."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Bags(NamedTuple):
    """For each field and example, a bag of embeddings with a weight on each.

    Field `f` of example `b` holds the entries from `offsets[f, b]` up to `offsets[f, b + 1]`.
    """

    offsets: np.ndarray  # int32 [fields, examples + 1]
    rows: np.ndarray  # int32 [entries]
    weights: np.ndarray  # float32 [entries]

    @property
    def examples(self) -> int:
        return int(self.offsets.shape[1]) - 1

    def bounds(self, most: int) -> np.ndarray:
        """Returns the bounds of runs of at most `most` examples, all of about equal size."""
        count = -(-self.examples // most)
        return self.examples * np.arange(count + 1) // max(count, 1)

    def copy(self, start: int, stop: int) -> "Bags":
        """Returns a copy that holds only these examples' entries."""
        offsets = self.offsets[:, start : stop + 1]
        firsts, lengths = offsets[:, 0], offsets[:, -1] - offsets[:, 0]
        runs = list(map(slice, firsts.tolist(), (firsts + lengths).tolist()))
        rows, weights = (np.concatenate([array[run] for run in runs]) for array in self[1:])
        shifts = lengths.cumsum(dtype=np.int32) - lengths - firsts
        return Bags(offsets + shifts[:, None], rows, weights)

    def split(self, most: int) -> Iterator[tuple[slice, "Bags"]]:
        return self._runs(self.bounds(most).tolist())

    def tiles(self, size: int) -> Iterator[tuple[slice, "Bags"]]:
        """Yields runs of exactly `size` examples, and then the rest."""
        return self._runs([*range(0, self.examples, size), self.examples])

    def _runs(self, bounds: list[int]) -> Iterator[tuple[slice, "Bags"]]:
        for start, stop in pairwise(bounds):
            offsets = np.ascontiguousarray(self.offsets[:, start : stop + 1])
            yield slice(start, stop), Bags(offsets, self.rows, self.weights)
