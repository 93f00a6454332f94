"""The formats of other tools, in which a line lists its label and its active features."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import DataError
from ctrkit.io import tokens
from ctrkit.io.lines import Lines
from ctrkit.io.part import Expected, Part, block_rows, limit_columns
from ctrkit.io.text import line_naming
from ctrkit.io.tokens import LIBFFM, LIBSVM, SLOTS, VOWPAL_WABBIT, BadToken, Tokens, strings

_PAIR = pa.struct({"item": pa.string(), "weight": pa.float32()})
_UNNAMED = "features"
_INITIAL = "initial prediction"  # no namespace has a space in its name
_HEADS = {
    "label": tokens.LABEL,
    "weight": tokens.WEIGHT,
    _INITIAL: tokens.INITIAL,
    "tag": tokens.TAG,
}
_UNSTATED = {"weight": "1", _INITIAL: "0"}
_ROLES = {"label": "label", "weight": "weight", "tag": "ignored"}
_LAYOUTS = {
    LIBSVM: "libsvm's LABEL INDEX:VALUE ...",
    LIBFFM: "libffm's LABEL FIELD:INDEX:VALUE ...",
    VOWPAL_WABBIT: "Vowpal Wabbit's LABEL [WEIGHT [INITIAL]] ['TAG] |NAMESPACE FEATURE[:VALUE] ...",
    SLOTS: "PaddleRec's SLOT:VALUE ...",
}
_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_FLOAT = rf"(?i)^({_NUMBER}|[+-]?(nan|inf|infinity))$"
_EXAMPLE = r"^\s*([^\s#]|#[^\s|]+\|)"  # a tag may start with #
_FEATURELESS = rf"({_NUMBER}(\s+|$)){{0,3}}('[^\s|]*|(qid|click|label):\S+)?"
_SHOWN_CHARACTERS = 2000  # of a line, to tell its format by


def sparse_dialect(lines: Lines, expected: Expected) -> int | None:
    """Return the sparse format of the first line that holds a feature, or None for a table."""
    if expected.positional:
        return None
    head = (line.strip()[:_SHOWN_CHARACTERS] for line in lines.head)
    filled = (line for line in head if line[:1] != "#" and not re.fullmatch(_FEATURELESS, line))
    line = next(filled, "")
    if re.match(rf"({_NUMBER}[ \t]+)?\d+:\d+:{_NUMBER}(\s+\d+:\d+:| +#|$)", line):
        return LIBFFM
    label = rf"({_NUMBER}[ \t]+)" + "?" * (_UNNAMED in expected.names)
    if re.match(rf"{label}(qid:\S+\s+)?\d+:{_NUMBER}(\s|$)", line):
        return LIBSVM
    has_header = line_naming(expected.names, lines.head) is not None
    if re.match(rf"(([^\t|]*\t(?=\S+ ))?({_NUMBER}\s+)+\S*\s*|'\S*\s*)?\|", line):
        # A line of empty namespaces looks like the header of a table that is separated by bars.
        is_spaced = re.search(r"\S \|[^\s|]", line)
        if not has_header or is_spaced or _fills_namespace("".join(lines.head), expected):
            return VOWPAL_WABBIT
    if has_header:
        return None
    if re.match(r"[^\s|]+\|", line) and _fills_namespace(line, expected):  # a tag and no label
        return VOWPAL_WABBIT
    slot = re.match(r"([\w.-]+):[^\s,;]+( +[\w.-]+:|$)", line)
    return SLOTS if slot and (slot[2] or slot[1] in expected.names) else None


def _fills_namespace(text: str, expected: Expected) -> bool:
    """Whether a feature follows a namespace that is one of the expected columns."""
    names = re.findall(r"\|([^\s|:]*)(?::[^\s|]+)?[ \t]+[^\s|]", text)
    return not {name or _UNNAMED for name in names}.isdisjoint(expected.names)


class SparseFile(Part):
    """Each field, namespace or slot is a column of lists, with weights except in slots."""

    omits_empty = True

    def __init__(self, lines: Lines, dialect: int) -> None:
        self.name, self._lines, self._dialect = lines.name, lines, dialect
        if dialect == VOWPAL_WABBIT:
            lines.row_pattern = _EXAMPLE
        heads: dict[str, None] = {}
        groups: dict[str, None] = {}
        # A field may first appear on the last line.
        for filled, names in lines.parsed(self._names):
            heads |= {name: None for name, head in _HEADS.items() if filled[head]}
            groups |= dict.fromkeys(names)
            limit_columns(self.name, len(groups))
        # In order, so that the model does not depend on what the first line happens to hold.
        self.columns = [*heads, *sorted(groups, key=lambda name: (len(name), name))]
        self.roles = {name: _ROLES[name] for name in heads if name in _ROLES}
        if dialect == SLOTS:
            self.roles = {name: "label" for name in groups if name in ("click", "label")}

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self._lines.parsed(partial(self._batch, list(columns)), block_rows(columns))

    def place(self, row: int) -> str:
        return self._lines.place(row)

    def _names(self, numbers: np.ndarray, lines: pa.Array) -> tuple[np.ndarray, list[str]]:
        found = self._tokenize(numbers, lines)
        return found.heads[:, :, 1].max(0), self._group_names(found)[0]

    def _batch(self, columns: list[str], numbers: np.ndarray, lines: pa.Array) -> pa.RecordBatch:
        found = self._tokenize(numbers, lines)
        cells = dict(self._lists(found, numbers, set(columns)))
        for name in _HEADS.keys() & columns if self._dialect != SLOTS else ():
            text = strings(found.data, *found.heads[:, _HEADS[name]].T)
            cells[name] = text.fill_null(_UNSTATED[name]) if name in _UNSTATED else text
        absent = pa.nulls(len(numbers), pa.list_(pa.string() if self._dialect == SLOTS else _PAIR))
        return pa.record_batch([cells.get(name, absent) for name in columns], columns)

    def _tokenize(self, numbers: np.ndarray, lines: pa.Array) -> Tokens:
        try:
            return tokens.tokenize(lines, self._dialect)
        except BadToken as error:
            raise DataError(
                f"{self.name}, line {numbers[error.line]}: {str(error)!r:.60} does not fit "
                f"{_LAYOUTS[self._dialect]}"
            ) from None

    def _group_names(self, found: Tokens) -> tuple[list[str], np.ndarray]:
        """Return the distinct names, and each group's index among them."""
        text = strings(found.data, found.groups[:, 1], found.groups[:, 2])
        coded = text.fill_null(_UNNAMED).dictionary_encode()
        names = coded.dictionary.to_pylist()
        if self._dialect == VOWPAL_WABBIT:
            names = [f"|{name}" if name in _HEADS else name for name in names]
        return names, coded.indices.to_numpy()

    def _lists(
        self, found: Tokens, numbers: np.ndarray, wanted: set[str]
    ) -> Iterator[tuple[str, pa.Array]]:
        names, column_of_group = self._group_names(found)
        # Sixteen bits sort by radix, which is several times quicker.
        columns = column_of_group.astype(np.uint16).take(found.items[:, 0])
        order = np.argsort(columns, kind="stable")
        spans = found.items.take(order, axis=0)
        lines = found.groups[:, 0].take(spans[:, 0])
        items = strings(found.data, spans[:, 1], spans[:, 2])
        if self._dialect != SLOTS:
            weights = self._values(found, spans, lines, numbers)
            if self._dialect == VOWPAL_WABBIT:
                weights = self._scaled(weights, found, spans, numbers)
                items = _numbered(items, spans[:, 0])
            items = pa.StructArray.from_arrays([items, pa.array(weights)], fields=_PAIR)
        counts = np.bincount(columns, minlength=len(names))
        for name, end, count in zip(names, counts.cumsum(), counts, strict=True):
            if name in wanted:
                lengths = np.bincount(lines[end - count : end] + 1, minlength=len(numbers) + 1)
                offsets = lengths.cumsum(dtype=np.int32)
                yield name, pa.ListArray.from_arrays(offsets, items[end - count : end])

    def _scaled(
        self, weights: np.ndarray, found: Tokens, spans: np.ndarray, numbers: np.ndarray
    ) -> np.ndarray:
        """Apply each namespace's scale, which leaves out the features whose value is text."""
        if (found.groups[:, 2] == found.groups[:, 3]).all():
            return weights
        scales = self._values(found, found.groups, found.groups[:, 0], numbers)
        scales = np.where(np.isnan(scales), 1, scales).take(spans[:, 0])
        with np.errstate(all="ignore"):
            return np.where(spans[:, 3], weights * scales, weights)

    def _values(
        self, found: Tokens, spans: np.ndarray, lines: np.ndarray, numbers: np.ndarray
    ) -> np.ndarray:
        """Return the number after each span's colon, or 1 where there is none."""
        text = strings(found.data, spans[:, 2] + 1, spans[:, 3])
        try:
            return np.asarray(text.cast(pa.float32()).fill_null(1))
        except pa.ArrowInvalid:
            at = pc.index(pc.match_substring_regex(text, _FLOAT), False).as_py()
            raise DataError(
                f"{self.name}, line {numbers[lines[at]]}: the value {text[at].as_py()!r:.60} "
                f"is not a number, as it must be in {_LAYOUTS[self._dialect]}"
            ) from None


def _numbered(items: pa.Array, groups: np.ndarray) -> pa.Array:
    """Name the features that are only a value, as in `:0.5`, from 0 in each namespace."""
    if not items.null_count:
        return items
    is_unnamed = items.is_null()
    groups = groups[np.asarray(is_unnamed)]
    _, firsts, runs = np.unique(groups, return_index=True, return_inverse=True)
    names = pa.array(np.arange(len(groups)) - firsts[runs]).cast(pa.string())
    return pc.replace_with_mask(items, is_unnamed, names)
