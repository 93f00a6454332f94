"""Flags, durations and times of day, which every writer spells in its own way."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FLAG_PAIRS = (("true", "false"), ("1", "0"), ("t", "f"), ("yes", "no"), ("y", "n"), ("on", "off"))
FLAGS = {word: FLAG_PAIRS[0][at] for pair in FLAG_PAIRS for at, word in enumerate(pair)}
FLAGS |= {"1.0": "true", "0.0": "false"}

_AMOUNT = r"-?\d+(?:\.\d+)?"
_ISO = (
    rf"(?P<sign>-?)P(?:(?P<days>{_AMOUNT})D)?(?:T(?:(?P<hours>{_AMOUNT})H)?"
    rf"(?:(?P<minutes>{_AMOUNT})M)?(?:(?P<seconds>{_AMOUNT})S)?)?"
)
# As pandas, Python and SQL write them: 2 days 03:00:00, -1 day, 23:59:50 or 03:00:00.5.
_CLOCK = (
    r"(?:(?P<days>-?\d+) days?,? ?)?"
    r"(?:(?P<sign>[+-]?)(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?)?"
)
_SPARK = (
    r"INTERVAL '(?P<sign>-?)(?P<days>\d+) (?P<hours>\d+):(?P<minutes>\d+):"
    rf"(?P<seconds>{_AMOUNT})' DAY TO SECOND"
)
_UNITS = {
    "days": (86400, "d"),
    "hours": (3600, "h"),
    "minutes": (60, "m"),
    "seconds": (1, "s"),
    "milliseconds": (1e-3, "ms"),
    "microseconds": (1e-6, "[uµ]s"),
    "nanoseconds": (1e-9, "ns"),
}
# As Polars, Go and NumPy write them: 1d 2h, 1m30.5s or 90 seconds.
_WITH_UNITS = "(?P<sign>-?)" + "".join(
    rf"(?:-?(?P<{name}>\d+(?:\.\d+)?) ?(?:{short}|{name}?) ?)?"
    for name, (_, short) in _UNITS.items()
)
# What marks a column as durations. 5m could be a length, and 16:9 a shape.
DURATION = (
    rf"^(-?P({_AMOUNT}D)?T({_AMOUNT}[HMS])+|-?\d+ days?|[0-2]\d:[0-5]\d|INTERVAL '.*' DAY TO SECOND"
    r"|(-?\d+ days?,? )?[+-]?\d+:[0-5]\d:[0-5]\d(\.\d+)?)$"
)
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def respelled_flags(text: pa.Array, true: str = "true", false: str = "false") -> pa.Array:
    """Returns the text with one spelling for yes and one for no."""
    places = pc.index_in(pc.ascii_lower(pc.ascii_trim_whitespace(text)), pa.array(list(FLAGS)))
    meanings = pa.array([true if meaning == "true" else false for meaning in FLAGS.values()])
    return pc.coalesce(meanings.take(places), text)


def is_span(kind: pa.DataType) -> bool:
    """Whether it is a length of time. A time of day is the time since midnight."""
    return bool(pa.types.is_duration(kind) or pa.types.is_time(kind))


def span_seconds(cells: pa.Array) -> pa.Array:
    counts = cells.view(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    return pc.divide(counts.cast(pa.float64(), safe=False), float(_PER_SECOND[cells.type.unit]))


def with_seconds(text: pa.Array) -> pa.Array:
    """Returns clean text with each duration rewritten as its seconds."""
    for pattern in (_ISO, _CLOCK, _SPARK, _WITH_UNITS):
        parts = pc.extract_regex(text, f"^{pattern}$")
        if parts.null_count == len(parts):
            continue
        signs = np.where(pc.equal(parts.field("sign"), "-").fill_null(False), -1, 1)
        total, has_amount = np.zeros(len(text)), np.zeros(len(text), bool)
        for unit in filter(parts.type.names.__contains__, _UNITS):
            is_given = pc.not_equal(parts.field(unit), "").fill_null(False)
            amounts = pc.if_else(is_given, parts.field(unit), "0").cast(pa.float64()).to_numpy()
            sign = 1 if unit == "days" and pattern is _CLOCK else signs
            total += sign * _UNITS[unit][0] * amounts
            has_amount |= np.asarray(is_given)
        text = pc.if_else(has_amount, pa.array(total).cast(pa.string()), text)
    return text
