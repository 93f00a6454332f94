"""Cutting the lines of libsvm, libffm, Vowpal Wabbit and PaddleRec files into spans of bytes."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctrkit._runtime.jit import inline, kernel, unsigned

LIBSVM, LIBFFM, VOWPAL_WABBIT, SLOTS = range(4)
LABEL, WEIGHT, INITIAL, TAG = range(4)
_TAB, _SPACE, _BAR, _COLON, _HASH, _QUOTE, _PLUS, _MINUS, _POINT, _ZERO, _NINE = b"\t |:#'+-.09"
_QUERY, _NAN, _INF, _INFINITY = map(tuple, (b"qid", b"nan", b"inf", b"infinity"))
_LOWER_CASE = 0x20


class Tokens(NamedTuple):
    """A value's span starts one byte after its name's, past the colon, and may be empty.

    An item of Vowpal Wabbit's whose value is text is all name, and has 0 for its end.
    """

    data: np.ndarray
    heads: np.ndarray  # [lines, label / weight / initial prediction / tag, start / end]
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
    heads = np.zeros((len(lines), 4, 2), np.int32)
    if dialect == VOWPAL_WABBIT:
        *counts, line, start, end = _cut_namespaces(data, bounds, heads, groups, items)
    else:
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
        end, stop, first_group = bounds[line], bounds[line + 1], group
        while True:
            start, first, last, end = _next_token(data, end, stop, False)
            if start == stop or data[start] == _HASH:
                break
            is_valid, begins_group = last != end - 1, True
            if first == end:
                is_valid = dialect != SLOTS and not heads[line, LABEL, 1] and group == first_group
                heads[line, LABEL, 0], heads[line, LABEL, 1] = start, end
            elif dialect == LIBSVM and _spells(data, start, first, _QUERY):
                heads[line, TAG, 0], heads[line, TAG, 1] = first + 1, end
            else:
                if dialect == LIBSVM:
                    is_valid &= _is_index(data, start, last)
                    name, value = (start, start), (_unpadded(data, start, last), last)
                    begins_group = group == first_group
                elif dialect == LIBFFM:
                    is_valid &= _is_index(data, start, first) and _is_index(data, first + 1, last)
                    name = _unpadded(data, start, first), first
                    value = _unpadded(data, first + 1, last), last
                else:
                    is_valid, name, value = start < first, (start, first), (first + 1, end)
                if begins_group:
                    group = _add(groups, group, line, name[0], name[1], name[1])
                item = _add(items, item, group - 1, value[0], value[1], end)
            if not is_valid:
                return 0, 0, line, start, end
    return group, item, -1, 0, 0


@kernel
def _cut_namespaces(data: Any, bounds: Any, heads: Any, groups: Any, items: Any) -> Any:
    """Do for Vowpal Wabbit's lines what `_cut` does for the others."""
    group = item = 0
    for line in range(len(heads)):
        end, stop = bounds[line], bounds[line + 1]
        while end < stop and data[unsigned(end)] != _BAR:
            end += 1
        if not _cut_head(data, bounds[line], end, end < stop, heads[line]):
            return 0, 0, line, bounds[line], end
        while True:
            start, colon, _, end = _next_token(data, end, stop, True)
            if start == stop:
                break
            if colon == end - 1:  # Vowpal Wabbit would take the next feature for the value
                return 0, 0, line, start, end
            if data[start] == _BAR:
                group = _add(groups, group, line, start + 1, colon, end)
            elif colon == end or _begins_number(data, colon + 1, end):
                item = _add(items, item, group - 1, start, colon, end)
            else:  # text, which a bar does not end
                end = _next_token(data, start, stop, False)[3]
                item = _add(items, item, group - 1, start, end, 0)
    return group, item, -1, 0, 0


@inline
def _cut_head(data: Any, end: int, stop: int, has_bar: bool, head: Any) -> bool:
    """Fill in what precedes a line's first bar, and return whether it is valid."""
    tab, place = end, 0
    while tab < stop and data[tab] != _TAB:
        tab += 1
    # Vowpal Wabbit skips all up to the first tab. A label there is kept if no other follows.
    start, _, _, after = _next_token(data, tab, stop, False)
    if after < stop and data[start] != _QUOTE:
        end = tab
    while True:
        start, colon, _, end = _next_token(data, end, stop, False)
        if start == stop:
            return True
        is_number = colon == end and _begins_number(data, start, end)
        # On a line of its own, a number is a label with no features.
        if data[start] == _QUOTE or (end == stop and (has_bar or place > 0 or not is_number)):
            head[TAG, 0], head[TAG, 1] = start + (data[start] == _QUOTE), end
        elif place < TAG and (is_number or (has_bar and place < INITIAL)):
            head[place, 0], head[place, 1] = start, end
            place += 1
        else:
            return False


@inline
def _next_token(data: Any, start: int, stop: int, bars_split: bool) -> Any:
    """Return a token's start, first and last colon, and end. A missing colon is at its end."""
    while start < stop and _is_space(data[unsigned(start)]):
        start += 1
    first, last, end = -1, -1, start
    while end < stop:
        byte = data[unsigned(end)]
        if _is_space(byte) or (byte == _BAR and bars_split and end > start):
            break
        if byte == _COLON:
            first, last = end if first < 0 else first, end
        end += 1
    return (start, end, end, end) if first < 0 else (start, first, last, end)


@inline
def _is_space(byte: int) -> bool:
    return byte <= _SPACE and ((byte == _SPACE) | (byte == _TAB))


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
def _unpadded(data: Any, start: int, end: int) -> int:
    """Return where an index starts without its leading zeros."""
    while start < end - 1 and data[unsigned(start)] == _ZERO:
        start += 1
    return start


@inline
def _begins_number(data: Any, start: int, end: int) -> bool:
    start += (data[unsigned(start)] == _PLUS) | (data[unsigned(start)] == _MINUS)
    digit = start + (start < end and data[unsigned(start)] == _POINT)
    return (
        (digit < end and _ZERO <= data[unsigned(digit)] <= _NINE)
        or _spells(data, start, end, _NAN)
        or _spells(data, start, end, _INF)
        or _spells(data, start, end, _INFINITY)
    )


@inline
def _spells(data: Any, start: int, end: int, word: Any) -> bool:
    at = 0
    while at < len(word) == end - start and data[start + at] | _LOWER_CASE == word[at]:
        at += 1
    return at == len(word)
