"""What every kind of input has in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

MAX_COLUMNS = 10_000
BLOCK_CELLS = 1 << 20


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


class Part(Protocol):
    """One file or frame."""

    name: str
    columns: list[str]

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]: ...

    def place(self, row: int) -> str:
        """Where a user finds the data row with this index."""
        ...


def block_rows(columns: Sequence[str]) -> int:
    return max(256, BLOCK_CELLS // max(16, len(columns)))
