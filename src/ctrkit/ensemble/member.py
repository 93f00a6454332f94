"""What every kind of ensemble member offers. A kind is a subclass that `registry` lists."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ctrkit._runtime.forking import cached_property
from ctrkit.features.bags import Bags
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.base import Training
from ctrkit.features.growth import Rearranged
from ctrkit.features.rows import Rows
from ctrkit.settings import Plan

if TYPE_CHECKING:
    from ctrkit.export.assembly import Assembly
    from ctrkit.training.trainer import Trainer


@dataclass(frozen=True)
class Batch:
    """Rows to score. They are encoded once, for all the members that want their bags."""

    rows: Rows
    encoder: Encoder
    threads: int = 1
    training: Training = field(default_factory=Training)

    @cached_property
    def bags(self) -> Bags:
        return self.encoder.encode(self.rows, self.training, self.threads)


class Candidate(ABC):
    """A member that has been fitted, and may still hold what only training needs."""

    @abstractmethod
    def logits(self, batch: Batch) -> np.ndarray:
        """Float64 [rows, targets], for all impressions even if training was downsampled."""

    @abstractmethod
    def refit(self, trainer: "Trainer") -> "Candidate":
        """A member that has also learned `trainer.held_out`, which is among `trainer.rows`."""

    @abstractmethod
    def finished(self) -> "Member":
        """The member to save, on the CPU."""

    @property
    @abstractmethod
    def weight_count(self) -> int: ...


class Member(Candidate):
    table: Any = None  # its embedding table, if it has one

    @property
    def is_funnel(self) -> bool:
        """Whether it scores each target at most as high as the one before it."""
        return False

    @classmethod
    @abstractmethod
    def fit(cls, trainer: "Trainer") -> Sequence[Candidate]:
        """As many members as `trainer.plan` calls for, which may be none."""

    def refit(self, trainer: "Trainer") -> Candidate:
        return self.fit(trainer)[0]

    def finished(self) -> "Member":
        return self

    @abstractmethod
    def update(self, trainer: "Trainer") -> Candidate:
        """A member that has also learned a new log, `trainer.rows`. It may reuse this one."""

    def rearranged(self, change: Rearranged, plan: Plan) -> "Member":
        """A member for the encoder after values have gained or lost their embeddings."""
        return self

    def last_used(self) -> np.ndarray | None:
        """The step at which each embedding was last trained, if it has any."""
        return None

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Plain values and arrays, under keys that never change."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: dict[str, Any], encoder: Encoder, plan: Plan) -> Self:
        """The inverse of `state`. It must trust nothing, and may raise any exception."""

    @classmethod
    @abstractmethod
    def to_onnx(cls, members: Sequence[Self], shares: Sequence[float], assembly: "Assembly") -> str:
        """Add the members to the graph, and return their logits' weighted sum, [rows, targets]."""
