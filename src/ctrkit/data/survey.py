"""Checks the kinds that the first rows suggested against the whole input.

The parsing pass feeds a survey as it goes, so input that is alike throughout is read only once.
"""

from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit._runtime.cluster import Cluster
from ctrkit.data.fingerprints import mixed
from ctrkit.errors import DataError
from ctrkit.features.cells import CellError, as_clean_text, as_text
from ctrkit.features.kinds.mixed import IdAndNumberKind
from ctrkit.features.kinds.registry import declare_column, infer_column, kind_of
from ctrkit.features.kinds.sample import Sample
from ctrkit.features.numbers import numbers_and_words
from ctrkit.features.parser import Coders, Parser, Select
from ctrkit.features.rows import Rows
from ctrkit.features.schema import Column, Schema
from ctrkit.io.source import Block, Source

SAMPLE_BYTES = 64 << 20
_SAMPLE_ROWS, _SAMPLE_CELLS = 30_000, 4_000_000
_PROBED = 4000  # cells, which tell whether a column is worth judging again
_MOST_WORDS = 100
_FIRST_STRIDE = 8  # one row in so many is kept, until that makes too many
_NOVEL_SHARE = 0.05
_PLAIN = r"^-?(0|[1-9]\d*)(\.\d+)?$"
_TELLING = r"^0\d", r"^-?\d*\.\d*[1-9]"  # leading zeros, and fractions
Samples = Mapping[str, Sample]


class Misjudged(Exception):
    """Later rows contradict the kind of some column."""


class Survey:
    """Keeps an even sample of the rows, and the cells that such a sample could miss."""

    def __init__(self, schema: Schema, samples: Samples) -> None:
        """`samples` are those by which the columns were judged."""
        self._columns = [column for column in schema.features if column.name in samples]
        self._samples, self._rows, self._stride = samples, 0, _FIRST_STRIDE
        self._kept: list[tuple[pa.RecordBatch, np.ndarray]] = []  # with each row's lot
        self._names = [column.name for column in self._columns]
        self._empty = [name for name in self._names if samples[name].is_empty]
        self._firsts, self._words = ({n: list[pa.Array]() for n in self._names} for _ in range(2))
        self._size = 0  # of what is kept, in bytes

    def read(self, source: Source) -> Samples:
        """Reads the whole source, and returns what `revised` does."""
        for block in source.blocks(self._names) if self._names else ():
            self.add(block.batch)
            self.note_words(block.batch)
        return self.revised()

    def add(self, batch: pa.RecordBatch) -> None:
        if not self._names:
            return
        # Rows are drawn by their numbers, so that every format gives the same ones.
        lots = mixed(np.arange(self._rows, self._rows + len(batch)))
        self._rows += len(batch)
        self._keep(batch.select(self._names), lots)
        while self._rows > self._stride * sample_rows(self._names) or self._size > SAMPLE_BYTES:
            kept, self._kept, self._size, self._stride = self._kept, [], 0, 2 * self._stride
            for rows, lots in kept:
                self._keep(rows, lots)
        for name in self._empty:
            if sum(map(len, self._firsts[name])) < _PROBED:
                _note(self._firsts[name], sample_text(batch[name].drop_null()).drop_null(), _PROBED)

    def note_words(self, batch: pa.RecordBatch) -> None:
        """One word is enough to change a column of numbers, or one that may prove to be that."""
        for column in (column for column in self._columns if not column.is_declared):
            kind, cells = kind_of(column), batch[column.name]
            if kind.is_number or kind.is_id or column.name in self._empty:
                with suppress(CellError):  # nested values
                    is_word = numbers_and_words(cells, column.decimal_comma)[1]
                    if is_word.any():
                        words = as_clean_text(as_text(cells).filter(is_word))
                        _note(self._words[column.name], words, _MOST_WORDS)

    def revised(self) -> Samples:
        """Returns a sample of all the rows so far, for each column that it gives another kind."""
        found = {}
        for column in self._columns if self._kept else ():
            name = column.name
            first, noted = self._samples[name], self._firsts[name] + self._words[name]
            pieces = [rows[name] for rows, _ in self._kept]
            if noted or (not column.is_declared and _is_unlike(first, _probe(pieces))):
                odd = first.values.filter(pc.invert(pc.match_substring_regex(first.values, _PLAIN)))
                cells = joined([*map(sample_text, pieces), *noted, odd[:_MOST_WORDS]])
                sample = Sample(name, cells, is_categorical=first.is_categorical)
                before, after = _reading(first, column), _reading(sample, column)
                has_both = before.kind == IdAndNumberKind.name and sample.is_integral
                if before != after and not (has_both and kind_of(after).is_number):
                    found[name] = sample
        return found

    def _keep(self, rows: pa.RecordBatch, lots: np.ndarray) -> None:
        if len(places := np.flatnonzero(lots & np.uint64(self._stride - 1) == 0)):
            # A dictionary is not thinned with its rows, so only their indices count.
            self._kept.append((rows := rows.take(places), lots[places]))
            self._size += sum(getattr(cells, "indices", cells).nbytes for cells in rows.columns)


