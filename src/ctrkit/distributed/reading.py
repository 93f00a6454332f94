"""Each process parses its share of the input, and all end up with the same rows and codes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ctrkit._runtime import cluster
from ctrkit._runtime.files import scratch_file
from ctrkit.features.parser import Coders
from ctrkit.features.rows import Rows, recoded
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import Vocabulary


def pooled(
    blocks: Iterator[Rows], folder: str | None, agree: Callable[[], Callable[[Rows], Rows]] | None
) -> Iterator[Rows]:
    """Everyone's blocks, in the input's order. Once all are read, `agree` says their codes."""
    if cluster.size == 1:
        yield from blocks
        return
    with scratch_file(folder) as file:
        spool = cluster.Spool(file)
        for rows in blocks:
            spool.add(rows.state())
        recode = agree() if agree else None

        def change(state: Any) -> Any:
            return recode(Rows.from_state(state)).state() if recode else state

        yield from map(Rows.from_state, spool.in_turn(change))


def merge_vocabularies(schema: Schema, coders: Coders) -> Callable[[Rows], Rows]:
    """Replace each with everyone's, in the order in which one process would have met the values."""
    codes = {}
    for name, own in coders.items():
        if not isinstance(own, Vocabulary):
            continue
        coders[name] = merged = Vocabulary()
        for sender in range(cluster.size):
            found = merged.absorb(cluster.broadcast(own.state(), sender))
            if sender == cluster.rank:
                codes[name] = found
    by_key = {(c.name, ""): codes[c.vocabulary] for c in schema.inputs if c.vocabulary in codes}
    return partial(_recode, by_key)


def _recode(codes: dict[Any, np.ndarray], rows: Rows) -> Rows:
    return Rows(rows.columns | {key: recoded(rows[key], own) for key, own in codes.items()})
