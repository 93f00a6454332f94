"""The interface of a field: the fitted encoding of a column, or of a derived feature."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from ctrkit._runtime.jit import kernel
from ctrkit.features.profile import Profile
from ctrkit.features.rows import Key, Rows, Windows
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import Coder

if TYPE_CHECKING:
    from ctrkit.export.fields import OnnxEncoder
    from ctrkit.export.graph import Graph, Value

MOST_DEVIATIONS = 6.0  # a standardised value is clipped to this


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


class Fitting(NamedTuple):
    """The rows that fields are fitted to, or grown by."""

    schema: Schema
    coders: Mapping[str, Coder]
    profile: Profile
    counts: dict[Key, np.ndarray]  # of each code, over all the columns that share its vocabulary
    windows: Windows
    min_count: int
    threads: int


class Loading(NamedTuple):
    """What a saved field must agree with, since the kernels index without checking bounds."""

    schema: Schema
    codes: dict[Key, int]  # how many codes each key has
    is_binned: dict[Key, bool]  # for each key that can be crossed
    key: Key
    what: str  # names the field in an error


class Field:
    """Turns parsed rows into a weighted bag of embeddings for each example."""

    TAG: ClassVar[str]  # names the encoding in model files, so it never changes
    has_vector: ClassVar[bool] = True  # or else it has only a first-order weight
    is_history: ClassVar[bool] = False
    key: Key  # fields with one key add up to one vector
    size: int  # the number of its embeddings

    @property
    def bags(self) -> int:
        """The number of bags that it fills for each example."""
        return 1

    @property
    def has_vocabulary(self) -> bool:
        """Whether its embeddings stand for the values in a column's vocabulary."""
        return False

    @property
    def crossed_keys(self) -> list[Key]:
        """The keys whose codes a derived feature has stored, and which so must not change."""
        return []

    @property
    def median(self) -> float:
        """The rough median of the numbers that it was fitted to, or NaN if it reads none."""
        return np.nan

    def entries(self, rows: Rows) -> int:
        """Returns the total size of its bags for these rows."""
        return len(rows)

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        raise NotImplementedError

    @classmethod
    def encode_onnx(cls, onnx: OnnxEncoder, fields: dict[int, Self]) -> None:
        """Adds `encode` to the graph for all fields of this class, given by their places."""
        raise NotImplementedError

    @classmethod
    def grow(cls, fields: list[Self], data: Fitting) -> list[Self]:
        """Returns all the fields of this class, with the rows of an update counted in."""
        return fields

    def limited_to(self, data: Fitting, held_out: list[Rows]) -> Self:
        """Returns it with the same embeddings, as if it had never seen the held-out rows."""
        return self

    def for_scoring(self) -> Self:
        """Returns it without what only training needs."""
        return self

    def state(self) -> dict[str, Any]:
        """Returns what a model file holds of it, besides its tag and its key."""
        raise NotImplementedError

    @classmethod
    def from_state(cls, saved: dict[str, Any], loading: Loading) -> Self:
        """Checks the state and returns the field. Any exception means that the file is damaged."""
        raise NotImplementedError


def by_class(fields: Sequence[Field]) -> dict[type[Field], dict[int, Any]]:
    """Returns the fields of each class by their places, so that they can be handled together."""
    classes: dict[type[Field], dict[int, Field]] = {}
    for place, field in enumerate(fields):
        classes.setdefault(type(field), {})[place] = field
    return classes


def log1p_onnx(graph: Graph, sizes: Value) -> Value:
    return graph.Log(graph.Add(graph.Min(sizes, 1e30), 1.0))


def bounded_onnx(graph: Graph, scores: Value) -> Value:
    return graph.Clip(scores, -MOST_DEVIATIONS, MOST_DEVIATIONS)


@kernel
def even_offsets(out: Any, entries_per_example: int) -> None:
    for example in range(len(out.offsets)):
        out.offsets[example] = out.first_entry + example * entries_per_example
