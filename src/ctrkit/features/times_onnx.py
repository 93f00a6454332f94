"""The rule of `times.as_seconds` as a graph. Text that is no time gives NaN, never an error."""

from __future__ import annotations

import re
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from ctrkit.features import times
from ctrkit.features.canonical import trimmed_onnx
from ctrkit.features.times import DAY

if TYPE_CHECKING:
    from ctrkit.export.graph import Graph, Value

_NAN = np.float64("nan")
_DAYS_BEFORE_1970 = 719_469  # from 1 March of the year 0, and one for the first of the month
_DECIMALS = 18
_DATE = "(?i)^" + times.WEEKDAY + times.DATE


def graph_reads(layout: str) -> bool:
    """Whether a stated layout is all digits and marks, with a whole date."""
    is_digits = re.fullmatch(r"(%[YymdHMS]|[^%\d])*", layout)
    return bool(is_digits) and sorted(times.date_order(layout)) == ["d", "m", "y"]


def seconds_onnx(graph: Graph, text: Value, layout: str | None) -> Value:
    text = trimmed_onnx(graph, text)
    is_words = graph.matches(text, times.TIME)
    words = _from_words(graph, _only(graph, is_words, text), times.date_order(layout))
    seconds = graph.Where(is_words, words, _from_numbers(graph, _number(graph, text), layout))
    if layout is None or layout in times.LEARNED or not graph_reads(layout):
        return seconds
    letters = re.findall("%(.)", layout.replace("%Y", "%C%y"))
    pattern = re.sub("%.", r"\\d\\d?", re.escape(layout).replace("%Y", r"\d{4}"))
    if width := times.digits_in(layout):
        is_short = graph.matches(text, rf"\d{{{width - 1}}}")
        text = graph.Where(is_short, graph.StringConcat(graph.text("0"), text), text)
        pattern = rf"\d{{{width}}}(\.0*)?"
    part: dict[str, Any] = dict(
        zip(letters, _integers(graph, text, r"\d\d?", len(letters)), strict=True)
    )
    year = (
        graph.Add(graph.Mul(part["C"], 100), part["y"]) if "C" in part else _year(graph, part["y"])
    )
    stated = _civil(graph, year, *(part.get(letter, 0) for letter in "mdHMS"))
    return graph.Where(graph.matches(text, pattern.replace(r"\ ", " +")), stated, seconds)


def _from_words(graph: Graph, text: Value, order: str) -> Value:
    date = _first(graph, text, _DATE)
    # A month's name counts as a part, and is then 0.
    parts = graph.tokens(date, rf"(?i)\d+|\b{times.MONTH}", 3)
    digits = _only(graph, graph.matches(parts, r"\d+"), parts)
    a, b, c = (_integer(graph, graph.take(digits, place)) for place in range(3))
    is_name, is_long = graph.matches(parts, r"\D+"), graph.matches(parts, r"\d{4}")
    is_a_name, is_b_name = graph.take(is_name, 0), graph.take(is_name, 1)
    year_first, is_c_long = graph.take(is_long, 0), graph.take(is_long, 2)
    is_long_year, is_named = graph.Or(year_first, is_c_long), graph.Or(is_a_name, is_b_name)
    if order == "ymd":
        year_first = graph.Or(year_first, graph.Not(graph.Or(is_c_long, is_a_name)))
    is_open = graph.Not(graph.Or(year_first, is_named))
    if order in ("dmy", "mdy"):
        month_first = graph.Or(is_a_name, is_open) if order == "mdy" else is_a_name
        is_unknown = graph.constant(False)
    else:
        month_first = graph.Or(is_a_name, graph.And(is_open, graph.Greater(b, 12)))
        shows = graph.Or(graph.Greater(graph.Max(a, b), 12), graph.Equal(a, b))
        is_unknown = graph.And(is_open, graph.Not(graph.And(is_c_long, shows)))
    month = graph.Where(month_first, a, b)
    for bit in (1, 2, 4, 8):  # four searches find the month, where its names would take twelve
        names = "|".join(name for number, name in enumerate(times.MONTHS, 1) if number & bit)
        month = graph.Add(month, graph.Where(graph.matches(date, f"(?i).*({names}).*"), bit, 0))
    year = graph.Where(year_first, a, c)
    year = graph.Where(is_long_year, year, _year(graph, year))
    day = graph.Where(year_first, c, graph.Where(month_first, b, a))

    clock = graph.without(text, _DATE)
    hour, minute, second = _integers(graph, _first(graph, clock, r"^\D+[\d:.]+"), r"\d\d?", 3)
    has_half = graph.And(graph.matches(clock, r"(?i).*\d\pZ?[ap]\.?m.*"), graph.Less(hour, 13))
    half = graph.Where(graph.matches(clock, r"(?i).*\d\pZ?p\.?m.*"), 12, 0)
    hour = graph.Where(has_half, graph.Add(graph.Mod(hour, 12), half), hour)
    offset = _first(graph, clock, r"[+-][\d:]+")
    hours, minutes = _integers(graph, offset, r"\d\d", 2)
    east = graph.Add(graph.Mul(hours, 3600), graph.Mul(minutes, 60))
    east = graph.Where(graph.matches(offset, "-.*"), graph.Neg(east), east)
    zone = _first(graph, graph.without(clock, r" \(.*"), f"(?i){'|'.join(times.ZONES)}")
    for name, ahead in times.ZONES.items():
        east = graph.Where(graph.matches(zone, f"(?i){name}"), 3600 * ahead, east)
    local = _civil(graph, year, graph.Where(is_unknown, 0, month), day, hour, minute, second)
    return graph.Sub(local, graph.cast(east, np.float64))


