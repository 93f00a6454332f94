"""Prometheus metrics, summed over the workers.

A request only appends to a queue. A background thread does the counting. Each worker holds its
totals in memory and copies them to the shared folder, so a cleaning of that loses nothing.
"""

import secrets
import threading
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import INF, floatToGoString

from ctrkit.features.vocabulary import MISSING_CODE, UNKNOWN_CODE
from ctrkit.serving.folder import Note, read_note
from ctrkit.serving.versions import FAILED, INCOMPATIBLE, Served

Item = TypeVar("Item")
Totals = Counter[tuple[Any, ...]]  # by a name and its labels
_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, INF)


class Metrics:
    def __init__(self, folder: Path) -> None:
        self._path = folder / f"totals-{secrets.token_hex(8)}.json"
        self._note, self._lock = Note(self._path), threading.Lock()
        self.requests: deque[tuple[str, int, float]] = deque()
        self._cells: deque[tuple[list[str], np.ndarray, np.ndarray]] = deque()
        self._totals: Any = Totals()
        self._workers: dict[Path, list[Any]] = {}  # the last that each one noted

    def watch(self, served: Served) -> None:
        columns = [column.name for column in served.scorer.layout.coded]
        served.scorer.observer = lambda owners, codes: self._cells.append((columns, owners, codes))

    def count(self) -> None:
        with self._lock:
            self._count()

    def page(self, served: Served, problem: str) -> bytes:
        with self._lock:  # which also keeps many scrapes from competing with the event loop
            self._count()
            with suppress(OSError):
                for path in set(self._path.parent.glob("totals-*.json")) - {self._path}:
                    self._workers[path] = read_note(path) or self._workers.get(path, [])
            totals: Any = Totals()
            for noted in self._workers.values():
                totals.update({tuple(key): total for key, total in noted})
            return generate_latest(_Page(totals, served.version, problem))

    def _count(self) -> None:
        totals = self._totals
        for route, status, seconds in _drained(self.requests):
            totals["requests", route, str(status)] += 1
            totals["bucket", route, bisect_left(_SECONDS, seconds)] += 1
            totals["seconds", route] += seconds
        by_model: dict[int, list[tuple[list[str], np.ndarray, np.ndarray]]] = {}
        for observed in _drained(self._cells):
            by_model.setdefault(id(observed[0]), []).append(observed)
        for group in by_model.values():
            columns = group[0][0]
            owners, codes = (np.concatenate([observed[at] for observed in group]) for at in (1, 2))
            for name, chosen in (
                ("values", codes != MISSING_CODE),
                ("unseen", codes == UNKNOWN_CODE),
            ):
                counts = np.bincount(owners[chosen], minlength=len(columns))
                for column, count in zip(columns, counts.tolist(), strict=True):
                    totals[name, column] += count
        self._workers[self._path] = noted = list(totals.items())
        with suppress(OSError):  # on a full disk, the others go on with the last totals
            self._note.keep(noted)


class _Page(Collector):
    def __init__(self, totals: Totals, version: str, problem: str) -> None:
        self._totals, self._version, self._problem = totals, version, problem

    def collect(self) -> Iterator[Metric]:
        for key, name, text, labels in (
            ("requests", "ctrkit_requests", "Requests answered.", ["route", "status"]),
            ("values", "ctrkit_values", "Category values and list items.", ["column"]),
            ("unseen", "ctrkit_unseen_values", "Those not in the vocabulary.", ["column"]),
        ):
            counter = CounterMetricFamily(name, text, labels=labels)
            for values, total in self._named(key):
                counter.add_metric(values, total)
            yield counter
        times = HistogramMetricFamily("ctrkit_request_seconds", "Time to answer.", labels=["route"])
        for (route,), seconds in self._named("seconds"):
            counts = accumulate(self._totals["bucket", route, at] for at in range(len(_SECONDS)))
            buckets = zip(map(floatToGoString, _SECONDS), counts, strict=True)
            times.add_metric([route], list(buckets), seconds)
        yield times
        shares = GaugeMetricFamily("ctrkit_unseen_share", "Since the start.", labels=["column"])
        for (column,), count in self._named("values"):
            if count:
                shares.add_metric([column], self._totals["unseen", column] / count)
        yield shares
        model = GaugeMetricFamily("ctrkit_model_info", "The model in use.", labels=["version"])
        model.add_metric([self._version], 1)
        yield model
        text = "1 while the file holds a model that could not be taken into use."
        blocked = GaugeMetricFamily("ctrkit_reload_blocked", text, labels=["reason"])
        for reason in (FAILED, INCOMPATIBLE):
            blocked.add_metric([reason], reason == self._problem)
        yield blocked

    def _named(self, name: str) -> list[tuple[tuple[str, ...], float]]:
        return [(key[1:], total) for key, total in self._totals.items() if key[0] == name]


def _drained(queue: deque[Item]) -> Iterator[Item]:
    """Only what is there now, since requests go on adding to it."""
    return (queue.popleft() for _ in range(len(queue)))
