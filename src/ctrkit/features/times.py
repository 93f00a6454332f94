"""Arrow columns of any type to seconds since 1970.

Other spellings are rewritten as ISO 8601 for Arrow's parser, which refuses impossible dates and
knows no locale. A column's layout settles only what a cell cannot say for itself.
"""

import re
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.features.cells import CellError, as_clean_text, as_text, convert_cells, refuse_any
from ctrkit.features.numbers import as_numbers, numbers_and_words
from ctrkit.features.schema import Column

DAY = 86400
YEAR = 365 * DAY
LAST_DAY = 253402214400  # 9999-12-31, which databases write for "never"
EPOCH_SECONDS = 1e11  # the year 5138; larger counts are of a finer unit
USUAL_SECONDS = (3e8, 5e9)  # 1979 to 2128

# The layouts that training finds by itself.
SERIAL = "serial"  # a spreadsheet's count of days
SERIAL_1970, SERIAL_END = 25569, 2958466
DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
DIGITS = {"%Y%m%d": 8, "%Y%m%d%H": 10, "%Y%m%d%H%M": 12, "%Y%m%d%H%M%S": 14}
LEARNED = (None, SERIAL, DAY_FIRST, MONTH_FIRST, *DIGITS)

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# Hours east of UTC. The American names are RFC 2822's.
ZONES = {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
ZONES |= {"cet": 1, "cest": 2}
MONTH = f"(?:{'|'.join(MONTHS)})[a-z]{{0,6}}"
WEEKDAY = r"\[?(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_GAP = r"(?:st|nd|rd|th)?(?:[-/.]|[,.]? +)"
DATE = rf"(?P<a>\d{{4}}|\d\d?|{MONTH}){_GAP}(?P<b>\d\d?|{MONTH}){_GAP}(?P<c>\d{{4}}|\d\d?)"
_CLOCK = (
    r"(?:[T:_]|,? +(?:at )?)(?P<hour>\d\d?)"
    r"(?:[:.]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)(?:[.,:](?P<fraction>\d{1,6})\d*)?)?)?"
    r"(?:\pZ?(?P<half>[ap])\.?m\.?)?"
    rf" ?(?P<zone>Z|UTC?|GMT|{'|'.join(ZONES)})?(?P<offset>[+-]\d\d(?::?\d\d)?)?"
    r"(?: UTC| \([a-z ]+\))?"
)
TIME = rf"(?i)^{WEEKDAY}{DATE}(?:{_CLOCK})?\]?$"
_REWRITES = {
    r"^(\d{4})(\d\d)(\d\d)([T _]\d)": r"\1-\2-\3\4",  # 20250314T093000Z
    r"^(\w{3} \w{3} +\d\d?) (\d\d:.*) (\d{4})$": r"\1 \3 \2",  # Fri Mar 14 09:30:00 UTC 2025
}
_YEARS_2_TO_99 = (-62104060801, -59011459200)  # what %Y makes of a year of two digits
_PROBED = 8  # cells, among which one is likely not to spell missing


def as_seconds(cells: pa.Array, column: Column) -> np.ndarray:
    """Returns seconds since 1970 in UTC, or NaN if missing. A time without a zone is in UTC."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return _seconds(cells)
    if (layout := column.time_format) is None or layout in LEARNED:
        return _read(cells, column)
    text = as_clean_text(cells)
    seconds = stated_seconds(text, layout)
    if (is_other := np.isnan(seconds) & np.asarray(text.is_valid())).any():
        if width := digits_in(layout):
            refuse_any(is_other & _matches(text, rf"^\d{{{width}}}$"), text, _problem(layout))
        return np.where(is_other, _read(pc.if_else(is_other, text, None), column), seconds)
    return seconds


def stated_seconds(text: pa.Array, layout: str) -> np.ndarray:
    """Returns NaN for text that is not in this `strptime` layout."""
    if width := digits_in(layout):
        # strptime would find a date in fewer digits too. An integer has lost its leading zero.
        lengths = pc.binary_length(text).fill_null(0).to_numpy()
        is_short = (lengths == width - 1) & (not layout.startswith("%Y"))
        text = pc.if_else(is_short | (lengths == width), pc.ascii_lpad(text, width, "0"), None)
    parse = partial(pc.strptime, unit="us", error_is_null=True)
    seconds = _seconds(parsed := parse(text, layout))
    is_wrong = (seconds > _YEARS_2_TO_99[0]) & (seconds < _YEARS_2_TO_99[1])
    if _rolls_over() and "%d" in layout and not re.search("%[TXrz]", layout):
        # Read as a second, the day stays as it was written.
        written = _seconds(parse(text, layout.replace("%S", "%M").replace("%d", "%S"))) % 60
        is_wrong |= written > pc.day(parsed).fill_null(0).to_numpy()
    return np.where(is_wrong, np.nan, seconds)


@cache
def _rolls_over() -> bool:
    """Whether this version of Arrow takes 31 February for 3 March."""
    return bool(pc.strptime("2025-02-31", "%Y-%m-%d", "s", error_is_null=True).is_valid)


def digits_in(layout: str) -> int:
    """Returns the width of a layout that is all digits, and 0 for any other."""
    return len(layout.replace("%Y", "%y%y")) if re.fullmatch("(%[YymdHMS]){3,}", layout) else 0


def digit_years(layout: str | None) -> dict[int, tuple[int, int]]:
    """For each width, the years with which a number is a date's digits and not a count."""
    years = {8: (1900, 3000), 14: (1900, 3000)}
    if width := DIGITS.get(layout or ""):
        years[width] = (1900 if width == 10 else 1000, 10000)  # epoch seconds have 10 digits
    return years


def date_order(layout: str | None) -> str:
    """Returns the order of a layout's day, month and year, such as "dmy"."""
    return "".join(re.findall("%([dmYy])", layout or "")).lower()


def date_parts(text: pa.Array) -> dict[str, pa.Array]:
    """Returns the text of each group in `TIME`, or null where a cell does not match."""
    parts = pc.extract_regex(text, TIME)
    if parts.null_count > text.null_count:
        for pattern, rewritten in _REWRITES.items():
            text = pc.replace_substring_regex(text, pattern, rewritten)
        parts = pc.extract_regex(text, TIME)
    return {field.name: part for field, part in zip(parts.type, parts.flatten(), strict=True)}


def part_numbers(part: pa.Array) -> np.ndarray:
    """Returns a month's number for its name, and 0 for a part that is absent."""
    distinct = pc.dictionary_encode(part.fill_null(""))
    numbers = [
        MONTHS.index(word[:3].lower()) + 1 if word.isalpha() else int(word or 0)
        for word in distinct.dictionary.to_pylist()
    ]
    return np.asarray(np.array(numbers, np.int64)[distinct.indices.to_numpy()])


def _read(cells: pa.Array, column: Column) -> np.ndarray:
    numeric = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration
    if any(is_type(cells.type) for is_type in numeric):
        return _from_numbers(as_numbers(cells), cells, column)
    text = as_text(cells)
    # The first cell shows which of the quick ways may work. A cast that fails is slow.
    example = next((str(cell) for cell in text.drop_null()[:_PROBED] if len(str(cell)) > 4), "")
    if example.isdigit() and not (read := numbers_and_words(text, decimal_comma=False))[1].any():
        return _from_numbers(read[0], cells, column)
    if example[4:5] == "-":
        with suppress(pa.ArrowInvalid):
            return _from_iso(as_clean_text(text), example)
    distinct = pc.dictionary_encode(text, null_encoding="encode")
    try:
        return np.asarray(_from_text(distinct.dictionary, column)[distinct.indices.to_numpy()])
    except CellError as error:
        raise CellError(pc.index(distinct.indices, error.row).as_py(), str(error)) from None


def _from_text(cells: pa.Array, column: Column) -> np.ndarray:
    counts, is_word = numbers_and_words(cells, decimal_comma=column.time_format == SERIAL)
    seconds = _from_numbers(counts, cells, column)
    if not is_word.any():
        return seconds
    parse = partial(_from_words, layout=column.time_format)
    words = pc.if_else(is_word, as_clean_text(cells), "1970-01-01")
    times = convert_cells(words, parse, _problem(column.time_format))
    return np.where(is_word, _seconds(times), seconds)


def _from_iso(text: pa.Array, example: str) -> np.ndarray:
    """Reads a column that Arrow takes as it is: with a zone on all cells or on none."""
    if example.endswith("UTC"):
        text = pc.replace_substring(text, " UTC", "")
    # Older versions of Arrow let a far date overflow in nanoseconds.
    is_ns = re.search(r"\.\d{7}", example) and "17" < str(pc.min(text)) <= str(pc.max(text)) < "22"
    unit = "ns" if is_ns else "us"
    kind = pa.timestamp(unit, "UTC" if re.search(r"[T ].*[Z+-]", example) else None)
    return _seconds(text.cast(kind))


def _from_numbers(counts: np.ndarray, cells: pa.Array, column: Column) -> np.ndarray:
    layout = column.time_format
    if column.kind != "timestamp" and not layout:  # it only orders the rows, and may count anything
        return _epoch_seconds(counts, has_dates=False)
    low, high = np.fmin.reduce(counts, initial=np.inf), np.fmax.reduce(counts, initial=0)
    for unit in () if layout else (1, 1e3, 1e6, 1e9):  # the usual column needs no more
        if USUAL_SECONDS[0] < low / unit and high / unit < USUAL_SECONDS[1]:
            return counts / unit
    seconds, is_midnight = _epoch_seconds(counts), np.floor(counts / DAY) * DAY == counts
    is_small = (counts > 0) & (counts < YEAR) & ~is_midnight
    for width, (first, last) in digit_years(layout).items():
        year = np.floor(counts / 10 ** (width - 4))
        is_date = ((year >= first) & (year < last) | (year == 9999)) & ~(is_midnight & (width == 8))
        if is_date.any():
            digits = pa.array(np.where(is_date, counts, 0).astype(np.int64), mask=~is_date)
            dates = _seconds(convert_cells(digits, _from_digits, _problem(layout)))
            seconds = np.where(is_date, dates, seconds)
            is_small &= ~is_date
    if layout == SERIAL:
        is_serial = (counts > 0) & (counts < SERIAL_END)
        seconds = np.where(is_serial, np.round((counts - SERIAL_1970) * DAY), seconds)
        is_small &= ~is_serial
    remedy = "if it is a spreadsheet's serial date, format its column as dates"
    refuse_any(is_small, cells, f"is too small to be a time; {remedy}")
    return seconds


def _epoch_seconds(counts: np.ndarray, has_dates: bool = True) -> np.ndarray:
    """Tells the unit by size, and for dates near 1970, where size cannot, by their whole days."""
    for _finer_unit in ("ms", "us", "ns"):
        is_finer = np.abs(counts) > EPOCH_SECONDS
        if has_dates:
            is_usual = (counts > USUAL_SECONDS[0]) & (counts < USUAL_SECONDS[1])
            is_finer |= (np.floor(counts / (1000 * DAY)) * (1000 * DAY) == counts) & ~is_usual
            is_finer &= np.floor(counts / DAY) != LAST_DAY / DAY
        counts = np.where(is_finer, counts / 1000, counts)
    return counts


def _problem(layout: str | None) -> str:
    if layout and layout != SERIAL:
        return f"is not a time like {layout!r}, nor in ISO 8601"
    return (
        "is not an ISO 8601 time such as 2024-05-31 18:30:00, nor a real date whose day and month "
        "cannot be mistaken; in training, --time-format states another layout"
    )


def _from_digits(numbers: pa.Array) -> pa.Array:
    text = pc.ascii_rpad(numbers.cast(pa.string()), 14, "0")
    for place, mark in zip((12, 10, 8, 6, 4), "::T--", strict=True):
        text = pc.binary_replace_slice(text, place, place, mark)
    return text.cast(pa.timestamp("us"))


def _from_words(text: pa.Array, layout: str | None) -> pa.Array:
    parts = date_parts(text)
    year, month, day = _date(parts, date_order(layout))
    hour, minute, second = (part_numbers(parts[name]) for name in ("hour", "minute", "second"))
    half = pc.index_in(pc.ascii_lower(parts["half"]), pa.array(["a", "p"])).fill_null(-1).to_numpy()
    hour = np.where((half < 0) | (hour > 12), hour, hour % 12 + 12 * half)
    digits = year * 10**10 + month * 10**8 + day * 10**6 + hour * 10**4 + minute * 100 + second
    local = _from_digits(pc.ascii_lpad(pa.array(digits).cast(pa.string()), 14, "0"))
    # Arrow reads an offset only as the end of a time.
    offset = pc.if_else(pc.equal(parts["offset"], ""), "Z", parts["offset"])
    shift = pc.binary_join_element_wise("1970-01-01T00", offset, "").cast(pa.timestamp("us", "UTC"))
    zone = pc.index_in(pc.ascii_lower(parts["zone"]), pa.array(list(ZONES))).fill_null(len(ZONES))
    east = np.array([*ZONES.values(), 0])[zone.to_numpy()] * 3600 * 10**6
    fraction = pc.ascii_rpad(parts["fraction"], 6, "0")
    micros = sum(part.cast(pa.int64()).to_numpy() for part in (local, shift, fraction))
    return pa.array(micros - east, pa.timestamp("us"))


def _date(parts: dict[str, pa.Array], order: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the year, month and day. The month is 0 where they cannot be told."""
    a, b, c = (part_numbers(parts[name]) for name in "abc")
    first, third = (pc.binary_length(parts[name]).fill_null(0).to_numpy() for name in "ac")
    is_a_name, is_b_name = (np.asarray(pc.ascii_is_alpha(parts[n]).fill_null(False)) for n in "ab")
    year_first = ~is_a_name & ((first == 4) | (order == "ymd") & (third < 4))
    is_open = ~(year_first | is_a_name | is_b_name)
    if order in ("dmy", "mdy"):
        month_first, is_told = is_a_name | is_open & (order == "mdy"), np.True_
    else:
        month_first = is_a_name | is_open & (b > 12)
        is_told = ~is_open | (third == 4) & ((a > 12) | (b > 12) | (a == b))
    year, day = np.where(year_first, a, c), np.where(year_first, c, np.where(month_first, b, a))
    # strptime's rule for years of two digits.
    year += np.where(np.where(year_first, first, third) == 4, 0, np.where(year < 69, 2000, 1900))
    is_told = is_told & (day < 32) & ~(is_a_name & is_b_name)
    return year, np.where(is_told, np.where(month_first, a, b), 0), day


def _seconds(times: pa.Array) -> np.ndarray:
    micros = times.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    seconds = micros.to_numpy(zero_copy_only=False) / 1e6
    # float64 would round the last microsecond of the year 9999 into the next day.
    return np.asarray(np.minimum(seconds, LAST_DAY + DAY - 0.001))


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))
