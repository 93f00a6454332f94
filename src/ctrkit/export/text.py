"""Text in the graph. Patterns are RE2's."""

import re
from typing import Any

from ctrkit.export.graph import Graph, Value
from ctrkit.features.cells import MISSING


def matches(graph: Graph, text: Value, pattern: str) -> Value:
    return graph.RegexFullMatch(text, pattern=f"(?s){pattern}")


def tokens(graph: Graph, text: Value, pattern: str, least: int = 1) -> Value:
    """Each match, along a new last axis that empty text pads to `least` places or more."""
    return _cut(graph, text, least, tokenexp=f"(?s){pattern}")


def without(graph: Graph, text: Value, pattern: str) -> Value:
    """Less its matches, which must lie at its ends."""
    return graph.take(_cut(graph, text, 1, separators=[pattern]), 0, axis=-1)


def trimmed(graph: Graph, text: Value) -> Value:
    """Without the space around it, and empty if it spells missing."""
    text = graph.take(tokens(graph, text, r"[^\x00- ](.*[^\x00- ])?"), 0, axis=-1)
    is_missing = matches(graph, text, f"(?i){'|'.join(map(re.escape, MISSING))}")
    return graph.Where(is_missing, graph.text(""), text)


def canonical(graph: Graph, text: Value) -> Value:
    """As a vocabulary holds it."""
    text = trimmed(graph, text)
    return graph.Where(matches(graph, text, r"-?\d+\.0+"), without(graph, text, r"\.0+$"), text)


def _cut(graph: Graph, text: Value, least: int, **how: Any) -> Value:
    pieces = graph.Tokenizer(text, mark=0, mincharnum=1, pad_value="", **how)
    padding = graph.Expand(
        graph.text(""), graph.join([graph.Shape(text), graph.constant([least])], 0)
    )
    return graph.join([pieces, padding], -1)
