"""The text under which a vocabulary holds a value.

The rule: drop the space around it, make it empty if it spells missing, and drop the `.0` that an
integer gains in a column of floats. For Arrow arrays, `vocabulary` applies it while it hashes.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from ctrkit.features.cells import MISSING, as_released, as_text
from ctrkit.features.schema import Column
from ctrkit.features.spellings import FLAGS
from ctrkit.features.values import alone
from ctrkit.io.part import MAX_BYTES

if TYPE_CHECKING:
    from ctrkit.export.graph import Graph, Value

LONGEST_MISSING = max(map(len, MISSING))
_SPACES = "".join(map(chr, range(33)))
_MISSING = frozenset(MISSING)
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # not text that UTF-8 can hold
_SAFE_LENGTH = MAX_BYTES // 4  # in characters


def canonical_text(value: Any, column: Column) -> str:
    """Applies the rule to a Python value."""
    kind = type(value)
    if kind is int and not column.ignore_case and value.bit_length() < 1000:
        return str(value)
    if value is None:
        return ""
    if kind is bool:
        return "true" if value else "false"
    if kind is float and not column.ignore_case and value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    if kind is int and value in (0, 1):
        value, kind = str(value), str
    is_sound = (
        kind is str
        and len(value) <= _SAFE_LENGTH
        and (value.isascii() or not _SURROGATE.search(value))
    )
    if not is_sound:
        cell = alone(value)
        value = as_text(as_released(cell) if column.keeps_units else cell)[0].as_py() or ""
    value = value.strip(_SPACES)
    if len(value) <= LONGEST_MISSING and value.lower() in _MISSING:
        return ""
    if value[-1] == "0" and "." in value and (whole := _WHOLE.fullmatch(value)):
        value = whole[1]
    if not column.ignore_case:
        return str(value)
    return FLAGS.get(lower := value.encode().lower().decode(), lower)


def canonical_onnx(graph: Graph, text: Value) -> Value:
    """Applies the rule to a tensor of text."""
    text = trimmed_onnx(graph, text)
    return graph.Where(graph.matches(text, r"-?\d+\.0+"), graph.without(text, r"\.0+$"), text)


def trimmed_onnx(graph: Graph, text: Value) -> Value:
    """Returns the text without the space around it, and empty if it spells missing."""
    text = graph.take(graph.tokens(text, r"[^\x00- ](.*[^\x00- ])?"), 0, axis=-1)
    is_missing = graph.matches(text, f"(?i){'|'.join(map(re.escape, MISSING))}")
    return graph.Where(is_missing, graph.text(""), text)
