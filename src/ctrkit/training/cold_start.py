"""Teaching the unknown embedding what a new id is like.

A value that scoring does not know is mostly new, such as today's article. In training it would
only ever be rare, and rare items are clicked far less than new ones.
"""

from dataclasses import dataclass

import numpy as np

from ctrkit.data.cache_builder import Subset
from ctrkit.features.rows import LOT, Key, Rows
from ctrkit.features.vocabulary import FIRST_CODE, UNKNOWN_CODE, with_room

_PERIODS = 32
_HIDDEN_SHARE = 0.5  # the other rows still train the value's embedding


@dataclass(frozen=True)
class ColdStart:
    starts: np.ndarray  # the times at which the periods after the first begin
    ages: dict[Key, np.ndarray]  # for each code, the number of periods from its first to the end

    @classmethod
    def of(cls, log: Subset) -> "ColdStart":
        """The rows must have event times."""
        first = next(log.windows())
        starts = np.quantile(first[LOT], np.arange(1, _PERIODS) / _PERIODS, method="higher")
        starts = starts[starts > first[LOT].min()]  # a coarse time must not empty the first period
        ages = {
            key: np.zeros(FIRST_CODE, np.int8)
            for key, values in first.columns.items()
            if key[0] and not key[1] and isinstance(values, np.ndarray) and values.dtype == np.int32
        }
        for rows in log.windows():
            left = _periods_left(starts, rows)
            for key in ages:
                ages[key] = with_room(ages[key], int(rows[key].max()) + 1)
                np.maximum.at(ages[key], rows[key], left)
        for age in ages.values():
            age[:FIRST_CODE] = _PERIODS
        return cls(starts, {key: age for key, age in ages.items() if (age % _PERIODS).any()})

    def hide_new_values(self, rows: Rows, seed: int) -> Rows:
        """In some rows, make unknown the values that no earlier period has."""
        left = _periods_left(self.starts, rows)
        left[
            (left == _PERIODS) | (np.random.default_rng(seed).random(len(rows)) > _HIDDEN_SHARE)
        ] = 0
        hidden = {
            key: np.where(ages[rows[key]] == left, np.int32(UNKNOWN_CODE), rows[key])
            for key, ages in self.ages.items()
        }
        return Rows(rows.columns | hidden)


def _periods_left(starts: np.ndarray, rows: Rows) -> np.ndarray:
    return np.asarray(_PERIODS - starts.searchsorted(rows[LOT], side="right"), np.int8)
