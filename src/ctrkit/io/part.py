"""What every kind of input has in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass

import pyarrow as pa

from ctrkit.errors import DataError
from ctrkit.io.structs import field_of

MAX_COLUMNS = 10_000
# The longest line or cell. A line has to fit in one of the 32 blocks that Arrow reads ahead.
MAX_BYTES = 2 << 20
BLOCK_CELLS = 1 << 20


class EmptyFileError(DataError):
    """Among other files, such a one is skipped."""


@dataclass(frozen=True)
class Expected:
    """What the caller knows of the columns, which settles whether a text file has a header."""

    names: Sequence[str] = ()
    # The headerless layouts that a trained model accepts, told apart by their length.
    layouts: Sequence[Sequence[str]] = ()

    @property
    def positional(self) -> bool:
        known = self.layouts[0] if self.layouts else self.names
        return bool(known) and all(name.isdecimal() for name in known)


class Part(ABC):
    """One file or frame."""

    name: str
    columns: list[str]
    # The columns that the format itself marks as "label", "weight" or "ignored".
    roles: Mapping[str, str] = {}
    partitions: Collection[str] = ()  # the columns that come from the names of folders
    constants: Mapping[str, pa.Scalar] = {}  # those of them that `batches` does not give
    # The columns that may have fields, each with the columns that stand for it in training.
    nested: Mapping[str, list[str]] = {}
    # Whether a row names only the columns that it fills. `batches` then takes any name.
    omits_empty = False
    _start: int = 0
    _stop: int | None = None

    @property
    def all_columns(self) -> list[str]:
        return [*self.columns, *self.constants]

    @abstractmethod
    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]: ...

    def field(self, cells: pa.Array, path: str) -> pa.Array:
        """Return a field of one of the `nested` columns."""
        return field_of(cells, path)

    def cut_near(self, fraction: float) -> int | None:
        """Return a split point for `between` near this fraction of the part, or None."""
        return None

    def between(self, start: int, stop: int | None) -> "Part":
        piece = copy(self)
        piece._start, piece._stop = start, stop
        return piece

    def place(self, row: int) -> str:
        """Return the location of the data row with this index, for an error message."""
        return f"{self.name}, row {row} (from 0)"


def block_rows(columns: Sequence[str]) -> int:
    return max(256, BLOCK_CELLS // max(16, len(columns)))


def limit_columns(name: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise DataError(f"{name} has {count:,} columns or more; the limit is {MAX_COLUMNS:,}")


def without_pandas_index(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith("__index_level_")]
