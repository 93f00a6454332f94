"""Which rows of a log are learned from, and how that log is known again."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, NamedTuple

import numpy as np

from ctrkit.data.fingerprints import FINGERPRINT, MINUTE_SHIFT, FileSums, Fingerprinter
from ctrkit.errors import DataError, SettingsError
from ctrkit.features.parser import Parser, read_times
from ctrkit.features.rows import LABEL, WEIGHT, Rows
from ctrkit.features.schema import Schema
from ctrkit.io.source import Block, Source
from ctrkit.settings import duration

ROW = ("", "row")  # a row's number among those that were seen
_STRAY_SHARE, _MOST_STRAYS = 0.001, 10_000


class Seen(NamedTuple):
    """The rows of a log that count, with the non-clicks that downsampling dropped."""

    fingerprints: np.ndarray  # a record for one row in `stride`
    stride: int = 1
    runs: Sequence[tuple[str, int]] = ()  # the file and the row count of each run of rows
    is_early: np.ndarray | None = None  # under a label delay: from a time that was learned
    # The `ROW` of each fingerprint, or -1 if downsampling dropped it.
    numbers: np.ndarray = np.empty(0, np.int32)
    is_timed: bool = False

    def without(self, numbers: np.ndarray) -> "Seen":
        """A dropped non-click goes with the row before it, which keeps the click rate as it is."""
        order = by_minute(self.fingerprints, self.is_timed)
        ordered, stays = self.numbers[order], np.empty(len(order), bool)
        nearest = np.maximum.accumulate(np.arange(len(order)) * (ordered >= 0))
        stays[order] = ~np.isin(ordered[nearest], numbers)
        return Seen(self.fingerprints[stays], self.stride)


@dataclass
class ReadCounts:
    """What reading a log found."""

    seen: Callable[[Schema | None], Seen]  # by the columns of this schema, or by all that were read
    files: FileSums = field(default_factory=FileSums)
    early: int = 0
    late: int = 0
    until: float | None = None  # the last time whose clicks have all arrived


class Recorder:
    """Keeps the hashes of rows on disk. Past `most` rows it takes every second, then fourth..."""

    def __init__(self, parser: Parser, file: IO[bytes], most: float) -> None:
        self.rows, self._stride, self._most = 0, 1, most
        self._parser, self._file = parser, file
        self._fingerprinter = Fingerprinter(parser.schema, parser.groups)
        self._blocks: list[tuple[int, int]] = []  # the first row taken, and the stride then
        self._runs: list[tuple[str, int]] = []

    def add(self, block: Block, targets: Rows, numbers: np.ndarray, rows: Rows | None) -> None:
        """`rows` are the block as the parser read it, if it read it all."""
        self._runs += block.total_by_part(np.ones(len(targets), int)).items()
        first, self.rows = self.rows, self.rows + len(targets)
        while self.rows > self._most * self._stride:
            self._stride *= 2
        is_taken = np.arange(first, self.rows) % self._stride == 0
        if len(taken := np.flatnonzero(is_taken)):
            parsed = (rows, self._parser.coders) if rows and self._stride == 1 else None
            cells = self._fingerprinter.cells(block.filter(is_taken), targets.take(taken), parsed)
            np.save(self._file, cells)
            np.save(self._file, numbers[taken])
            self._blocks.append((first + int(taken[0]), self._stride))

    def seen(self, schema: Schema | None) -> Seen:
        schema = schema or self._parser.schema
        fingerprints, numbers = [np.empty((0, 2), np.uint64)], [np.empty(0, np.int32)]
        self._file.seek(0)
        for first, stride in self._blocks:
            taken = slice(-first % self._stride // stride, None, self._stride // stride)
            cells = np.ascontiguousarray(np.load(self._file)[:, taken])
            fingerprints.append(self._fingerprinter.records(cells, schema))
            numbers.append(np.load(self._file)[taken])
        seen = Seen(np.concatenate(fingerprints), self._stride, self._runs)
        return seen._replace(numbers=np.concatenate(numbers), is_timed=bool(schema.time))


def by_minute(records: np.ndarray, is_timed: bool) -> np.ndarray:
    """Return the order of the rows in time, or else in the log."""
    return np.argsort((records[:, FINGERPRINT] >> MINUTE_SHIFT) * is_timed, kind="stable")


def latest_times(source: Source, schema: Schema) -> tuple[np.ndarray, int]:
    """Return the latest few event times, and the number of rows."""
    if not schema.time:
        raise SettingsError("label_delay needs the time of each event; name it with --time")
    latest, count = np.empty(0), 0
    for block in source.blocks([schema.time]):
        times = read_times(block, schema.column(schema.time))
        latest = np.sort(np.append(latest, times[~np.isnan(times)]))[-_MOST_STRAYS - 1 :]
        count += len(times)
    return latest, count


def last_settled_time(shares: Sequence[tuple[np.ndarray, int]], label_delay: str) -> float:
    """Return the last time whose clicks have all arrived, despite a few rows with a wrong clock."""
    latest = np.sort(np.concatenate([times for times, _ in shares]))
    delay, rows = duration("label_delay", label_delay), sum(count for _, count in shares)
    if not len(latest):
        raise DataError("label_delay needs the time of each event, and no row has one")
    strays = min(math.ceil(_STRAY_SHARE * rows), _MOST_STRAYS, len(latest) - 1)
    return float(latest[latest <= latest[-1 - strays] + delay][-1]) - delay


@dataclass
class RowFilter:
    """Reads the rows to learn. With `read_counts.until`, those are the times up to that one."""

    source: Source
    parser: Parser
    read_counts: ReadCounts
    recorder: Recorder
    sample_negatives: float
    rng: np.random.Generator
    # To give each row its `ROW`: this process's rank, and the number of processes.
    numbering: tuple[int, int] | None = None
    since: float | None = None  # the rows up to this time are left out
    learned_until: float | None = None
    is_early: list[np.ndarray] = field(default_factory=list)  # the seen rows up to that time

    def read(self) -> Iterator[Rows]:
        for block, rows in self.parser.read_blocks(self.source, self._select):
            self.read_counts.files.add(block, rows, self.parser, self._logged)
            if (
                self.sample_negatives == 1
            ):  # else `_select` has recorded them, with those it dropped
                self.recorder.add(block, self._logged, self._numbers, rows)
            yield rows

    def _select(self, block: Block, targets: Rows) -> Rows:
        """Give a weight of 0 to the rows that are left out."""
        self.read_counts.files.count(block)
        is_seen = kept = self._in_time(block, targets.weights > 0)
        logged, has_click = targets, targets[LABEL] > 0
        if self.sample_negatives < 1:
            kept = kept & (has_click | (self.rng.random(len(kept)) < self.sample_negatives))
            # An aggregated row with a click stays, and so gives up that share of its non-clicks.
            factors = np.where(has_click, self.sample_negatives, 1).astype(np.float32)
            targets = targets.reweighted(factors)
        if self.sample_negatives < 1 or self.read_counts.until is not None:
            targets = Rows(targets.columns | {WEIGHT: targets.weights * kept})
        rank, ranks = self.numbering or (0, 1)
        numbers = (self.recorder.rows - 1 + is_seen.cumsum()) * ranks + rank
        numbers = np.where(kept, numbers, -1).astype(np.int32)
        if len(seen := np.flatnonzero(is_seen)) and self.sample_negatives < 1:
            self.recorder.add(block.filter(is_seen), logged.take(seen), numbers[seen], None)
        self._numbers = numbers[seen]
        self._logged = logged.take(np.flatnonzero(targets.weights > 0))
        return Rows(targets.columns | {ROW: numbers}) if self.numbering else targets

    def _in_time(self, block: Block, counts: np.ndarray) -> np.ndarray:
        """Narrow the mask `counts` to the rows whose clicks have arrived and that are not old."""
        read_counts, schema = self.read_counts, self.parser.schema
        if read_counts.until is None:
            return counts
        times = read_times(block, schema.column(schema.time))
        if np.isnan(times).any():
            place = block.place(int(np.isnan(times).argmax()))
            raise DataError(f"{place}: under label_delay, every row needs its time")
        is_late, is_early = times > read_counts.until, times <= (self.since or -np.inf)
        read_counts.late += int(is_late.sum())
        read_counts.early += int(is_early.sum())
        counts = counts & ~(is_late | is_early)
        if self.learned_until is not None:
            self.is_early.append(times[counts] <= self.learned_until)
        return np.asarray(counts)
