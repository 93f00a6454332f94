"""The one form in which any feature reaches the table."""

from typing import NamedTuple

import numpy as np


class Bags(NamedTuple):
    """For each field and example, a bag of table rows with a weight on each.

    Field `f` of example `b` holds the entries from `offsets[f, b]` up to `offsets[f, b + 1]`.
    No table row belongs to two fields, so fields can be updated side by side.
    """

    offsets: np.ndarray  # int32 [fields, examples + 1]
    rows: np.ndarray  # int32 [entries]
    weights: np.ndarray  # float32 [entries]

    @property
    def examples(self) -> int:
        return int(self.offsets.shape[1]) - 1

    def slice(self, start: int, stop: int) -> "Bags":
        return self._replace(offsets=self.offsets[:, start : stop + 1].copy())
