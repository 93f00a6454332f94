"""The table that every field shares, and what a network may ask of it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ctrkit.embedding import kernels
from ctrkit.features.bags import Bags
from ctrkit.simd import lanes


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a network reads. The table stores and computes nothing else."""

    linear: bool = False
    vectors: bool = False
    pairs: bool = False
    numbers_in_pairs: bool = True


class Embedded(NamedTuple):
    """A batch as a network sees it. What it did not ask for is empty."""

    linear: Tensor  # [B]: the weighted sum of first-order weights
    vectors: Tensor  # [B, F, k]: each field's pooled vector
    pairs: Tensor  # [B, k]: the sum of e_i * e_j over all pairs of active rows

    @property
    def flat(self) -> Tensor:
        """[B, F k]"""
        return self.vectors.flatten(1)


class Lookup(NamedTuple):
    bags: Bags
    embedded: Embedded
    sums: np.ndarray  # [B, k], kept for the pair term's gradient


class Table:
    def __init__(self, weights: np.ndarray, needs: Needs, dim: int, is_number: list[bool]) -> None:
        self.weights, self.needs, self.dim = weights, needs, dim
        self.paired = np.array([needs.numbers_in_pairs or not number for number in is_number])

    @staticmethod
    def initial_weights(rows: int, needs: Needs, dim: int, deviation: float) -> np.ndarray:
        vector_size = dim if needs.vectors or needs.pairs else 0
        weights = np.empty((rows, vector_size + needs.linear), np.float32)
        # Uniform numbers are several times quicker to draw than normal ones.
        torch.from_numpy(weights).uniform_(-deviation * 3**0.5, deviation * 3**0.5)
        weights[:, vector_size:] = 0
        return weights

    def look_up(self, bags: Bags) -> Lookup:
        needs, examples, fields = self.needs, bags.examples, len(self.paired)
        pair_size, vector_size = self.dim * needs.pairs, self.dim * needs.vectors
        linear, vectors, sums, pairs = (
            torch.empty(examples, columns, dtype=torch.float32)
            for columns in (int(needs.linear), fields * vector_size, pair_size, pair_size)
        )
        outputs = (output.numpy() for output in (linear, vectors, sums, pairs))
        kernels.pool(self.weights, tuple(bags), self.paired, lanes(self.dim), *outputs)
        vectors = vectors.view(examples, fields, vector_size)
        return Lookup(bags, Embedded(linear.squeeze(1), vectors, pairs), sums.numpy())
