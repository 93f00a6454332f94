"""Times as text to seconds since 1970, in the graph."""

import re
from functools import reduce

import numpy as np

from ctrkit.export.graph import Graph, Value
from ctrkit.export.text import matches, tokens, trimmed
from ctrkit.features.cells import EPOCH_SECONDS

_ISO = "%Y%m%d%H%M%S"
_DAYS_BEFORE_1970 = 719_469  # from 1 March of the year 0, and one for the first of the month


def reads_format(time_format: str) -> bool:
    """Whether the layout is all digits and marks, with a whole date."""
    is_digits = re.fullmatch(r"(%[YymdHMS]|[^%\d])*", time_format)
    return bool(is_digits) and all(
        re.search(f"%[{part}]", time_format) for part in ("Yy", "m", "d")
    )


def seconds_of(graph: Graph, text: Value, time_format: str | None) -> Value:
    """NaN for a missing time, and for text that is no time: a graph cannot raise an error."""
    text = trimmed(graph, text)
    if time_format and reads_format(time_format):
        is_time = matches(graph, text, r".*\d.*")
        return graph.Where(is_time, _civil(graph, text, time_format), np.float64("nan"))
    local = _first(graph, text, r"^\d{4}-\d\d-\d\d([T ][\d:]+)?")
    zone = _first(graph, _first(graph, text, r"[T ].*"), r"[+-][\d:]+$")
    shift = graph.MatMul(graph.cast(_pairs(graph, zone, 2), np.float64), np.array([3600.0, 60.0]))
    shift = graph.Where(matches(graph, zone, "-.*"), graph.Neg(shift), shift)
    is_count = matches(graph, text, r"[+-]?\d+\.?\d*([eE][+-]?\d\d?)?")
    counts = graph.cast(graph.Where(is_count, text, graph.text("nan")), np.float64)
    for _finer_unit in ("ms", "us", "ns"):
        is_finer = graph.Greater(graph.Abs(counts), np.float64(EPOCH_SECONDS))
        counts = graph.Where(is_finer, graph.Div(counts, np.float64(1000)), counts)
    return graph.Where(
        matches(graph, local, ""), counts, graph.Sub(_civil(graph, local, _ISO), shift)
    )


def _first(graph: Graph, text: Value, pattern: str) -> Value:
    return graph.take(tokens(graph, text, pattern), 0)


def _pairs(graph: Graph, text: Value, count: int) -> Value:
    """The first so many numbers of one or two digits; 0 for those that are not there."""
    pairs = graph.take(tokens(graph, text, r"\d\d?", count), range(count))
    return graph.cast(graph.StringConcat(graph.text("0"), pairs), np.int64)


def _civil(graph: Graph, text: Value, time_format: str) -> Value:
    letters = re.findall("%(.)", time_format.replace("%Y", "%C%y"))
    pairs = _pairs(graph, text, len(letters))
    part = {letter: graph.take(pairs, place) for place, letter in enumerate(letters)}
    # strptime's rule for years of two digits.
    century = part.get("C") or graph.Where(graph.Less(part["y"], 69), 20, 19)
    # Years that start in March have their leap day last.
    months = graph.Add(graph.Mul(graph.Add(graph.Mul(century, 100), part["y"]), 12), part["m"])
    year, month = graph.Div(months := graph.Sub(months, 3), 12), graph.Mod(months, 12)
    days = [graph.Mul(year, 365), graph.Div(year, 4), graph.Div(year, -100), graph.Div(year, 400)]
    days += [graph.Div(graph.Add(graph.Mul(month, 153), 2), 5), part["d"]]
    seconds = [graph.Mul(graph.Sub(reduce(graph.Add, days), _DAYS_BEFORE_1970), 86400)]
    units = {"H": 3600, "M": 60, "S": 1}
    seconds += [graph.Mul(part[letter], unit) for letter, unit in units.items() if letter in part]
    return graph.cast(reduce(graph.Add, seconds), np.float64)
