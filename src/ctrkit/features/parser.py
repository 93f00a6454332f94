"""Blocks of raw cells to parsed rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ctrkit.features import cells
from ctrkit.features.aliases import Aliases
from ctrkit.features.cells import read_column
from ctrkit.features.kinds.position import held_code
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.numbers import LARGEST
from ctrkit.features.rows import (
    TIME,
    WEIGHT,
    Key,
    Rows,
    Values,
    group_key,
)
from ctrkit.features.schema import Column, Schema
from ctrkit.features.targets import TargetReader
from ctrkit.features.times import as_seconds
from ctrkit.features.vocabulary import FIRST_CODE, Coder, Hashing, Vocabulary
from ctrkit.io.source import Block, Source

Coders = dict[str, Coder]
Select = Callable[[Block, Rows], Rows]
_Reader = tuple[str, Callable[[pa.Array], dict[Key, Values]]]


def new_coders(schema: Schema, hash_buckets: int | None) -> Coders:
    return {
        column.vocabulary: Hashing(hash_buckets)
        if hash_buckets and column.is_feature
        else Vocabulary()
        for column in schema.inputs
        if kind_of(column).has_vocabulary
    }


class Parser:
    """With `learn`, new values join the vocabularies and the rows' times are kept.

    Labelled rows are read at the slots where they were shown, and others at the fixed one.
    """

    def __init__(
        self,
        schema: Schema,
        coders: Coders,
        *,
        labelled: bool,
        learn: bool = False,
        groups: Sequence[str] = (),
    ) -> None:
        self.targets = TargetReader(schema)
        self._target_columns = self.targets.columns if labelled else []
        self.coders, self.groups, self._learn = coders, list(groups), learn
        self._aliases = {n: Aliases.of(c) for n, c in coders.items() if isinstance(c, Vocabulary)}
        read = schema.inputs if labelled else schema.features
        self._readers: list[_Reader] = [(c.name, partial(self._feature, c)) for c in read]
        unread = [c for c in schema.inputs if not (labelled or c.is_feature)]
        self._held = {(c.name, ""): held_code(c, coders) for c in unread}
        self.schema = schema
        if learn and schema.time:
            self._readers.append((schema.time, partial(self._order, schema.column(schema.time))))
        self._readers += [(name, partial(_group, name)) for name in groups]

    @property
    def feature_columns(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._readers))

    @property
    def columns(self) -> list[str]:
        return [*self.feature_columns, *self._target_columns]

    def __call__(self, block: Block) -> Rows:
        parsed: dict[Key, Values] = {}
        for name, read in self._readers:
            parsed |= read_column(block, name, read)
        return Rows(parsed | self.held(len(block.batch)))

    def held(self, rows: int) -> dict[Key, Values]:
        """Returns the codes of a position that is not read."""
        return {key: code.repeat(rows) for key, code in self._held.items()}

    def read(self, source: Source) -> Iterator[Rows]:
        """Yields the labelled rows. Those of weight 0 never reach a vocabulary."""
        return (rows for _, rows in self.read_blocks(source))

    def read_blocks(
        self, source: Source, select: Select | None = None, also: Sequence[str] = ()
    ) -> Iterator[tuple[Block, Rows]]:
        """`select` may change the targets. The blocks hold the columns in `also` too."""
        for block in source.blocks(list(dict.fromkeys([*self.columns, *also]))):
            block = block.without_blank_rows()
            targets = self.targets(block)
            targets = select(block, targets) if select else targets
            if WEIGHT in targets.columns:
                counted = targets[WEIGHT] > 0
                block, targets = block.filter(counted), targets.take(np.flatnonzero(counted))
            if len(targets):
                yield block, Rows(self(block).columns | targets.columns)

    def _feature(self, column: Column, raw: pa.Array) -> dict[Key, Values]:
        def encode(text: pa.Array) -> np.ndarray:
            codes = self.coders[column.vocabulary].encode(text, grow=self._learn)
            aliases = self._aliases.get(column.vocabulary)
            return aliases.apply(text, codes) if aliases else codes

        return kind_of(column).read(column, raw, encode)

    def _order(self, column: Column, raw: pa.Array) -> dict[Key, Values]:
        since = as_seconds(raw, column) - self.schema.first_time
        # A row without a time counts as old, so it is trained on and never held out.
        return {TIME: np.nan_to_num(since, nan=-LARGEST).astype(np.float32)}


def read_times(block: Block, column: Column) -> np.ndarray:
    return read_column(block, column.name, partial(as_seconds, column=column))


def group_hashes(raw: pa.Array) -> np.ndarray:
    """A group never recurs, so it needs no vocabulary. Two that collide only share a fold."""
    return Hashing(2**31 - 1 - FIRST_CODE).encode(cells.as_text(raw), grow=False)


def _group(name: str, raw: pa.Array) -> dict[Key, Values]:
    return {group_key(name): group_hashes(raw)}
