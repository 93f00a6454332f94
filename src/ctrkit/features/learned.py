"""What a model remembers of the logs that it has learned."""

from collections.abc import Sequence
from typing import NamedTuple

from ctrkit.features.intake import Tally


class Learned(NamedTuple):
    """Which logs a model has learned from."""

    marks: Sequence[str] = ()
    until: float | None = None  # under a label delay, the last time learned

    def adding(self, tally: Tally) -> "Learned":
        times = (time for time in (self.until, tally.until) if time is not None)
        return Learned([*self.marks, *tally.marks()], max(times, default=None))

    def repeats(self, tally: Tally) -> list[str]:
        known = set(self.marks)
        return [name for mark, name in tally.marks().items() if mark in known]
