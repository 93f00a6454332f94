"""The label column to zeros and ones."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import listing
from ctrkit.features.cells import CellError, as_clean_text, as_text, refuse_any
from ctrkit.features.lists import as_lists, is_list

_CLICKS = {"1", "true", "yes"}
_NON_CLICKS = {"0", "-1", "false", "no"}


class LabelReader:
    """Remembers the values that it has met, so that a third one is refused in any later block."""

    def __init__(self, values: Sequence[str] = (), may_be_missing: bool = False) -> None:
        """`values` holds the spelling of a click and then of none, as far as they are known."""
        self.values = [_canonical(value) for value in values]
        self._may_be_missing = may_be_missing
        self._usual_seen: list[str] = []

    def __call__(self, cells: pa.Array) -> np.ndarray:
        if is_list(cells.type):  # a PaddleRec slot
            lengths, items = as_lists(cells, "")
            refuse_any(lengths != 1, cells, "is no label; every row needs exactly one")
            cells = items
        if not pa.types.is_primitive(cells.type) or pa.types.is_null(cells.type):
            cells = as_text(cells)
        coded = pc.dictionary_encode(cells, null_encoding="encode")
        positions = coded.indices.to_numpy()
        spellings = as_clean_text(coded.dictionary).to_pylist()
        labels = np.zeros(len(spellings), np.float32)
        for position, spelling in enumerate(spellings):
            if spelling is None and self._may_be_missing:
                labels[position] = np.nan
            elif spelling is None:
                refuse_any(positions == position, cells, "is no label; every row needs one")
            elif (label := self._label(_canonical(spelling))) is not None:
                labels[position] = label
            else:
                seen = dict.fromkeys([*self.values, *self._usual_seen, *filter(None, spellings)])
                raise CellError(
                    int((positions == position).argmax()),
                    f"{spelling!r:.60} does not fit a label of two values: 0/1, -1/1, true/false, "
                    "yes/no, or any two with --positive (counts of clicks need --impressions); "
                    f"seen so far: {listing(seen, 6)}",
                )
        return labels[positions]

    def _label(self, value: str) -> bool | None:
        if self.values:
            if len(self.values) == 1 and value not in self.values:
                self.values.append(value)
            return value == self.values[0] if value in self.values else None
        if value not in _CLICKS | _NON_CLICKS or {"0", "-1"} <= {value, *self._usual_seen}:
            return None
        if value not in self._usual_seen:
            self._usual_seen.append(value)
        return value in _CLICKS


def _canonical(spelling: str) -> str:
    try:
        return f"{float(spelling):.17g}"
    except ValueError:
        return spelling.strip().casefold()