def _from_numbers(graph: Graph, counts: Value, layout: str | None) -> Value:
    def between(value: Value, low: float, high: float) -> Value:
        above = graph.Greater(value, np.float64(low))
        return graph.And(above, graph.Less(value, np.float64(high)))

    def whole(value: Value, unit: float) -> Value:
        return graph.Floor(graph.Div(value, np.float64(unit)))

    def is_multiple(value: Value, unit: float) -> Value:
        return graph.Equal(graph.Mul(whole(value, unit), np.float64(unit)), value)

    seconds, is_midnight = counts, is_multiple(counts, DAY)
    for _finer_unit in ("ms", "us", "ns"):
        is_unusual = graph.Not(between(seconds, *times.USUAL_SECONDS))
        is_days = graph.And(is_multiple(seconds, 1000 * DAY), is_unusual)
        is_large = graph.Greater(graph.Abs(seconds), np.float64(times.EPOCH_SECONDS))
        is_last = graph.Equal(whole(seconds, DAY), np.float64(times.LAST_DAY / DAY))
        is_finer = graph.And(graph.Or(is_large, is_days), graph.Not(is_last))
        seconds = graph.Where(is_finer, graph.Div(seconds, np.float64(1000)), seconds)
    is_small = graph.And(between(counts, 0, times.YEAR), graph.Not(is_midnight))
    seconds, digits = graph.Where(is_small, _NAN, seconds), graph.constant(np.float64(0))
    for width, (first, last) in times.digit_years(layout).items():
        year = whole(counts, 10 ** (width - 4))
        is_date = graph.Or(between(year, first - 1, last), graph.Equal(year, np.float64(9999)))
        is_date = graph.And(is_date, graph.Not(is_midnight)) if width == 8 else is_date
        padded = graph.Mul(graph.Floor(counts), np.float64(10 ** (14 - width)))
        digits = graph.Where(is_date, padded, digits)
    digits = graph.cast(digits, np.int64)
    pairs = (graph.Mod(graph.Div(digits, 100**place), 100) for place in range(4, -1, -1))
    dates = _civil(graph, graph.Div(digits, 10**10), *pairs)
    seconds = graph.Where(graph.Greater(digits, 0), dates, seconds)
    if layout != times.SERIAL:
        return seconds
    days = graph.Sub(counts, np.float64(times.SERIAL_1970))
    serial = graph.Round(graph.Mul(days, np.float64(DAY)))
    return graph.Where(between(counts, 0, times.SERIAL_END), serial, seconds)


def _number(graph: Graph, text: Value) -> Value:
    """The runtime's cast follows the locale's decimal mark, so the mark becomes an exponent."""
    is_number = graph.matches(text, r"[+-]?\d{1,30}(\.\d*)?([eE][+-]?\d\d?)?")
    text = graph.Where(is_number, text, graph.text("0"))
    zeros = graph.text("0" * _DECIMALS)
    decimals = graph.StringConcat(_first(graph, _first(graph, text, r"\.\d+"), r"\d+"), zeros)
    exponent = _first(graph, graph.StringConcat(text, graph.text("e0")), r"[eE][+-]?\d+")
    exponent = graph.Sub(graph.cast(_first(graph, exponent, r"-?\d+"), np.int64), _DECIMALS)
    pieces = [_first(graph, text, r"^[+-]?\d+"), _first(graph, decimals, rf"^\d{{{_DECIMALS}}}")]
    pieces += [graph.text("e"), graph.cast(exponent, object)]
    return graph.Where(is_number, graph.cast(reduce(graph.StringConcat, pieces), np.float64), _NAN)


def _civil(graph: Graph, year: Value, *parts: Any) -> Value:
    """Returns the seconds of a year, month, day, hour, minute and second; NaN if there is none."""
    month, day, hour, minute, second = parts

    def days_before(later: int) -> Value:
        # Years that start in March have their leap day last.
        months = graph.Add(graph.Add(graph.Mul(year, 12), month), later - 3)
        years, rest = graph.Div(months, 12), graph.Mod(months, 12)
        days = [graph.Mul(years, 365), *(graph.Div(years, leap) for leap in (4, -100, 400))]
        return reduce(graph.Add, days, graph.Div(graph.Add(graph.Mul(rest, 153), 2), 5))

    days = graph.Add(days_before(0), day)
    limits = [(0, month), (month, 13), (0, day), (hour, 24), (minute, 60), (second, 60)]
    is_real = graph.LessOrEqual(days, days_before(1))
    is_real = reduce(graph.And, (graph.Less(*pair) for pair in limits), is_real)
    seconds = [graph.Mul(graph.Sub(days, _DAYS_BEFORE_1970), DAY), graph.Mul(hour, 3600)]
    total = reduce(graph.Add, [*seconds, graph.Mul(minute, 60), second])
    return graph.Where(is_real, graph.cast(total, np.float64), _NAN)


def _year(graph: Graph, two_digits: Value) -> Value:
    return graph.Add(two_digits, graph.Where(graph.Less(two_digits, 69), 2000, 1900))


def _only(graph: Graph, is_kept: Value, text: Value) -> Value:
    return graph.Where(is_kept, text, graph.text(""))


def _first(graph: Graph, text: Value, pattern: str) -> Value:
    return graph.take(graph.tokens(text, pattern), 0)


def _integer(graph: Graph, digits: Value) -> Value:
    return graph.cast(graph.StringConcat(graph.text("0"), digits), np.int64)


def _integers(graph: Graph, text: Value, pattern: str, count: int) -> list[Value]:
    """Returns the first so many matches as numbers; 0 for those that are not there."""
    found = _integer(graph, graph.take(graph.tokens(text, pattern, count), range(count)))
    return [graph.take(found, place) for place in range(count)]
