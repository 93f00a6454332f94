"""A log to score."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit._runtime.cluster import SINGLE, Cluster
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import SettingsError, listing
from ctrkit.features.rows import Rows
from ctrkit.io.source import Block, Source


@dataclass(frozen=True)
class Unlabelled:
    data: Any
    keep: Sequence[str]  # columns to copy to the output
    encoding: str
    cluster: Cluster = SINGLE

    def blocks(self, ensemble: Ensemble) -> Iterator[tuple[Block, Rows]]:
        expected = ensemble.encoder.schema.expected()
        source = self.cluster.share(Source(self.data, expected, self.encoding))
        parser = ensemble.encoder.parser(labelled=False)
        source.resolve_columns(self.keep)
        for block in source.blocks(list(dict.fromkeys([*parser.columns, *self.keep]))):
            yield block, parser(block)

    def with_columns(
        self,
        ensemble: Ensemble,
        names: Sequence[str],
        compute: Callable[[Rows], Sequence[np.ndarray]],
        most_rows: int = 1 << 30,
    ) -> Iterator[pa.RecordBatch]:
        """At least one batch of the kept columns, and then those that are computed."""
        if taken := [name for name in self.keep if name in names]:
            raise SettingsError(f"keep: the output already has a column named {listing(taken)}")
        block = None
        for block, rows in self.blocks(ensemble):
            for start in range(0, len(rows), most_rows):
                kept = {name: block.batch[name].slice(start, most_rows) for name in self.keep}
                computed = compute(rows.slice(start, start + most_rows))
                yield pa.record_batch(kept | dict(zip(names, computed, strict=True)))
        if block is None:
            kept = dict.fromkeys(self.keep, pa.array([], pa.string()))
            yield pa.record_batch(kept | dict.fromkeys(names, np.empty(0)))
