"""The processes that work on a job. Here there is one; `distributed` overrides this for several.

Every process runs the same code, and must make these calls in the same order.
"""

from collections.abc import Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")


class Cluster:
    place = 0, 1  # this process's number, and the count of all
    is_leader = True  # the one that writes the outputs
    vote_steps = 1  # between two votes on saving a checkpoint

    def all_gather(self, message: Any) -> list[Any]:
        """Every process's message, which is a tree of plain values and arrays."""
        return [message]

    def any(self, is_true: bool) -> bool:
        return any(self.all_gather(is_true))

    def span(self, count: int) -> tuple[int, int]:
        """The start and the end of this process's share of so many rows."""
        return 0, count

    def share(self, source: Item) -> Item:
        """The part of a `Source` that this process reads."""
        return source

    def pooled(self, blocks: Iterator[Item], folder: str | None, parser: Any) -> Iterator[Item]:
        """All processes' rows in input order. With a `parser`, their vocabularies are merged."""
        return blocks

    def in_order(self, batches: Iterator[Item]) -> Iterator[Item]:
        """All processes' Arrow batches in input order."""
        return batches

    def counterpart(self, kind: Item) -> Item:
        """What stands in for a class of cache, network or learner that processes must share."""
        return kind


SINGLE = Cluster()
