"""Every kind of column, and the choice among them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ctrkit.features.kinds.base import Kind
from ctrkit.features.kinds.category import CategoryKind, IdKind
from ctrkit.features.kinds.item_list import ListKind
from ctrkit.features.kinds.mixed import IdAndNumberKind, MixedKind, read_twice
from ctrkit.features.kinds.number import NumberKind
from ctrkit.features.kinds.position import PositionKind
from ctrkit.features.kinds.sample import SEPARATORS, Sample
from ctrkit.features.kinds.timestamp import TimestampKind
from ctrkit.features.kinds.vector import VectorKind
from ctrkit.features.kinds.weighted_list import WeightedListKind
from ctrkit.features.numbers import FORMATTED
from ctrkit.features.rows import QUANTITY, Key
from ctrkit.features.schema import DECLARED, Column, Schema

# The first to recognise a column takes it. Categories stay first: exports list their cells first.
KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (
        CategoryKind(),
        TimestampKind(),
        IdKind(),
        NumberKind(),
        MixedKind(),
        IdAndNumberKind(),
        WeightedListKind(),
        VectorKind(),
        ListKind(),
        PositionKind(),
    )
}
_NO_FEATURE = Kind()
_AMOUNT = rf"{FORMATTED}|^[+-]?\d+,\d\d?$"


def kind_of(column: Column) -> Kind:
    return KINDS[column.kind] if column.is_feature else KINDS.get(column.kind, _NO_FEATURE)


def holds_number(schema: Schema, key: Key) -> bool:
    """Whether the key's values are one quantity for each row."""
    return key[1] == QUANTITY or (not key[1] and kind_of(schema.column(key[0])).is_number)


def batches(columns: Sequence[Column]) -> list[tuple[Kind, list[Column]]]:
    """Groups the columns that share a tensor. The others follow in their order, each alone."""
    shared: dict[str, list[Column]] = {kind.tensor: [] for kind in KINDS.values() if kind.tensor}
    single: list[list[Column]] = []
    for column in columns:
        if tensor := kind_of(column).tensor:
            shared[tensor].append(column)
        else:
            single.append([column])
    return [(kind_of(batch[0]), batch) for batch in (*shared.values(), *single) if batch]


def crossable_keys(schema: Schema) -> list[tuple[Column, Key]]:
    """Returns what can be target-encoded, or be a part of a feature cross."""
    columns = [c for c in schema.inputs if kind_of(c).may_be_crossed and not c.candidate]
    return [(column, key) for column in columns for key in kind_of(column).keys(column)]


def infer_column(sample: Sample) -> Column:
    if sample.is_categorical and sample.is_integral:
        return Column(sample.name, IdKind.name, "integers in a categorical type")
    for kind in KINDS.values():
        if column := kind.recognise(sample):
            may_mix = sample.is_text and column.kind in ("number", "id")
            return read_twice(column, sample) if may_mix else column
    if not sample.is_text:
        problem = f"values of type {sample.cells.type} are not supported"
        return Column(sample.name, "ignored", problem)
    for separator in SEPARATORS:
        share = sample.share(re.escape(separator))
        if separator == "," and share:  # some commas are parts of numbers
            share = sample.share(rf",|{_AMOUNT}") - sample.share(_AMOUNT)
        for kind in KINDS.values() if share > 0.01 else ():
            if column := kind.recognise_separated(sample, separator):
                return column
    return read_twice(Column(sample.name, CategoryKind.name, "text"), sample)


def declare_column(sample: Sample, kind: str) -> Column:
    """Returns the column as this kind or role, with what its sample shows of its spelling."""
    column = replace(infer_column(sample), kind=kind, reason=DECLARED, is_declared=True, length=0)
    return kind_of(column).declare(column, sample)
