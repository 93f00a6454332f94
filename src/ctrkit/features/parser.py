"""Blocks of raw cells to parsed rows."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import DataError
from ctrkit.features import cells
from ctrkit.features.labels import LabelReader
from ctrkit.features.rows import LABEL, TIME, WEIGHT, Key, Rows, Values, list_array
from ctrkit.features.schema import Column, Schema
from ctrkit.features.vocabulary import FIRST_CODE, MISSING_CODE, Hashing, Vocabulary
from ctrkit.io.source import Block, Source

Coders = dict[str, Vocabulary | Hashing]
_Reader = tuple[str, Callable[[pa.Array], dict[Key, Values]]]
# For each part of a timestamp: its length in seconds, how many there are, and the one at time 0.
CALENDAR = {"hour": (3600, 24, 0), "weekday": (86400, 7, 3)}
_YEAR = 365 * 86400
_LARGEST = float(np.finfo(np.float32).max)


def new_coders(schema: Schema, hash_buckets: int | None) -> Coders:
    return {
        column.name: Hashing(hash_buckets) if hash_buckets else Vocabulary()
        for column in schema.features
        if column.kind in ("category", "id", "list")
    }


class Parser:
    """With `learn`, new values join the vocabularies and the rows' times are kept."""

    def __init__(
        self, schema: Schema, coders: Coders, *, labelled: bool, learn: bool = False
    ) -> None:
        self.labels = LabelReader(schema.label_values)
        self._coders, self._learn = coders, learn
        self._first_time: float | None = None
        self._weight: _Reader | None = None
        self._readers: list[_Reader] = [
            (column.name, partial(self._feature, column)) for column in schema.features
        ]
        for column in schema.columns if labelled else ():
            if column.kind == "label":
                self._readers.append((column.name, lambda raw: {LABEL: self.labels(raw)}))
            elif column.kind == "weight":
                self._weight = column.name, partial(_weights, column)
                self._readers.append(self._weight)
        for column in schema.columns if learn else ():
            if column.name == schema.time:
                self._readers.append((column.name, partial(self._order, column)))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._readers))

    def __call__(self, block: Block) -> Rows:
        return _parse(block, self._readers)

    def read(self, source: Source) -> Iterator[Rows]:
        """The rows that count: those of weight 0 do not even reach a vocabulary."""
        for block in source.blocks(self.columns):
            if self._weight:
                block = block.filter(_parse(block, [self._weight])[WEIGHT] > 0)
            if len(block.batch):
                yield self(block)

    def _feature(self, column: Column, raw: pa.Array) -> dict[Key, Values]:
        if column.kind == "number":
            numbers = cells.as_numbers(raw, column.decimal_comma).clip(-_LARGEST, _LARGEST)
            return {(column.name, ""): numbers.astype(np.float32)}
        if column.kind == "timestamp":
            seconds = cells.as_seconds(raw, column.time_format)
            cells.refuse_any((seconds > 0) & (seconds < _YEAR), raw, "is too small to be a time")
            return {(column.name, part): _calendar_codes(seconds, part) for part in CALENDAR}
        coder = self._coders[column.name]
        if column.kind == "list":
            lengths, items = cells.as_lists(raw, column.separator)
            codes = coder.encode(items, grow=self._learn)
            present = codes != MISSING_CODE
            owners = np.repeat(np.arange(len(raw)), lengths)[present]
            lists = list_array(np.bincount(owners, minlength=len(raw)), codes[present])
            return {(column.name, ""): lists}
        text = cells.as_text(raw)
        text = pc.ascii_lower(text) if column.ignore_case else text
        return {(column.name, ""): coder.encode(text, grow=self._learn)}

    def _order(self, column: Column, raw: pa.Array) -> dict[Key, Values]:
        """Times counted from the first one, which float32 holds finely enough to order rows."""
        seconds = cells.as_seconds(raw, column.time_format)
        if self._first_time is None and not np.isnan(seconds).all():
            self._first_time = float(np.nanmin(seconds))
        # A row without a time counts as old, so it is trained on and never held out.
        since = np.nan_to_num(seconds - (self._first_time or 0), nan=-_LARGEST)
        return {TIME: since.astype(np.float32)}


def _parse(block: Block, readers: list[_Reader]) -> Rows:
    parsed: dict[Key, Values] = {}
    for name, read in readers:
        try:
            parsed |= read(block.batch[name])
        except cells.CellError as error:
            raise DataError(f"{block.place(error.row)}, column {name!r}: {error}") from None
    return Rows(parsed)


def _weights(column: Column, raw: pa.Array) -> dict[Key, Values]:
    weights = cells.as_numbers(raw, column.decimal_comma)
    allowed = (weights >= 0) & (weights <= _LARGEST)
    cells.refuse_any(~allowed, raw, "is no weight; each must be a number, 0 or more")
    return {WEIGHT: weights.astype(np.float32)}


def _calendar_codes(seconds: np.ndarray, part: str) -> np.ndarray:
    length, count, first = CALENDAR[part]
    codes = FIRST_CODE + (np.floor(seconds / length) + first) % count
    return np.nan_to_num(codes, nan=MISSING_CODE).astype(np.int32)
