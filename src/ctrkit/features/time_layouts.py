"""Whether a column holds times, and the layout that its cells leave open."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import DataError
from ctrkit.features import times
from ctrkit.features.cells import as_clean_text, read_column
from ctrkit.features.kinds.sample import MOSTLY, Sample
from ctrkit.features.names import is_entity, is_id, is_numbered, name_words
from ctrkit.features.numbers import numbers_and_words
from ctrkit.features.schema import Column
from ctrkit.io.source import Source

_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch"}
_DATE_WORDS = {"date", "datetime", "dt", "dob", "birthday", "birthdate"}
_CALENDAR_WORDS = _TIME_WORDS | _DATE_WORDS | {"ds", "day", "hour", "on", "ymd", "yyyymmdd"}
_AMOUNT_WORDS = {"to", "since", "per", "by", "count", "total", "spend", "price", "amount"}
_EVENT_WORDS = {"event", "impression", "click", "order", "request", "created", "start", "end"}
_VERSION_WORDS = {"version", "ver", "build", "sdk", "firmware"}
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d|$)"
_DAY, _MONTH, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])", r"(1[6-9]|2\d|99)\d\d"
_DAY_AND_MONTH = rf"({_DAY}[-/.]{_MONTH}|{_MONTH}[-/.]{_DAY})"
_LONG_DATE = rf"^({_YEAR}[-/.]{_MONTH}[-/.]{_DAY}|{_DAY_AND_MONTH}[-/.]{_YEAR})(\D|$)"
_SHORT_DATE = rf"^{_DAY_AND_MONTH}[-/.]\d\d$"
_WITH_CLOCK = (
    r"^(\d{1,4}[./ -]\w{1,9}[./ -]\d{2,4},? \d\d?:\d\d|\d{8}T\d{4}"
    rf"|(?i:{times.WEEKDAY}{times.MONTH}) +\d\d? \d\d:\d\d:\d\d.* \d{{4}}$)"
)
_SERIAL = r"^(\d{5}|2958465)([.,]\d*)?$"
_LEAST_DATES = 15  # fewer values may be codes that only look like dates
# Serial dates from 1927 to 2119, and from 2000 to 2050.
_ANY_SERIALS, _RECENT_SERIALS = (10_000, 80_000), (36_526, 55_000)


def time_reason(sample: Sample) -> str | None:
    """Says why the column holds times, if it does."""
    if sample.share(_ISO) >= MOSTLY:
        return "ISO 8601 times"
    words = name_words(sample.name)
    is_code = is_id(sample.name) or is_numbered(sample.name) or bool(_VERSION_WORDS & set(words))
    is_code = is_code and "date" not in words[-2:]  # as in a warehouse's date_key
    is_named = bool(_CALENDAR_WORDS.intersection(words)) and not is_code
    is_varied = len(sample.values) >= _LEAST_DATES and not (is_code or is_entity(sample.name))
    if is_named and _is_named_serial(sample, words):
        return "a spreadsheet's serial dates"
    if sample.is_numeric:
        if (is_named or is_varied) and _digits_layout(sample):
            return "dates written as digits"
        return "counts time since 1970" if _counts_time(sample, words) else None
    if sample.share(_WITH_CLOCK) >= MOSTLY:
        return "dates with a time of day"
    if is_code or sample.share(times.TIME) < MOSTLY:
        return None
    may_be_short = is_named or (is_varied and sample.share("/") > 0)  # 10.12.14 may be a version
    is_short = may_be_short and sample.share(_SHORT_DATE) >= MOSTLY
    is_long = sample.share(f"{_LONG_DATE}|(?i:{times.MONTH})") >= MOSTLY
    return "dates" if is_short or is_long else None


def with_time_format(column: Column, cells: pa.Array, stated: str | None, source: Source) -> Column:
    """Returns the column with its layout. The source is read only if the cells leave that open."""
    sample = Sample(column.name, cells)
    if not len(sample.values):
        return replace(column, time_format=stated)
    first, example = sample.values[:100], str(sample.values[0])
    is_iso = re.match(_ISO, example)
    if stated and not is_iso and np.isfinite(times.stated_seconds(first, stated)).any():
        return replace(column, time_format=stated)
    if sample.share(_ISO) >= MOSTLY:
        return column
    if _are_serials(sample, _ANY_SERIALS if column.is_feature else _RECENT_SERIALS):
        return replace(column, time_format=times.SERIAL)
    if sample.is_numeric:
        return replace(column, time_format=_digits_layout(sample))
    if not sample.share(r"^\d\d?[-/. ]\d\d?[-/. ]\d\d"):
        return replace(column, time_format=None if is_iso or sample.share(times.TIME) else stated)
    blocks = source.blocks([column.name])
    later = (pc.unique(read_column(block, column.name, as_clean_text)) for block in blocks)
    if layout := _day_or_month_first(chain([sample.values], later)) or stated:
        return replace(column, time_format=layout)
    if column.name in source.partitions and column.is_feature and not column.is_declared:
        return Column(column.name, "category", "text")  # the folders may just repeat the event time
    raise DataError(
        f"column {column.name!r} holds dates such as {example!r}, and none shows which part is the "
        f"day; state their layout, as in --time-format '{times.DAY_FIRST}' or "
        f"'{times.MONTH_FIRST}', or declare the column with --categorical"
    )


def _day_or_month_first(texts: Iterable[pa.Array]) -> str | None:
    firsts, lasts = set[int](), set[int]()
    for text in texts:
        parts = times.date_parts(text.filter(pc.match_substring_regex(text, r"^\d\d?\D\d")))
        a, b, c = (times.part_numbers(parts[name]) for name in "abc")
        if (b > 12).sum() > (a > 12).sum():
            return times.MONTH_FIRST
        firsts, lasts = firsts.union(np.unique(a)), lasts.union(np.unique(c))
        # 25/03/14 may start with its year, which would vary less than its day.
        ends_with_year = max(lasts, default=0) > 31 or len(firsts) > 2 * len(lasts)
        if ends_with_year and max(firsts, default=0) > 12:
            return times.DAY_FIRST
    return None


def _digits_layout(sample: Sample) -> str | None:
    date = r"(19|2\d|99)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
    if not sample.is_integral or sample.integers[0][-1] < 19e6:
        return None
    clock = ["", r"([01]\d|2[0-3])", r"[0-5]\d", r"[0-5]\d"]
    for parts, layout in enumerate(times.DIGITS, 1):
        pattern = rf"^{date}{''.join(clock[:parts])}(\.0*)?$"
        is_date = pc.match_substring_regex(sample.values, pattern)
        # Each value counts once, or one common id would decide.
        if is_date.true_count >= max(0.9 * len(is_date) - 1, 0.6 * len(is_date)):
            return layout
    return None


def _is_named_serial(sample: Sample, words: list[str]) -> bool:
    if _AMOUNT_WORDS.intersection(words) or is_id(sample.name):
        return False
    if _DATE_WORDS.intersection(words[-1:]) or words[:1] == ["date"]:
        return _are_serials(sample, _ANY_SERIALS)
    is_moment = words[-1] not in ("time", "day", "hour") or _EVENT_WORDS.issuperset(words[:-1])
    return words[-1] in _CALENDAR_WORDS and is_moment and _are_serials(sample, _RECENT_SERIALS)


def _are_serials(sample: Sample, span: tuple[int, int]) -> bool:
    """A spreadsheet leaves the dates that it did not understand among them as text."""
    if sample.share(_SERIAL) <= 1 - MOSTLY or sample.share(f"{_SERIAL}|^0$|{times.TIME}") < 0.8:
        return False
    numbers = numbers_and_words(sample.values, decimal_comma=True)[0]
    numbers = numbers[(numbers > 0) & (numbers != times.SERIAL_END - 1)]  # less blank and "never"
    return len(numbers) > 0 and bool(span[0] <= numbers.min() and numbers.max() < span[1])


def _counts_time(sample: Sample, words: list[str]) -> bool:
    if not _TIME_WORDS.intersection(words) or is_numbered(sample.name) or not sample.is_integral:
        return False
    counts, (first, last) = sample.integers[0], times.USUAL_SECONDS
    low, high = counts[[0, -1]]
    if len(counts) >= _LEAST_DATES and high > first and not (counts % times.DAY).any():
        return True  # whole days, which may be of any year
    return any(low / unit > first and high / unit < last for unit in (1, 1e3, 1e6, 1e9))
