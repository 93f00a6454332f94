"""64-bit fingerprints by which a row, or a whole file, is known again in any format or order.

From the top, a row's has 24 bits for the minute of the event, 32 for its features, and 8 for its
outcome, of which the last says whether it is a click. Without an event time, the features take 56.
A record adds the hash of the row's group id, which stays apart because a later log may lack it.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ctrkit._runtime.jit import kernel, scramble, unsigned
from ctrkit.features.cells import read_column
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.parser import Coders, Parser, group_hashes, read_times
from ctrkit.features.rows import LABEL, Key, Rows, Values, list_parts, list_sums, recoded
from ctrkit.features.schema import Column, Schema
from ctrkit.features.vocabulary import FIRST_CODE, Hashing
from ctrkit.io.source import Block

OUTCOME_BITS, MINUTE_SHIFT = 8, 40
FINGERPRINT, GROUP = 0, 1  # the columns of an array of records; an unknown group is 0
_BUCKETS = 2**31 - 3  # the most whose codes fit in int32
Parsed = tuple[Rows, Coders]


def as_records(fingerprints: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    records = np.zeros((len(fingerprints), 2), np.uint64)
    records[:, FINGERPRINT] = fingerprints
    if groups is not None and len(groups):
        records[:, GROUP] = groups
    return records


def _identifying_columns(schema: Schema) -> list[Column]:
    """The label is not among them, since a click may arrive after its row was first logged."""
    return [c for c in schema.columns if c.is_feature or c.name == schema.time]


class Fingerprinter:
    """Hashes column by column, because training only knows at the end which columns it keeps."""

    def __init__(self, schema: Schema, groups: Sequence[str] = ()) -> None:
        """`groups` are the log's columns that are group ids, or may yet prove to be."""
        self._groups = list(groups)
        columns = _identifying_columns(schema)
        self.names = [column.name for column in columns]
        self._times = [c for c in columns if kind_of(c).is_time or c.name == schema.time]
        others = Schema(tuple(column for column in columns if column not in self._times))
        hashing = Hashing(_BUCKETS)
        self._parser = Parser(others, {c.vocabulary: hashing for c in columns}, labelled=False)
        self._buckets: dict[str, np.ndarray] = {}  # for each vocabulary, those of its codes

    def cells(self, block: Block, targets: Rows, parsed: Parsed | None = None) -> np.ndarray:
        """Return a column for each row: its cells' hashes, minutes, group hashes and outcome.

        Rows that are `parsed` already, with their vocabularies, spare reading the block again.
        """
        hashes = dict.fromkeys(self.names, np.zeros(len(targets), np.uint32))
        for (name, derived), values in self._hashed(block, parsed).items():
            bits = _cell_bits(values)
            hashes[name] = hashes[name] + (mixed(bits).astype(np.uint32) if derived else bits)
        minutes = []
        for column in self._times:
            seconds = np.nan_to_num(read_times(block, column))
            milliseconds = (seconds * 1e6).round().astype(np.int64) // 1000
            hashes[column.name] = mixed(milliseconds).astype(np.uint32)
            minutes.append((milliseconds // 60_000).astype(np.uint32))
        groups = [read_column(block, n, group_hashes).view(np.uint32) for n in self._groups]
        return np.stack([*hashes.values(), *minutes, *groups, _outcomes(targets)])

    def _hashed(self, block: Block, parsed: Parsed | None) -> dict[Key, Values]:
        if not parsed or any(isinstance(coder, Hashing) for coder in parsed[1].values()):
            self._buckets.clear()
            return self._parser(block).columns
        (rows, coders), columns = parsed, self._parser.schema.columns
        names = {column.name for column in columns}
        hashed = {key: values for key, values in rows.columns.items() if key[0] in names}
        for column in (column for column in columns if kind_of(column).has_vocabulary):
            coder, key = coders[column.vocabulary], (column.name, "")
            known = self._buckets.get(column.vocabulary, np.arange(FIRST_CODE, dtype=np.int32))
            new = (
                FIRST_CODE
                + coder.hashes(np.arange(len(known), len(coder), dtype=np.int32)) % _BUCKETS
            )
            self._buckets[column.vocabulary] = known = np.append(known, new.astype(np.int32))
            hashed[key] = recoded(hashed[key], known)
        return hashed

    def records(self, cells: np.ndarray, schema: Schema) -> np.ndarray:
        """Return the rows' records, from the columns that `schema` still has."""
        kept = {column.name for column in _identifying_columns(schema)}
        total = np.zeros(cells.shape[1], np.uint64)
        for name, hashes in zip(self.names, cells, strict=False):
            if name in kept:
                _add_mixed(hashes, zlib.crc32(name.casefold().encode()), total)
        for column, minutes in zip(self._times, cells[len(self.names) :], strict=False):
            if column.name == schema.time:
                total = minutes.astype(np.uint64) << MINUTE_SHIFT | total >> 64 - MINUTE_SHIFT
        groups = dict(zip(self._groups, cells[-1 - len(self._groups) :], strict=False))
        group = groups.get(schema.groups[0]) if schema.groups else None
        return as_records(total >> OUTCOME_BITS << OUTCOME_BITS | cells[-1], group)


class FileSums:
    """For each file, its row count and a sum over the cells of its clicks."""

    def __init__(self) -> None:
        self.rows, self.sums, self.weighted = Counter[str](), Counter[str](), Counter[str]()

    def count(self, block: Block) -> None:
        self.rows.update(block.total_by_part(np.ones(len(block.batch), int)))

    def add(self, block: Block, rows: Rows, parser: Parser, targets: Rows) -> None:
        """`targets` are those of `rows` as they were logged, before any downsampling."""
        hashes = _click_hashes(rows, parser)
        self.sums.update(block.total_by_part(hashes))
        if parser.schema.named("weight") or parser.schema.named("impressions"):
            self.weighted.update(block.total_by_part(hashes * _outcomes(targets)))

    def merge(self, state: dict[str, Any]) -> None:
        """Add the sums of another process, given as its `vars`."""
        for name, counts in state.items():
            getattr(self, name).update(counts)

    def marks(self, *, weighted: bool = True) -> dict[str, str | None]:
        """Map the fingerprint of each file with a click to its name, and the log's to None."""
        files: dict[str | None, list[int]] = {
            name: [self.rows[name], self.sums[name], self.weighted[name]] for name in self.rows
        }
        files[None] = [self.rows.total(), self.sums.total(), self.weighted.total()]
        return {
            f"{rows}:{total:x}" + f":{counts:x}" * bool(counts and weighted): name
            for name, (rows, total, counts) in files.items()
            if total
        }


def _click_hashes(rows: Rows, parser: Parser) -> np.ndarray:
    """Return a 32-bit hash of each click's features, and 0 for the other rows."""
    vocabularies = {
        c.name: c.vocabulary for c in parser.schema.features if kind_of(c).has_vocabulary
    }
    clicks, position = np.flatnonzero(rows[LABEL] > 0), parser.schema.named("position")
    total, hashes = np.ones(len(clicks), np.uint32), np.zeros(len(rows), np.int64)
    for (name, derived), values in rows.columns.items():
        if name and name != position:
            cells = values.take(clicks)
            lengths, cells = (None, cells) if isinstance(cells, np.ndarray) else list_parts(cells)
            if name in vocabularies and not derived:
                cells = parser.coders[vocabularies[name]].hashes(cells)
            cells = (np.nan_to_num(cells) if cells.dtype == np.float32 else cells).view(np.uint32)
            if lengths is not None:
                cells = list_sums(lengths, cells)
            total += cells.astype(np.uint32) * np.uint32(zlib.crc32(name.encode()) | 1)
    hashes[clicks] = total
    return hashes


def _cell_bits(values: Values) -> np.ndarray:
    if not isinstance(values, np.ndarray):
        lengths, items = list_parts(values)
        return list_sums(lengths, mixed(items).view(np.int64)).astype(np.uint32)
    if values.dtype == np.float32:  # NaN and zero each have several spellings
        values = np.where(np.isnan(values), np.float32(np.inf), values + np.float32(0))
    return np.asarray(values).view(np.uint32)


def _outcomes(targets: Rows) -> np.ndarray:
    """Return seven bits of a hash of the first label and the weight, and one bit for a click."""
    bits = _cell_bits(targets[LABEL]).astype(np.int64) << 32 | _cell_bits(targets.weights)
    return np.asarray(mixed(bits).astype(np.uint32) & 0xFE | (targets[LABEL] > 0))


def mixed(integers: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(integers), np.uint64)
    _add_mixed(integers.astype(np.int64), 1, hashes)
    return hashes


@kernel
def _add_mixed(values: Any, salt: int, total: Any) -> None:
    offset = scramble(salt)
    for at in range(unsigned(len(values))):
        total[at] += scramble(unsigned(values[at]) + offset)
