"""Leave out the columns that would waste or spoil a run, unless the user declared them."""

from dataclasses import replace

import numpy as np

from ctrkit.features.profile import Profile
from ctrkit.features.rows import TIME
from ctrkit.features.schema import DECLARED, Column, Schema
from ctrkit.features.vocabulary import FIRST_CODE

# With fewer rows than this, any of the patterns below can be chance.
_LEAST_ROWS = 50
_LEAST_CLICKS = 10


def screen(schema: Schema, profile: Profile) -> Schema:
    def screened(column: Column) -> Column:
        is_declared = column.reason == DECLARED or column.shares
        if column.is_feature and not is_declared and (flaw := _flaw(column, profile)):
            return Column(column.name, "ignored", flaw)
        return column

    if schema.time and len(set(profile.ranges[TIME])) == 1:  # such as the date of a daily log
        schema = replace(schema, time=None)
    if profile.rows < _LEAST_ROWS:
        return schema
    return replace(schema, columns=tuple(map(screened, schema.columns)))


def _flaw(column: Column, profile: Profile) -> str | None:
    key = (column.name, "hour" if column.kind == "timestamp" else "")
    missing = profile.missing[key]
    classes = np.array([profile.rows - profile.classes[1], profile.classes[1]])
    present = classes - missing
    if not present.any():
        return "always empty"
    if classes.min() >= _LEAST_CLICKS:
        for side, name in ((1, "clicks"), (0, "non-clicks")):
            if present[side] >= classes[side] / 2 and present[1 - side] <= present[side] / 1000:
                return f"filled only for {name}, which gives the label away"
    if column.kind not in ("number", "category", "id") or missing.any():
        return None
    if column.kind == "number":
        low, high = profile.ranges[key]
        sample = profile.samples[key]
        counts_rows = high - low == profile.rows - 1 and len(np.unique(sample)) == len(sample)
        return "constant" if low == high else "numbers the rows" if counts_rows else None
    distinct = np.count_nonzero(profile.counts[key][FIRST_CODE:])
    return (
        "constant"
        if distinct == 1
        else "differs on every row"
        if distinct == profile.rows
        else None
    )
