"""Leave out the columns that would waste or spoil a run, unless the user declared them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.profile import Profile
from ctrkit.features.rows import TIME, Key
from ctrkit.features.schema import Column, Schema

# With fewer rows than this, any of the patterns below can be chance.
_LEAST_ROWS = 50
_LEAST_CLICKS = 10


def screen(schema: Schema, profile: Profile) -> Schema:
    if schema.time and len(set(profile.ranges[TIME])) == 1:  # such as the date of a daily log
        schema = replace(schema, time=None)
    return _without(_uselessness, schema, profile)


def screen_leaks(schema: Schema, profile: Profile) -> Schema:
    """`profile` is of one target."""
    return _without(_leak, schema, profile)


def _without(
    flaw: Callable[[Column, Profile], str | None], schema: Schema, profile: Profile
) -> Schema:
    def screened(column: Column) -> Column:
        is_declared = column.is_declared or column.shares
        if column.is_feature and not is_declared and (reason := flaw(column, profile)):
            return replace(column, kind="ignored", reason=reason)
        return column

    if profile.rows < _LEAST_ROWS:
        return schema
    return replace(schema, columns=tuple(map(screened, schema.columns)))


def _key(column: Column) -> Key:
    return kind_of(column).keys(column)[0]


def _leak(column: Column, profile: Profile) -> str | None:
    classes = np.array([profile.rows - profile.classes[1], profile.classes[1]])
    present = classes - profile.missing[_key(column)]
    for side, name in ((1, "clicks"), (0, "non-clicks")) if classes.min() >= _LEAST_CLICKS else ():
        if present[side] >= classes[side] / 2 and present[1 - side] <= present[side] / 1000:
            return f"filled only for {name}, which gives the label away"
    return None


def _uselessness(column: Column, profile: Profile) -> str | None:
    missing = profile.missing[_key(column)]
    if missing.sum() == profile.rows:
        return "always empty"
    return None if missing.any() else kind_of(column).flaw(column, profile)
