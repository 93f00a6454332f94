"""A limit on the CPU time of scoring, which the server sets for each request.

Rows and list items are charged in advance, so that too many are refused at once. What only shows
in the reading, such as values that need the slow parser, is caught by the clock.
"""

from contextvars import ContextVar
from time import thread_time
from typing import NamedTuple


class Costs(NamedTuple):
    """The CPU seconds that a model takes for one row, and for one item of a list."""

    row: float
    item: float


class OverBudget(Exception):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds  # that the work would take, or more


class Budget:
    """Limits the scoring that this thread does within the `with` block."""

    def __init__(self, seconds: float, costs: Costs) -> None:
        self._seconds, self._costs = seconds, costs

    def __enter__(self) -> None:
        self._token, self._started = _current.set(self), thread_time()

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def expect(self, rows: int, items: int) -> None:
        self._allow(rows * self._costs.row + items * self._costs.item)

    def check(self, done: float = 1.0) -> None:
        """Stop if the time is up, or if it will be far past that once all the rows are `done`."""
        used = thread_time() - self._started
        # Rows differ in their work, so trust neither a short start nor a narrow miss.
        if done > 1 / 20 and used > self._seconds / 5 and used / done > 2 * self._seconds:
            raise OverBudget(2 * self._seconds)
        self._allow(used)

    def _allow(self, seconds: float) -> None:
        if seconds > self._seconds:
            raise OverBudget(seconds)


_current: ContextVar[Budget | None] = ContextVar("budget", default=None)
current_budget = _current.get
