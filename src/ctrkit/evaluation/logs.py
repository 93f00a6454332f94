"""The two ways in which a trained model reads a log."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from ctrkit._runtime import cluster
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import DataError, SettingsError, listing
from ctrkit.evaluation.gate import RepeatCheck
from ctrkit.features.parser import Parser
from ctrkit.features.rows import Rows
from ctrkit.features.schema import Schema
from ctrkit.io.paths import data_paths
from ctrkit.io.source import Block, Source
from ctrkit.settings import checked


class Reading(TypedDict, total=False):
    negative_rate: float  # the share of non-clicks that the log kept
    positive: Any  # the label's value for a click, if it is spelled anew
    encoding: str


@dataclass(frozen=True)
class Labelled:
    data: Any
    negative_rate: float = 1.0
    positive: Any = None
    encoding: str = "utf-8"

    @property
    def name(self) -> str:
        """Without the folders, which a reader of a report has no use for."""
        names = [path.name for path in data_paths(self.data)] or ["a table"]
        return names[0] + f" and {len(names) - 1} more files" * (len(names) > 1)

    def blocks(
        self, ensemble: Ensemble, also: Sequence[str] = (), checks: Sequence[RepeatCheck] = ()
    ) -> Iterator[tuple[Block, Rows]]:
        """The rows are weighted to stand for all impressions. `checks` see them as logged."""
        rate = checked("negative_rate", self.negative_rate, float, {"gt": 0, "le": 1})
        schema = ensemble.encoder.schema.with_positive(self.positive)
        source = _own_share(self.data, schema, self.encoding)
        parser, is_empty = Parser(schema, ensemble.encoder.coders, labelled=True), True
        source.resolve_columns([name for name in also if name not in parser.columns])
        also = [*also, *(name for check in checks for name in check.columns_in(source))]
        for block, rows in parser.read_blocks(source, also=also):
            is_empty = False
            for check in checks:
                check.add(block, rows)
            yield block, rows.reweighted(1 / rate)
        if not cluster.anyone(not is_empty):
            raise DataError("there are no rows to evaluate")


@dataclass(frozen=True)
class Unlabelled:
    data: Any
    keep: Sequence[str]  # columns to copy to the output
    encoding: str

    def blocks(self, ensemble: Ensemble) -> Iterator[tuple[Block, Rows]]:
        source = _own_share(self.data, ensemble.encoder.schema, self.encoding)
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


def _own_share(data: Any, schema: Schema, encoding: str) -> Source:
    return Source(data, schema.expected(), encoding).share(cluster.rank, cluster.size)
