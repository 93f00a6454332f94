"""Whether the callers of one model can call another."""

from collections.abc import Iterator

from ctrkit.errors import listing
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.schema import Schema


def breaking_changes(old: Schema, new: Schema) -> Iterator[str]:
    known = {column.name.casefold(): column for column in old.features}
    known |= {column.name: column for column in old.features}
    pairs = [(known.get(c.name) or known.get(c.name.casefold()), c) for c in new.features]
    if added := [after.name for before, after in pairs if before is None]:
        yield f"it needs columns that the old one did not: {listing(added)}"
    changed = [
        after.name
        for before, after in pairs
        if before and not kind_of(after).accepts(after, before, kind_of(before))
    ]
    if changed:
        yield f"it needs another kind of value in {listing(changed)}"
    # One target's scores have another form than those of several, and the first is the default.
    is_kept = old.targets[0] == new.targets[0] and set(old.targets.outputs) <= set(
        new.targets.outputs
    )
    if not is_kept:
        yield f"it predicts {listing(new.targets)} instead of {listing(old.targets)}"
