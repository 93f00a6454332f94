"""Cutting the lines of libsvm, libffm, Vowpal Wabbit and PaddleRec files into spans of bytes."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctrkit._runtime.jit import inline, kernel, unsigned

LIBSVM, LIBFFM, VOWPAL_WABBIT, SLOTS = range(4)
LABEL, WEIGHT, TAG = range(3)
_SPACE, _BAR, _COLON, _HASH, _QUOTE, _ZERO, _NINE = b" |:#'09"
_QUERY = tuple(b"qid")


class Tokens(NamedTuple):
    """A value's span starts one byte after its name's, past the colon, and may be empty."""

    data: np.ndarray
    heads: np.ndarray  # [lines, label / weight / tag, start / end]
    groups: np.ndarray  # a field, namespace or slot on a line: line, start, name's end, end
    items: np.ndarray  # group, start, name's end, end


class BadToken(Exception):
    def __init__(self, line: int, text: str) -> None:
        super().__init__(text)
        self.line = line


def tokenize(lines: pa.Array, dialect: int) -> Tokens:
    _, offsets, text = lines.buffers()
    bounds = np.frombuffer(offsets, np.int32)[lines.offset :][: len(lines) + 1].astype(np.int64)
    data = np.frombuffer(text, np.uint8)
    data.flags.writeable = False  # one array type, so one compilation
    # Every group or item takes a byte at least. Pages that are not written cost nothing.
    groups, items = np.empty((2, bounds[-1] - bounds[0], 4), np.int32)
    heads = np.zeros((len(lines), 3, 2), np.int32)
    *counts, line, start, end = _cut(data, bounds, dialect, heads, groups, items)
    if line >= 0:
        raise BadToken(line, data[start:end].tobytes().decode())
    return Tokens(data, heads, groups[: counts[0]], items[: counts[1]])


def strings(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """Return the spans as Arrow strings, with null for an empty span."""
    lengths = np.maximum(ends - starts, 0)
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, dtype=np.int32, out=offsets[1:])
    text = np.empty(offsets[-1], np.uint8)
    _gather(data, np.ascontiguousarray(starts), offsets, text)
    buffers = np.packbits(lengths > 0, bitorder="little"), offsets, text
    return pa.Array.from_buffers(pa.string(), len(lengths), list(map(pa.py_buffer, buffers)))


@kernel
def _gather(data: Any, starts: Any, offsets: Any, text: Any) -> None:
    for span in range(len(starts)):
        shift = starts[span] - offsets[span]
        for at in range(offsets[span], offsets[span + 1]):
            text[unsigned(at)] = data[unsigned(at + shift)]


@kernel
def _cut(data: Any, bounds: Any, dialect: int, heads: Any, groups: Any, items: Any) -> Any:
    """Return the counts of groups and items, then a bad token's line (or -1), start and end."""
    group = item = 0
    for line in range(len(heads)):
        end, stop, first_group, place = bounds[line], bounds[line + 1], group, 0
        while True:
            start, first, last, end = _next_token(data, end, stop, dialect == VOWPAL_WABBIT)
            if start == stop or (data[start] == _HASH and dialect != VOWPAL_WABBIT):
                break
            is_valid, begins_group = last != end - 1, True
            name, scale_end, value = (start, first), first, (first + 1, last)
            if dialect == VOWPAL_WABBIT:
                if data[start] == _BAR:
                    group = _add(groups, group, line, start + 1, last, end)
                elif group > first_group:
                    item = _add(items, item, group - 1, start, last, end)
                elif data[start] == _QUOTE or (end < stop and data[end] == _BAR):
                    heads[line, TAG, 0], heads[line, TAG, 1] = start + (data[start] == _QUOTE), end
                    is_valid = True
                elif place > WEIGHT:
                    is_valid = False
                else:
                    heads[line, place, 0], heads[line, place, 1] = start, end
                    place += 1
            elif first == end:
                is_valid = dialect != SLOTS and not place and group == first_group
                heads[line, LABEL, 0], heads[line, LABEL, 1], place = start, end, 1
            elif dialect == LIBSVM and _equals(data, start, first, _QUERY):
                heads[line, TAG, 0], heads[line, TAG, 1] = first + 1, end
            else:
                if dialect == LIBSVM:
                    is_valid &= _is_index(data, start, last)
                    name, scale_end, value = (start, start), start, (start, last)
                    begins_group = group == first_group
                elif dialect == LIBFFM:
                    is_valid &= _is_index(data, start, first) and _is_index(data, first + 1, last)
                else:
                    is_valid, value = start < first, (first + 1, end)
                if begins_group:
                    group = _add(groups, group, line, name[0], name[1], scale_end)
                item = _add(items, item, group - 1, value[0], value[1], end)
            if not is_valid:
                return 0, 0, line, start, end
        if dialect == VOWPAL_WABBIT and group == first_group:
            return 0, 0, line, bounds[line], stop
    return group, item, -1, 0, 0


@inline
def _next_token(data: Any, start: int, stop: int, bars_split: bool) -> Any:
    """Return a token's start, first and last colon, and end. A missing colon is at its end."""
    while start < stop and data[unsigned(start)] <= _SPACE:
        start += 1
    first, last, end = -1, -1, start
    while end < stop:
        byte = data[unsigned(end)]
        if byte <= _SPACE or (byte == _BAR and bars_split and end > start):
            break
        if byte == _COLON:
            first, last = end if first < 0 else first, end
        end += 1
    return (start, end, end, end) if first < 0 else (start, first, last, end)


@inline
def _add(spans: Any, count: int, parent: int, start: int, name_end: int, end: int) -> int:
    row = unsigned(count)
    spans[row, 0], spans[row, 1], spans[row, 2], spans[row, 3] = parent, start, name_end, end
    return count + 1


@inline
def _is_index(data: Any, start: int, end: int) -> bool:
    at = start
    while at < end and _ZERO <= data[unsigned(at)] <= _NINE:
        at += 1
    return start < at == end


@inline
def _equals(data: Any, start: int, end: int, word: Any) -> bool:
    at = 0
    while at < len(word) == end - start and data[start + at] == word[at]:
        at += 1
    return at == len(word)
