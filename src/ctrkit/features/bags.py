"""The one form in which any feature reaches the table."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Bags(NamedTuple):
    """For each field and example, a bag of table rows with a weight on each.

    Field `f` of example `b` holds the entries from `offsets[f, b]` up to `offsets[f, b + 1]`.
    """

    offsets: np.ndarray  # int32 [fields, examples + 1]
    rows: np.ndarray  # int32 [entries]
    weights: np.ndarray  # float32 [entries]

    @property
    def examples(self) -> int:
        return int(self.offsets.shape[1]) - 1

    def bounds(self, most: int) -> np.ndarray:
        """Of runs of at most `most` examples, all about equal, so that none is a noisy scrap."""
        count = -(-self.examples // most)
        return self.examples * np.arange(count + 1) // max(count, 1)

    def split(self, most: int) -> Iterator[tuple[slice, "Bags"]]:
        for start, stop in pairwise(self.bounds(most).tolist()):
            offsets = np.ascontiguousarray(self.offsets[:, start : stop + 1])
            yield slice(start, stop), Bags(offsets, self.rows, self.weights)
