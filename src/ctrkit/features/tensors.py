"""The names of the tensors in the middle of an export, between reading columns and encoding them.

Exports on disk hold these names, so they never change.
"""

from ctrkit.features.schema import Column

CELLS = " cells"  # [K]: canonical text; the first is empty
OWNERS = " owners"  # [K]: the place of each cell's column in `Layout.coded`
CODES = " codes"  # [K]: each cell's code in its column's vocabulary
FOUND = " found"  # [K]: the same, but negative for a value that is too rare to have an embedding

# The element type and the shape of each tensor, by name.
Tensors = dict[str, tuple[type, list[int | None]]]


def padded_scores(output: str) -> str:
    """Names an output before it loses the row that stands in for an empty batch."""
    return f" padded {output}"


def items_of(column: Column) -> str:
    """Names a list's items: [rows, longest] places among the cells, padded with 0."""
    return f" items {column.name}"


def values_of(column: Column) -> str:
    """Names a weighted list's weights or a vector's components: [rows, longest]."""
    return f" values {column.name}"