class SurveyingParser(Parser):
    """Learns from labelled rows, and raises `Misjudged` where they would be read otherwise."""

    def __init__(
        self, schema: Schema, coders: Coders, groups: Sequence[str], samples: Samples
    ) -> None:
        super().__init__(schema, coders, labelled=True, learn=True, groups=groups)
        self._survey = Survey(schema, samples)
        self._batch: pa.RecordBatch | None = None  # the latest

    def read_blocks(
        self, source: Source, select: Select | None = None, also: Sequence[str] = ()
    ) -> Iterator[tuple[Block, Rows]]:
        def surveyed(block: Block, targets: Rows) -> Rows:
            self._batch = block.batch
            self._survey.add(block.batch)
            return select(block, targets) if select else targets

        return super().read_blocks(source, surveyed, also)

    def checked(self, cluster: Cluster, blocks: Iterator[Rows]) -> Iterator[Rows]:
        """Yields the parsed rows. At their end, all processes raise if any one has cause."""
        try:
            yield from blocks
        except DataError:
            if self._batch is not None:
                self._survey.note_words(self._batch)
            if not (revised := self._survey.revised()):
                raise
        else:
            revised = self._survey.revised()
        if cluster.any(bool(revised)):
            raise Misjudged


def sample_rows(names: Sized) -> int:
    return min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(names))


def sample_text(cells: pa.Array) -> pa.Array:
    """Returns clean text, so that a file and a frame of the same data agree."""
    try:
        return as_clean_text(cells)
    except CellError:  # lists and other nested values
        return cells


def joined(arrays: list[pa.Array]) -> pa.Array:
    """Files may differ in a column's type. The first that has a value decides."""
    kind = next((a.type for a in arrays if a.null_count < len(a)), arrays[0].type)
    return pa.concat_arrays([array for array in arrays if array.type == kind])


def _note(noted: list[pa.Array], cells: pa.Array, most: int) -> None:
    if len(cells := cells[: most - sum(map(len, noted))]):
        noted.append(pa.concat_arrays([cells]))  # a copy, which frees the block


def _probe(pieces: list[pa.Array]) -> pa.Array:
    if len({piece.type for piece in pieces}) > 1 or pa.types.is_dictionary(pieces[0].type):
        pieces = list(map(sample_text, pieces))
    cells = joined(pieces)
    return sample_text(cells.take(np.arange(0, len(cells), len(cells) // _PROBED + 1))).drop_null()


def _is_unlike(first: Sample, cells: pa.Array) -> bool:
    """Whether the cells have more new values than chance would bring, or a new spelling."""
    if not (first.is_text and cells.type == pa.string() and len(cells)):
        return False
    new = cells.filter(pc.invert(pc.is_in(cells, first.values)))
    if len(new) / len(cells) > first.unique_share + _NOVEL_SHARE:
        return True
    spellings = (pattern for pattern in _TELLING if first.is_numeric and not first.share(pattern))
    return any(pc.match_substring_regex(new, pattern).true_count for pattern in spellings)


def _reading(sample: Sample, column: Column) -> Column:
    judged = declare_column(sample, column.kind) if column.is_declared else infer_column(sample)
    return replace(judged, reason="")
