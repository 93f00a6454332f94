"""Where each request runs, so that long ones hold up neither short ones nor the event loop."""

import asyncio
import gc
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pydantic_core import from_json

from ctrkit._runtime.budget import Budget, Costs, OverBudget
from ctrkit.features.kinds.registry import kind_of
from ctrkit.scorer import Scorer
from ctrkit.serving.options import Options
from ctrkit.serving.refusal import Refusal

Answer = TypeVar("Answer")
# CPU seconds. A thread costs more than a request of the first kind, so the event loop runs it.
_INLINE, _SHORT = 0.005, 0.1
# In each of the other two lanes. More would only take the interpreter lock from the event loop.
_THREADS = 2
_SECONDS_PER_BYTE = 6e-8  # of parsing, for the densest JSON
# Lists and objects are the dearest part of JSON, and real requests have far fewer than this.
_BYTES_PER_BRACKET = 8
# After a turn of scoring with too little rest, the event loop pauses to accept connections.
_TURN, _PAUSE = 0.02, 0.002
_TIMED_ROWS, _TIMED_ITEMS = 128, 32


class Lanes:
    """A request starts in the quickest lane, and moves on once it proves too much for that."""

    def __init__(self, options: Options) -> None:
        max_work = self._max_work = options.max_work
        self._max_queue = options.max_queue
        self._max_brackets = max(options.max_body, Options.max_body) // _BYTES_PER_BRACKET
        self._lanes = [
            (min(_INLINE, max_work), None),
            (min(_SHORT, max_work), ThreadPoolExecutor(_THREADS)),
            (max_work, ThreadPoolExecutor(_THREADS)),
        ]
        self._waiting, self._turn, self._last_scored = 0, 0.0, 0.0
        self._parsing, self._next_parse = threading.Lock(), 0.0

    def check_room(self) -> None:
        if self._waiting >= self._max_queue:
            raise Refusal(503, f"{self._max_queue} requests are waiting already; try again")

    async def run(self, raw: bytes, costs: Costs, answer: Callable[[Any], Answer]) -> Answer:
        """Parse the JSON in `raw`, and `answer` it."""
        self.check_room()
        self._waiting += 1
        try:
            # Let every request that has arrived be counted, and refused if need be, first.
            await asyncio.sleep(0)
            needed = min(len(raw) * _SECONDS_PER_BYTE, _SHORT, self._max_work)
            for seconds, pool in self._lanes:
                if needed > seconds:
                    continue
                try:
                    if pool is None:
                        return await self._inline(raw, Budget(seconds, costs), answer)
                    return await asyncio.wrap_future(
                        pool.submit(self._in_thread, raw, Budget(seconds, costs), answer)
                    )
                except OverBudget as over:
                    needed = over.seconds
            raise Refusal(
                413,
                f"this request would take about {needed:.2g} s of CPU time or more, and the limit "
                f"of work is {self._max_work:g} s; send fewer rows or shorter lists",
            )
        finally:
            self._waiting -= 1

    async def _inline(self, raw: bytes, budget: Budget, answer: Callable[[Any], Answer]) -> Answer:
        while self._turn > _TURN:
            await asyncio.sleep(0)
        started = time.perf_counter()
        self._turn = max(0, self._turn - (started - self._last_scored) * _TURN / _PAUSE)
        try:
            with budget:
                return answer(_parsed(raw))
        finally:
            self._last_scored = time.perf_counter()
            self._turn += self._last_scored - started
            if self._turn > _TURN:
                asyncio.get_running_loop().call_later(_PAUSE, self._end_turn)

    def _end_turn(self) -> None:
        self._turn = 0.0

    def _in_thread(self, raw: bytes, budget: Budget, answer: Callable[[Any], Answer]) -> Answer:
        if raw.count(b"[") + raw.count(b"{") > self._max_brackets:
            limit = f"the limit of {self._max_brackets:,}"
            raise Refusal(413, f"the body opens more lists and objects than {limit}")
        # Parsing never lets go of the interpreter lock, so the others get twice as long after it.
        with self._parsing:
            time.sleep(max(0, self._next_parse - time.perf_counter()))
            started = time.perf_counter()
            gc.disable()  # or it goes through a body of many lists again and again as that grows
            try:
                body = _parsed(raw)
            finally:
                gc.enable()
                ended = time.perf_counter()
                self._next_parse = ended + 2 * (ended - started)
        with budget:
            return answer(body)


def _parsed(raw: bytes) -> Any:
    try:
        return from_json(raw)
    except ValueError as error:
        raise Refusal(400, f"the body is not JSON: {error}") from None


def measure_costs(scorer: Scorer) -> Costs:
    """Time made-up rows. This also warms the model up, so that no request is its slow first."""

    def seconds(items: int) -> float:
        # Every other row is empty, since the graph does only once what all rows have in common.
        filled = {c.name: kind_of(c).timed_value(c, items) for c in scorer.columns}
        rows, times = [filled, dict.fromkeys(filled)] * (_TIMED_ROWS // 2), []
        for _ in range(3):
            started = time.thread_time()
            scorer.predict(rows)
            times.append(time.thread_time() - started)
        return min(times) / _TIMED_ROWS

    row, items = seconds(1), _TIMED_ITEMS * len(scorer.layout.lists)
    return Costs(row, max(seconds(_TIMED_ITEMS) - row, 0) / items if items else 0)
