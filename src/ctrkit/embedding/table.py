"""The table that every field shares, and what a network may ask of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from ctrkit._runtime.simd import lanes
from ctrkit.embedding import field_aware, kernels
from ctrkit.embedding.openmp import guard_forks
from ctrkit.embedding.randomness import generator
from ctrkit.features.bags import Bags


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a network reads. The table stores and computes nothing else."""

    linear: bool = False
    vectors: bool = False
    pairs: bool = False
    numbers_in_pairs: bool = True
    field_aware: bool = False  # in `pairs`, a row shows each field a different vector

    def __post_init__(self) -> None:
        if self.field_aware and (self.vectors or not (self.pairs and self.numbers_in_pairs)):
            raise ValueError("field_aware goes with pairs over every field, and without vectors")


class Embedded(NamedTuple):
    """A batch as a network sees it. What it did not ask for is empty."""

    linear: Tensor  # [B]: the weighted sum of first-order weights
    vectors: Tensor  # [B, F, k]: each field's pooled vector
    pairs: Tensor  # [B, k]: the sum of e_i * e_j over all pairs of active rows

    @property
    def flat(self) -> Tensor:
        """[B, F k]"""
        return self.vectors.flatten(1)

    def gradients(self) -> "Embedded":
        return Embedded(*(torch.zeros_like(p) if p.grad is None else p.grad for p in self))


class Lookup(NamedTuple):
    bags: Bags
    embedded: Embedded
    sums: np.ndarray  # [B, k], kept for the pair term's gradient


class Table:
    weights: np.ndarray

    def __init__(
        self,
        needs: Needs,
        dim: int,
        is_number: tuple[bool, ...],
        vector_of_field: np.ndarray,
        owners: np.ndarray | None = None,
    ) -> None:
        """Field `f` adds to vector `vector_of_field[f]`, or with -1 only to `linear`.

        Vectors are numbered as they first appear there, and `is_number` describes them.
        Any that follow are the items of histories, which are in no pair.
        Fields with different `owners` have no row in common, and are updated side by side.
        """
        guard_forks()  # even loading a model computes, and each has a table
        self.owners = np.arange(len(vector_of_field)) if owners is None else owners
        self.needs, self.dim, self.fields = needs, dim, int(vector_of_field.max()) + 1
        paired = np.zeros(self.fields, bool)
        paired[: len(is_number)] = [needs.numbers_in_pairs or not number for number in is_number]
        self.layout = vector_of_field, paired[vector_of_field] & (vector_of_field >= 0)
        vectors = self.fields if needs.field_aware else int(needs.vectors or needs.pairs)
        self.width = vectors * dim + needs.linear

    def initialise(self, rows: int, deviation: float) -> None:
        self.weights = np.empty((rows, self.width), np.float32)
        # Uniform numbers are several times quicker to draw than normal ones.
        bound = deviation * 3**0.5
        torch.from_numpy(self.weights).uniform_(-bound, bound, generator=generator())
        self.weights[:, self.width - self.needs.linear :] = 0

    def tiles(self, bags: Bags, rows: int) -> Iterator[Embedded]:
        return (self.look_up(tile).embedded for _, tile in bags.tiles(rows))

    def look_up(self, bags: Bags) -> Lookup:
        needs, examples, k = self.needs, bags.examples, lanes(self.dim)
        pair_size, vector_size = self.dim * needs.pairs, self.dim * needs.vectors
        sum_size = 0 if needs.field_aware else pair_size
        linear, vectors, sums, pairs = (
            torch.empty(examples, columns, dtype=torch.float32)
            for columns in (int(needs.linear), self.fields * vector_size, sum_size, pair_size)
        )
        outputs = (output.numpy() for output in (linear, vectors, sums, pairs))
        kernels.pool(self.weights, tuple(bags), self.layout, k, *outputs)
        if needs.field_aware:
            workers = numba.get_num_threads()
            field_aware.pool(self.weights, tuple(bags), self.layout[0], k, pairs.numpy(), workers)
        vectors = vectors.view(examples, self.fields, vector_size)
        return Lookup(bags, Embedded(linear.squeeze(1), vectors, pairs), sums.numpy())
