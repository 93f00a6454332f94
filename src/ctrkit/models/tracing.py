"""A readers-writer lock between passes through networks and the tracing of an export.

While PyTorch traces a network it sets flags for the whole process, which change how every other
network computes, and it cannot trace two at once.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ctrkit._runtime.forking import in_children


class _Gate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._entry, self._changed, self._running = threading.Lock(), threading.Condition(), 0

    @contextmanager
    def running(self) -> Iterator[None]:
        """Hold this during a pass through a network. Threads share it; it is not reentrant."""
        with self._entry, self._changed:
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Hold this during a trace. It waits for running passes, and blocks new ones."""
        with self._entry:
            with self._changed:
                self._changed.wait_for(lambda: self._running <= 0)
            yield


_GATE = _Gate()
running, tracing = _GATE.running, _GATE.tracing
in_children(_GATE.reset)
