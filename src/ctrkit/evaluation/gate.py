"""What a log must be before two models are compared on it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ctrkit.data.fingerprints import FileSums, Fingerprinter
from ctrkit.data.row_filter import Seen
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import DataError
from ctrkit.evaluation.metrics import Predictions
from ctrkit.features.parser import Parser
from ctrkit.features.rows import LABEL, Rows
from ctrkit.io.source import Block, Source, spellings_in


class RepeatCheck:
    """Looks through a log for the rows that one model has learned, which would flatter it."""

    def __init__(self, ensemble: Ensemble, role: str) -> None:
        self._learned, self._schema, self._role = ensemble.learned, ensemble.encoder.schema, role
        self._parser = Parser(self._schema, ensemble.encoder.coders, labelled=False)
        self._files, self._runs = FileSums(), list[tuple[str, int]]()
        self._fingerprints = [np.empty((0, 2), np.uint64)]

    def columns_in(self, source: Source) -> list[str]:
        """Return the columns to read. Without the event time, only whole files can match."""
        time = self._schema.time
        if time and not spellings_in([time], source.columns)[time]:
            self._schema = replace(self._schema, time=None)
        groups = list(filter(source.has, self._schema.groups[:1]))
        self._fingerprinter = Fingerprinter(self._schema, groups)
        return [*self._fingerprinter.names, *groups]

    def add(self, block: Block, targets: Rows) -> None:
        cells = self._fingerprinter.cells(block, targets)
        self._fingerprints.append(self._fingerprinter.records(cells, self._schema))
        self._runs += block.total_by_part(np.ones(len(targets), int)).items()
        self._files.count(block)
        if (is_click := targets[LABEL] > 0).any():
            block, targets = block.filter(is_click), targets.take(np.flatnonzero(is_click))
            rows = Rows(self._parser(block).columns | {LABEL: targets[LABEL]})
            self._files.add(block, rows, self._parser, targets)

    def refuse_repeats(self, log: str, cluster: Any) -> None:
        fingerprints = np.concatenate(cluster.all_gather(np.concatenate(self._fingerprints)))
        runs, files = [run for runs in cluster.all_gather(self._runs) for run in runs], FileSums()
        for state in cluster.all_gather(vars(self._files)):
            files.merge(state)
        found, hidden = self._learned.repeats(Seen(fingerprints, runs=runs), files, self._schema)
        if count := int(found.sum()) + hidden:
            raise DataError(
                f"against: the {self._role} has already learned {'about ' * bool(hidden)}{count:,} "
                f"of the {len(found):,} rows of {log}, which would flatter it; "
                "compare on rows that neither model has learned"
            )


def require_both_classes(scored: Predictions, targets: Sequence[str], log: str) -> None:
    """Without clicks, whichever model predicts fewer would win."""
    for name, (labels, _, _) in zip(targets, scored.by_target(), strict=True):
        if len(labels) and not (labels.max() > 0 and labels.min() < 1):
            which = "every" if labels.any() else "no"
            raise DataError(
                f"against: {which} row of {log} is positive for {name!r}, "
                "and comparing two models needs both classes"
            )
