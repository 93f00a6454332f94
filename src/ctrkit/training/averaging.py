"""An exponential average of recent weights, which is what gets validated and saved."""

import copy
import math
from typing import Any

from ctrkit.ensemble.network import NetworkMember

# Each update passes over the whole table, so there are only a few within the average's span.
_UPDATES_PER_SPAN = 16


class Average:
    def __init__(self, live: NetworkMember, span_rows: float) -> None:
        """With a span of 0, `mean` is the live one."""
        self._live, self._span_rows = live, span_rows
        self.mean = copy.deepcopy(live) if span_rows else live
        self._pending = self._seen = 0

    def advance(self, rows: int) -> None:
        self._pending += rows
        if self._pending >= self._span_rows / _UPDATES_PER_SPAN:
            self.catch_up()

    def catch_up(self) -> None:
        if self.mean is self._live or not self._pending:
            return
        self._seen += self._pending
        # Early on the span is short, so that the untrained weights are soon forgotten.
        share = 1 - math.exp(-self._pending / min(self._span_rows, self._seen / 4))
        self._pending = 0
        for mean, live in zip(self.mean.tensors(), self._live.tensors(), strict=True):
            if mean.is_floating_point():
                mean.lerp_(live, share)

    def state(self) -> dict[str, Any]:
        mean = None if self.mean is self._live else self.mean.state()
        return {"mean": mean, "pending": self._pending, "seen": self._seen}

    def restore(self, state: dict[str, Any]) -> None:
        self._pending, self._seen = state["pending"], state["seen"]
        if state["mean"]:
            self.mean.restore(state["mean"])
