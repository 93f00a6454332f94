"""Sharding the input for distributed training: each rank reads one contiguous byte range."""

from collections.abc import Sequence

from ctrkit.io.part import Part


def share_of(parts: Sequence[Part], sizes: Sequence[int], rank: int, ranks: int) -> list[Part]:
    """Return one rank's shard. Joined in rank order, the shards are the input in its order."""
    total, start, pieces = sum(sizes), 0, []
    for part, size in zip(parts, sizes, strict=True):
        fractions = [(total * other / ranks - start) / max(size, 1) for other in range(ranks + 1)]
        first, last = (_cut(part, fractions[other:]) for other in (rank, rank + 1))
        if first != last:
            pieces.append(part if (first, last) == (0, None) else part.between(first or 0, last))
        start += size
    return pieces


def _cut(part: Part, fractions: Sequence[float]) -> int | None:
    """Return the first usable split point of these; 0 is the part's start, and None its end."""
    for fraction in fractions:
        if fraction <= 0:
            return 0
        if fraction < 1 and (place := part.cut_near(fraction)):
            return place
    return None
