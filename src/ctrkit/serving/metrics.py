"""Prometheus metrics, summed over the workers.

A request only appends to a queue. A background thread does the counting.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from ctrkit.features.vocabulary import MISSING_CODE, UNKNOWN_CODE
from ctrkit.serving.versions import Served

Item = TypeVar("Item")
_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)


class Metrics:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.requests: deque[tuple[str, int, float]] = deque()
        self._cells: deque[tuple[list[str], np.ndarray, np.ndarray]] = deque()
        counter = partial(Counter, registry=None)
        self._requests = counter("ctrkit_requests", "Requests answered.", ["route", "status"])
        self._values = counter("ctrkit_values", "Category values and list items.", ["column"])
        self._unseen = counter("ctrkit_unseen_values", "Those not in the vocabulary.", ["column"])
        self._seconds = Histogram(
            "ctrkit_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, registry=None
        )

    def watch(self, served: Served) -> None:
        columns = [column.name for column in served.scorer.layout.coded]
        served.scorer.observer = lambda owners, codes: self._cells.append((columns, owners, codes))

    def count(self) -> None:
        times: dict[tuple[str, int], list[float]] = {}
        for route, status, seconds in _drained(self.requests):
            times.setdefault((route, status), []).append(seconds)
        for (route, status), taken in times.items():
            self._requests.labels(route, status).inc(len(taken))
            histogram = self._seconds.labels(route)
            for seconds in taken:
                histogram.observe(seconds)
        by_model: dict[int, list[tuple[list[str], np.ndarray, np.ndarray]]] = {}
        for observed in _drained(self._cells):
            by_model.setdefault(id(observed[0]), []).append(observed)
        for group in by_model.values():
            columns = group[0][0]
            owners, codes = (np.concatenate([own[at] for own in group]) for at in (1, 2))
            for counter, chosen in (
                (self._values, codes != MISSING_CODE),
                (self._unseen, codes == UNKNOWN_CODE),
            ):
                counts = np.bincount(owners[chosen], minlength=len(columns))
                for column, count in zip(columns, counts.tolist(), strict=True):
                    counter.labels(column).inc(count)

    def page(self, served: Served) -> bytes:
        self.count()
        registry = CollectorRegistry()
        registry.register(_WithShares(self._folder, served.version))
        return generate_latest(registry)


class _WithShares:
    def __init__(self, folder: Path, version: str) -> None:
        self._counted, self._version = MultiProcessCollector(None, str(folder)), version

    def collect(self) -> Iterator[Metric]:
        metrics = list(self._counted.collect())
        yield from metrics
        values, unseen = (
            {s.labels["column"]: s.value for m in metrics if m.name == name for s in m.samples}
            for name in ("ctrkit_values", "ctrkit_unseen_values")
        )
        shares = GaugeMetricFamily("ctrkit_unseen_share", "Since the start.", labels=["column"])
        for column, count in values.items():
            if count:
                shares.add_metric([column], unseen.get(column, 0) / count)
        yield shares
        model = GaugeMetricFamily("ctrkit_model_info", "The model in use.", labels=["version"])
        model.add_metric([self._version], 1)
        yield model


def _drained(queue: deque[Item]) -> Iterator[Item]:
    """Two threads may do this at once."""
    with suppress(IndexError):
        for _ in range(len(queue)):
            yield queue.popleft()
