"""Parsed rows: compact, independent of any setting, and cheap to shuffle."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

Values: TypeAlias = Any  # a NumPy array, or an Arrow array of lists
# A column's name and what was derived from it, such as ("seen_at", "hour").
Key = tuple[str, str]
LABEL, WEIGHT = ("", "label"), ("", "weight")
# The time of the event, the row's place in the input, and what decides its fold (see `lots`).
TIME, ORDER, LOT = ("", "time"), ("", "order"), ("", "lot")
NUMBERS = "numbers"
QUANTITY = "number"  # the numeric reading of a column that is also a category


@dataclass(frozen=True)
class Rows:
    """Columns of int32 codes, of float32 numbers, or of lists of codes."""

    columns: dict[Key, Values]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, key: Key) -> Values:
        return self.columns[key]

    def slice(self, start: int, stop: int) -> "Rows":
        return Rows({key: values[start:stop] for key, values in self.columns.items()})

    def take(self, places: np.ndarray) -> "Rows":
        return Rows({key: values.take(places) for key, values in self.columns.items()})

    def reweighted(self, factor: Any) -> "Rows":
        """Returns the rows with each non-click counting `factor` times as much."""
        if np.all(factor == 1):
            return self
        scale = self[LABEL] + (1 - self[LABEL]) * np.float32(factor)
        return Rows(self.columns | {LABEL: self[LABEL] / scale, WEIGHT: self.weights * scale})

    @property
    def labels(self) -> np.ndarray:
        """[rows, targets], with NaN for a missing label."""
        keys = list(takewhile(self.columns.__contains__, map(target_key, count())))
        return np.stack([self[key] for key in keys], 1) if keys else self[LABEL][:, None]

    def for_target(self, target: int) -> "Rows":
        """Returns the rows with that target as the label. A row that lacks it has no weight."""
        if (labels := self.columns.get(target_key(target))) is None:
            return self
        weights = self.weights * ~np.isnan(labels)
        return Rows(self.columns | {LABEL: np.nan_to_num(labels), WEIGHT: weights})

    def labelled_for(self, target: int) -> "Rows":
        """Returns the rows that have that target, with it as the label."""
        rows = self.for_target(target)
        return self if rows is self else rows.take(np.flatnonzero(rows.weights))

    def cells(self) -> np.ndarray:
        """Returns each row's number of cells, counting a list's length and its items."""
        cells = np.full(len(self), len(self.columns))
        for values in self.columns.values():
            if not isinstance(values, np.ndarray):
                cells += np.diff(values.offsets.to_numpy())
        return cells

    @property
    def weights(self) -> np.ndarray:
        return self[WEIGHT] if WEIGHT in self.columns else np.ones(len(self), np.float32)

    def state(self) -> list[Any]:
        return [
            [key, values if isinstance(values, np.ndarray) else list_parts(values)]
            for key, values in self.columns.items()
        ]

    @staticmethod
    def from_state(state: list[Any]) -> "Rows":
        return Rows(
            {
                tuple(key): values if isinstance(values, np.ndarray) else list_array(*values)
                for key, values in state
            }
        )

    @staticmethod
    def concatenate(pieces: Sequence["Rows"]) -> "Rows":
        def join(arrays: list[Values]) -> Values:
            is_scalar = isinstance(arrays[0], np.ndarray)
            return np.concatenate(arrays) if is_scalar else pa.concat_arrays(arrays)

        return Rows({key: join([piece[key] for piece in pieces]) for key in pieces[0].columns})


Windows = Callable[[], Iterable[Rows]]  # each call starts a pass over the rows


def target_key(target: int) -> Key:
    """Returns a target's key in multi-task rows. `LABEL` is then the first, with 0 for missing."""
    return "", f"target {target}"


def group_key(column: str) -> Key:
    """Returns the key of the hashes of a column's values, which tell a row's group."""
    return "", f"group {column}"


def numbers_key(key: Key) -> Key:
    """Returns the key of a column's weights or vectors, which are lists of float32 bits."""
    return key[0], NUMBERS


def recoded(values: Values, codes: np.ndarray) -> Values:
    """Returns a column of codes, or of lists of them, with `codes[c]` for each `c`."""
    if isinstance(values, np.ndarray):
        return codes[values]
    lengths, items = list_parts(values)
    return list_array(lengths, codes[items])


def list_array(lengths: np.ndarray, items: np.ndarray) -> pa.ListArray:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, dtype=np.int32, out=offsets[1:])
    return pa.ListArray.from_arrays(offsets, items)


def list_sums(lengths: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Returns the sum of each list of integers, in 64 bits that wrap around."""
    return np.diff(np.append(0, items.cumsum(dtype=np.int64))[np.append(0, lengths.cumsum())])


def list_parts(lists: pa.ListArray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `list_array`."""
    return np.diff(lists.offsets.to_numpy()), np.array(lists.flatten().to_numpy())
