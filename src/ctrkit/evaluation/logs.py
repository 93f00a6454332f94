"""A labelled log to judge a model on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from ctrkit._runtime.cluster import SINGLE, Cluster
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import DataError
from ctrkit.evaluation.gate import RepeatCheck
from ctrkit.features.parser import Parser
from ctrkit.features.rows import Rows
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
    cluster: Cluster = SINGLE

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
        source = self.cluster.share(Source(self.data, schema.expected(), self.encoding))
        parser, is_empty = Parser(schema, ensemble.encoder.coders, labelled=True), True
        source.resolve_columns([name for name in also if name not in parser.columns])
        also = [*also, *(name for check in checks for name in check.columns_in(source))]
        for block, rows in parser.read_blocks(source, also=also):
            is_empty = False
            for check in checks:
                check.add(block, rows)
            yield block, rows.reweighted(1 / rate)
        if not self.cluster.any(not is_empty):
            raise DataError("there are no rows to evaluate")
