"""Flags and durations in a column of numbers."""

import numpy as np
import pyarrow as pa

from ctrkit.features.cells import as_clean_text, as_released, as_text
from ctrkit.features.schema import Column
from ctrkit.features.spellings import is_span, respelled_flags, span_seconds, with_seconds


def as_quantities(raw: pa.Array, column: Column) -> pa.Array:
    """Returns the cells with 1 and 0 for a flag's words, and seconds for durations."""
    if column.keeps_units:
        return as_released(raw)
    if is_span(raw.type):
        return span_seconds(raw)
    if pa.types.is_primitive(raw.type):
        return raw
    if column.is_duration:
        return with_seconds(as_clean_text(raw))
    if column.ignore_case and _may_hold_words(text := as_text(raw)):
        return respelled_flags(text, "1", "0")
    return raw


def _may_hold_words(text: pa.Array) -> bool:
    return bool(np.frombuffer(text.buffers()[2] or b"", np.uint8).max(initial=0) >= ord("A"))
