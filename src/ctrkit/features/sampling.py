"""Weighted random samples of rows."""

import numpy as np

from ctrkit.errors import DataError
from ctrkit.features.rows import Rows


class Reservoir:
    """Draws up to `size` rows from a stream without replacement, and keeps them in random order."""

    def __init__(self, size: int = 10_000) -> None:
        self._size, self._rng = size, np.random.default_rng(0)
        self._pieces, self._priorities = list[Rows](), np.empty(0)

    def add(self, rows: Rows, chances: np.ndarray | float = 1.0) -> None:
        priorities = self._rng.exponential(size=len(rows)) / chances
        drawn = np.argsort(priorities)[: self._size]
        priorities = np.concatenate([self._priorities, priorities[drawn]])
        kept = np.argsort(priorities, kind="stable")[: self._size]
        self._pieces = [Rows.concatenate([*self._pieces, rows.take(drawn)]).take(kept)]
        self._priorities = priorities[kept]

    @property
    def rows(self) -> Rows:
        if not self._pieces:
            raise DataError("there are no rows to explain")
        return self._pieces[0]
