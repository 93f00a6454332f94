"""What the table has learned about each value."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import SettingsError
from ctrkit.features.vocabulary import FIRST_CODE, Vocabulary

_BLOCK = 1 << 18


def learned_vectors(ensemble: Ensemble) -> Iterator[pa.RecordBatch]:
    """Yields a row for each column, member and value that has an embedding."""
    encoder, is_empty = ensemble.encoder, True
    coders = {(c.name, ""): encoder.coders.get(c.vocabulary) for c in encoder.schema.features}
    for place, field in encoder.categories.items():
        coder, first_row = coders.get(field.key), encoder.first_rows[place]
        if not isinstance(coder, Vocabulary):
            continue
        # A lower min_count can admit a waiting value before any log has spelled it again.
        values = coder.values()
        has_text = pc.binary_length(values).to_numpy() > 0
        kept = np.flatnonzero(field.row_of_code[FIRST_CODE:] * has_text)
        for member, table in enumerate(m.table for m in ensemble.members if m.table):
            for start in range(0, len(kept), _BLOCK):
                places, is_empty = kept[start : start + _BLOCK], False
                found = table.weights[first_row + field.row_of_code[FIRST_CODE + places]]
                cells = {
                    "column": pa.repeat(field.key[0], len(places)),
                    "value": values.take(places),
                    "member": pa.repeat(member, len(places)),
                }
                if size := table.width - table.needs.linear:
                    cells["vector"] = pa.FixedSizeListArray.from_arrays(
                        found[:, :size].ravel(), size
                    )
                if table.needs.linear:
                    cells["first_order"] = found[:, -1]
                yield pa.record_batch(cells)
    if is_empty:
        raise SettingsError("this model has no vocabulary of values, so no vectors to export")
