"""Which rows of a log are learned from, and how that log is known again."""

import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ctrkit.errors import DataError, SettingsError
from ctrkit.features import cells
from ctrkit.features.parser import Coders, Parser, read_column
from ctrkit.features.rows import LABEL, WEIGHT, Rows, list_parts
from ctrkit.features.schema import CODED, Schema
from ctrkit.io.part import Part
from ctrkit.io.source import Block, Source
from ctrkit.settings import Settings, duration


@dataclass
class Tally:
    """What reading a log found."""

    # Of each file: its rows, and a sum over the cells of its clicks. Neither depends on the file's
    # format, on its order, or on which non-clicks were sampled.
    rows: Counter[str] = field(default_factory=Counter)
    sums: Counter[str] = field(default_factory=Counter)
    early: int = 0
    late: int = 0
    until: float | None = None  # the last time whose clicks have all arrived

    def marks(self) -> dict[str, str]:
        """The name of each file that has a click, and of all of them together, by its mark."""
        marks = {f"{self.rows.total()}:{self.sums.total():x}": "this log"} if self.sums else {}
        return marks | {f"{self.rows[name]}:{total:x}": name for name, total in self.sums.items()}


class Intake:
    def __init__(
        self, source: Source, schema: Schema, settings: Settings, since: float | None = None
    ) -> None:
        """Under a label delay, the rows up to the time `since` are left out too."""
        self._source, self._schema, self.tally = source, schema, Tally()
        self._share, self._since = settings.sample_negatives, since
        self._rng = np.random.default_rng([settings.seed, 2])
        self._names: dict[Part, str] = {}
        for part in source.parts:
            self._names[part] = part.name + " (again)" * (part.name in self._names.values())
        if settings.label_delay:
            self.tally.until = self._latest() - duration("label_delay", settings.label_delay)

    def read(self, parser: Parser, coders: Coders) -> Iterator[Rows]:
        for block, rows in parser.read_blocks(self._source, self._select):
            if len(clicks := np.flatnonzero(rows[LABEL] > 0)):
                self.tally.sums[self._names[block.part]] += self._sum(rows, clicks, coders)
            yield rows

    def _select(self, block: Block, targets: Rows) -> Rows:
        """Give a weight of 0 to the rows that are left out."""
        tally, kept = self.tally, np.ones(len(targets), bool)
        tally.rows[self._names[block.part]] += len(targets)
        if tally.until is not None:
            times = self._times(block)
            is_late, is_early = times > tally.until, times <= (self._since or -np.inf)
            tally.late, tally.early = tally.late + is_late.sum(), tally.early + is_early.sum()
            kept = ~(is_late | is_early)
        if self._share < 1:
            has_click = targets[LABEL] > 0
            kept &= has_click | (self._rng.random(len(kept)) < self._share)
            # An aggregated row with a click stays, and so gives up that share of its non-clicks.
            targets = targets.reweighted(np.where(has_click, self._share, 1).astype(np.float32))
        elif tally.until is None:
            return targets
        return Rows(targets.columns | {WEIGHT: targets.weights * kept})

    def _times(self, block: Block) -> np.ndarray:
        column = self._schema.column(self._schema.time)
        return read_column(
            block, column.name, partial(cells.as_seconds, time_format=column.time_format)
        )

    def _latest(self) -> float:
        if not self._schema.time:
            raise SettingsError("label_delay needs the time of each event; name it with --time")
        blocks = self._source.blocks([self._schema.time])
        latest = max((np.fmax.reduce(self._times(b), initial=-np.inf) for b in blocks), default=0)
        if latest == -np.inf:
            raise DataError(f"{self._source.name} has no time in {self._schema.time!r}")
        return float(latest)

    def _sum(self, rows: Rows, clicks: np.ndarray, coders: Coders) -> int:
        vocabularies = {c.name: c.vocabulary for c in self._schema.features if c.kind in CODED}
        total = len(clicks)
        for (name, derived), values in rows.columns.items():
            if name and name != self._schema.named("position"):
                own = values.take(clicks)
                own = own if isinstance(own, np.ndarray) else list_parts(own)[1]
                if name in vocabularies and not derived:
                    own = coders[vocabularies[name]].hashes(own)
                own = np.nan_to_num(own) if own.dtype == np.float32 else own
                total += zlib.crc32(name.encode()) * int(own.view(np.uint32).sum(dtype=np.uint64))
        return total
