"""Which column tells when each row happened, and which only repeat it."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.features import cells
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.names import is_entity, is_group, name_words
from ctrkit.features.schema import Column, Schema
from ctrkit.features.times import as_seconds

Sample = Mapping[str, pa.Array]

_ATTRIBUTE_WORDS = {"birth", "birthday", "birthdate", "born", "dob", "signup", "sign", "joined"}
_ATTRIBUTE_WORDS |= {"registered", "registration", "release", "released", "published", "publish"}
_ATTRIBUTE_WORDS |= {"expiry", "expires", "launch", "launched", "listed", "uploaded", "since"}
_ATTRIBUTE_WORDS |= {"installed", "first", "last", "previous", "prev", "checkin", "checkout"}
_EVENT_WORDS = {"event", "impression", "imp", "shown", "served", "request", "auction", "bid"}
_EVENT_WORDS |= {"click", "view", "viewed", "seen", "log", "logged"}
_CLOCK_WORDS = {"time", "timestamp", "ts", "datetime", "utc", "ms"}
_LIFE_WORDS = {"created", "creation", "updated", "modified", "start", "started", "end"}
_CALENDAR_WORDS = {"dt", "ds", "date", "day", "hour", "hr", "week", "month", "year", "minute"}
_MOST_MISSING = 0.01
_LEAST_IDS = 50  # fewer values may be the days of a month
_DAY = 86400


def event_time(schema: Schema, sample: Sample) -> str | None:
    """Returns the timestamp that best has a time of day, orders the file, and names an event."""
    ranks, times = {}, {}
    for column in schema.features:
        if (seconds := _seconds(column, sample)) is None:
            continue
        known = seconds[~np.isnan(seconds)]
        words = set(name_words(column.name))
        if len(known) < (1 - _MOST_MISSING) * len(seconds) or words & _ATTRIBUTE_WORDS:
            continue
        steps = np.diff(known)
        is_sorted = min((steps < 0).sum(), (steps > 0).sum()) <= 0.01 * len(steps)
        is_named = bool(words) and words - {"at"} <= _EVENT_WORDS | _CLOCK_WORDS
        is_entity_time = is_entity(column.name, anywhere=True) and (
            words & _LIFE_WORDS or not (is_sorted or words & _EVENT_WORDS)
        )
        if is_named or not (is_entity_time or _follows_an_id(column, seconds, schema, sample)):
            ranks[column.name] = (known % _DAY).any(), is_sorted, is_named, len(np.unique(known))
            times[column.name] = seconds
    for name, seconds in times.items():  # the hour under which a log is filed is sorted too
        if any(_is_hour_of(seconds, finer) for finer in times.values()):
            del ranks[name]
    return max(ranks, key=ranks.__getitem__, default=None)


def without_repeated_dates(schema: Schema, sample: Sample, partitions: Collection[str]) -> Schema:
    """A log is filed under the date of its event time, which a row to score does not carry."""
    if not schema.time or (times := _seconds(schema.column(schema.time), sample)) is None:
        return schema

    def is_repeat(column: Column) -> bool:
        if column.name == schema.time or column.is_declared or not column.is_feature:
            return False
        words = name_words(column.name)
        if column.name in partitions and schema.time not in partitions:
            return kind_of(column).is_time or bool(_CALENDAR_WORDS.intersection(words[-1:]))
        if (dates := _seconds(column, sample)) is None or len(dates) != len(times):
            return False
        # A date may be of any time zone, and a few rows are filed late.
        since = times - dates
        return not (dates % _DAY).any() and np.mean(np.abs(since - _DAY / 2) < 1.1 * _DAY) > 0.99

    reason = f"repeats the date of {schema.time!r}"
    columns = (
        replace(column, kind="ignored", reason=reason) if is_repeat(column) else column
        for column in schema.columns
    )
    return replace(schema, columns=tuple(columns))


def _seconds(column: Column, sample: Sample) -> np.ndarray | None:
    if kind_of(column).is_time:
        with suppress(cells.CellError):  # the parser names the place
            return as_seconds(sample[column.name], column)
    return None


def _is_hour_of(hours: np.ndarray, times: np.ndarray) -> bool:
    if len(hours) != len(times) or (hours % 3600 > 0).any() or not (times % 3600 > 0).any():
        return False
    return bool(np.mean(np.abs(times - hours) < 0.6 * _DAY) > 0.98)  # in any time zone


def _follows_an_id(time: Column, seconds: np.ndarray, schema: Schema, sample: Sample) -> bool:
    """Whether the time follows an id that recurs all through the file, as an ad's would."""
    times, is_life_event = len(np.unique(seconds)), _LIFE_WORDS.intersection(name_words(time.name))
    for column in schema.features:
        name, text = column.name, sample[column.name]
        if not kind_of(column).may_identify or is_group(name):
            continue
        if text.type != pa.string() or len(text) != len(seconds):
            continue
        codes = pc.dictionary_encode(text, null_encoding="encode").indices.to_numpy()
        sizes, runs = np.bincount(codes), 1 + np.count_nonzero(np.diff(codes))
        # Shuffled requests are scattered too, but none is far more popular than the rest.
        is_uneven = sizes.max() > 10 * np.median(sizes) and len(sizes) > _LEAST_IDS
        is_scattered = len(sizes) < 0.8 * runs and (is_life_event or is_uneven)
        is_named = len(sizes) < 0.8 * len(codes) and is_entity(name)
        if 1 < times <= len(sizes) and (is_named or is_scattered):
            time_of_code = np.empty(len(sizes))
            time_of_code[codes] = seconds
            if np.mean(time_of_code[codes] == seconds) > 0.99:
                return True
    return False
