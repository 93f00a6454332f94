"""Arrow columns of any type to seconds since 1970."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.features.cells import CellError, as_clean_text, convert_cells
from ctrkit.features.numbers import as_numbers

# A cast that fails takes Arrow longer for each cell than one that works, so a few go first.
_PROBED = 8
EPOCH_SECONDS = 1e11  # the year 5138; larger counts are of a finer unit


def as_seconds(cells: pa.Array, time_format: str | None = None) -> np.ndarray:
    """Returns seconds since 1970 in UTC, or NaN if missing. A time without a zone is in UTC."""
    is_native = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    if time_format and not is_native:
        parse = partial(pc.strptime, format=time_format, unit="us")
        cells = convert_cells(as_clean_text(cells), parse, f"is not a time like {time_format!r}")
    elif not is_native:
        try:
            as_numbers(cells.drop_null()[:_PROBED])
            return _epoch_seconds(as_numbers(cells))
        except CellError:
            problem = "is not an ISO 8601 time such as 2024-05-31 18:30:00"
            cells = convert_cells(as_clean_text(cells), _parse_times, problem)
    micros = cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return np.asarray(micros.to_numpy(zero_copy_only=False) / 1e6)


def _epoch_seconds(counts: np.ndarray) -> np.ndarray:
    for _finer_unit in ("ms", "us", "ns"):
        counts = np.where(np.abs(counts) > EPOCH_SECONDS, counts / 1000, counts)
    return counts


def _parse_times(text: pa.Array) -> pa.Array:
    try:
        return text.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:  # Arrow wants a zone on all or on none, and whole microseconds
        text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")
        text = pc.replace_substring_regex(text, r"^([\d-]{10})$", r"\1T00")
        text = pc.replace_substring_regex(text, r"([T ][\d:.]+)( ?UTC)?$", r"\1Z")
        return text.cast(pa.timestamp("us", "UTC"))
