"""What every field is given, and what it offers."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from ctrkit._runtime.jit import kernel
from ctrkit.features.rows import Key, Rows


class Out(NamedTuple):
    """One field's share of the `Bags` being filled."""

    offsets: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    first_entry: int
    first_row: int


class Training(NamedTuple):
    """How training rows are encoded differently. The default is for all other rows."""

    active: bool = False
    seed: int = 0
    unknown_prior: float = 0.0  # a value seen n times passes for unknown with odds of this to n
    fold_seed: int = 0  # the same for all fields, or their folds together would hide little
    leave_one_out: bool = False  # score counted rows as if each were new


class Field(Protocol):
    @property
    def key(self) -> Key:
        """Fields with one key add up to one vector."""
        ...

    @property
    def size(self) -> int:
        """How many table rows the field owns."""
        ...

    def entries(self, rows: Rows) -> int: ...

    def encode(self, rows: Rows, out: Out, training: Training) -> None: ...


@kernel
def even_offsets(out: Any, entries_per_example: int) -> None:
    for example in range(len(out.offsets)):
        out.offsets[example] = out.first_entry + example * entries_per_example
