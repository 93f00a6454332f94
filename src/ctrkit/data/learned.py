"""What a model remembers of the rows that it has learned."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ctrkit._runtime.checks import check_array, check_integer, check_number, require
from ctrkit.data import overlap
from ctrkit.data.fingerprints import FINGERPRINT, GROUP, FileSums, as_records
from ctrkit.data.row_filter import ROW, ReadCounts, Seen, by_minute
from ctrkit.features.rows import Rows
from ctrkit.features.schema import Schema

_NONE, _NO_GROUPS = np.empty(0, np.uint64), np.empty(0, np.uint32)
MOST_RECENT, MOST_OLDER = 1 << 20, 1 << 19


class Repeats(NamedTuple):
    rows: np.ndarray  # a mask of the log's rows that were learned
    hidden: int = 0  # about so many more were too, but lie scattered among fresh ones


class Learned(NamedTuple):
    """Fingerprints of the latest rows, of a sample of the older ones, and of whole files."""

    marks: Sequence[str] = ()  # the fingerprints of files
    until: float | None = None  # under a label delay, the last time learned
    recent: np.ndarray = _NONE  # in the order in which they were read
    last: int = 0  # how many of those came from the last log
    older: np.ndarray = _NONE
    stride: int = 1  # the rows that each of `older` stands for
    # The `until` of a model that kept no fingerprints, up to which every row counts as learned.
    unrecorded_until: float | None = None
    # The group hash of each fingerprint. They are empty if no row had a group id.
    recent_groups: np.ndarray = _NO_GROUPS
    older_groups: np.ndarray = _NO_GROUPS

    def __eq__(self, other: object) -> bool:
        equal: Callable[..., bool] = np.array_equal
        return isinstance(other, Learned) and all(map(equal, self, other))

    def state(self) -> dict[str, Any]:
        return {
            "marks": list(self.marks),
            "until": self.until,
            "recent": self.recent,
            "last": self.last,
            "older": self.older,
            "stride": self.stride,
            "unrecorded_until": self.unrecorded_until,
            "recent_groups": self.recent_groups,
            "older_groups": self.older_groups,
        }

    @classmethod
    def from_state(cls, saved: dict[str, Any]) -> "Learned":
        """Raises a ValueError if `saved` is not valid. Format 1 has only `marks` and `until`."""
        what = "the record of learned rows"
        marks, until, unrecorded = saved["marks"], saved["until"], saved.get("unrecorded_until")
        require(all(type(mark) is str for mark in marks), what)
        for time in (until, unrecorded):
            check_number(0 if time is None else time, what)
        if "recent" not in saved:
            return cls(marks, until)
        recent, older = (check_array(saved[key], what, np.uint64) for key in ("recent", "older"))
        check_integer(saved["last"], what, 0, len(recent))
        check_integer(saved["stride"], what, 1, 2**40)
        groups = [
            check_array(saved[f"{key}_groups"], what, np.uint32) for key in ("recent", "older")
        ]
        require(len(groups[0]) in (0, len(recent)) and len(groups[1]) in (0, len(older)), what)
        return cls(marks, until, recent, saved["last"], older, saved["stride"], unrecorded, *groups)

    @property
    def assumed_until(self) -> float | None:
        return self.unrecorded_until if len(self.recent) + len(self.older) else self.until

    def adding(
        self, read_counts: ReadCounts, schema: Schema | None = None, unlearned: Iterable[Rows] = ()
    ) -> "Learned":
        """Add the rows of a first training, by the columns that `schema` has kept."""
        seen = read_counts.seen(schema)
        if held_out := [rows[ROW].copy() for rows in unlearned]:
            return self.with_rows(seen.without(np.concatenate(held_out)), {}, None)
        return self.with_rows(seen, read_counts.files.marks(), read_counts.until)

    def with_rows(self, seen: Seen, marks: Iterable[str], until: float | None) -> "Learned":
        recent, older = self._records()
        leaving, last = seen.fingerprints, 0
        if seen.stride == 1:
            leaving, recent = np.split(np.vstack([recent, seen.fingerprints]), [-MOST_RECENT])
            last = min(len(seen.fingerprints), len(recent))
        stride = max(self.stride, seen.stride)
        older = np.vstack([older[:: stride // self.stride], leaving[:: stride // seen.stride]])
        while len(older) > MOST_OLDER:
            older, stride = older[::2], 2 * stride
        groups = recent[:, GROUP], older[:, GROUP]
        return Learned(
            list(dict.fromkeys([*self.marks, *marks])),
            max((time for time in (self.until, until) if time is not None), default=None),
            recent[:, FINGERPRINT].copy(),
            last,
            older[:, FINGERPRINT].copy(),
            stride,
            self.assumed_until,
            *(ids.astype(np.uint32) if ids.any() else _NO_GROUPS for ids in groups),
        )

    def repeats(self, seen: Seen, files: FileSums, schema: Schema) -> Repeats:
        """Find the learned rows of a log. `seen` must have all its rows."""
        new, hidden = seen.fingerprints, 0
        kind = overlap.LogKind(bool(schema.time), bool(schema.named("impressions")))
        found = self._in_known_files(seen, files, schema)
        expected = np.zeros(len(new), bool) if seen.is_early is None else seen.is_early
        # Among all logs together, chance would hide a repeat of the last one.
        recent, older = self._records()
        earlier, last = np.split(recent, [len(recent) - self.last * (not kind.is_timed)])
        for old, stride in ((last, 1), (earlier, 1), (older, self.stride)):
            rest = np.flatnonzero(~found)
            matches = overlap.repeats(old, new[rest], kind, expected[rest])
            if stride > 1 and (count := int(matches.sum())):
                stretches = overlap.between(matches, by_minute(new[rest], kind.is_timed), stride)
                if abs(stretches.sum() / stride - count) <= 0.1 * count + 4 * count**0.5:
                    matches = stretches
                else:
                    hidden = min(count * stride, len(rest)) - count
            found[rest[matches]] = True
        return Repeats(found, hidden)

    def _records(self) -> tuple[np.ndarray, np.ndarray]:
        return as_records(self.recent, self.recent_groups), as_records(
            self.older, self.older_groups
        )

    def _in_known_files(self, seen: Seen, files: FileSums, schema: Schema) -> np.ndarray:
        marks, known = files.marks(), set(self.marks)
        if not schema.named("impressions"):  # the first format's marks left out the weights
            marks |= files.marks(weighted=False)
        found = np.zeros(len(seen.fingerprints), bool)
        for name in {name for mark, name in marks.items() if mark in known}:
            rows = np.repeat([name in (None, n) for n, _ in seen.runs], [c for _, c in seen.runs])
            if overlap.surprise(seen.fingerprints[rows, FINGERPRINT]) >= overlap.LEAST_SURPRISE:
                found |= rows
        return found
