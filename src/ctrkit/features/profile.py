"""What one pass over the training rows learns about them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ctrkit._runtime.jit import kernel, unsigned
from ctrkit.features.rows import LABEL, NUMBERS, TIME, Key, Rows, list_parts, numbers_key
from ctrkit.features.vocabulary import MISSING_CODE, with_room

_SAMPLE_ROWS = 40_000


@dataclass
class Profile:
    rows: int = 0
    # Rows with a non-click, and with a click. An aggregated row may be both.
    classes: np.ndarray = field(default_factory=lambda: np.zeros(2, int))
    weight: float = 0.0
    click_weight: float = 0.0
    counts: dict[Key, np.ndarray] = field(default_factory=dict)  # of each code
    missing: dict[Key, np.ndarray] = field(default_factory=dict)  # among non-clicks and clicks
    ranges: dict[Key, tuple[float, float]] = field(default_factory=dict)  # of numbers
    samples: dict[Key, np.ndarray] = field(default_factory=dict)  # of present numbers, vectors
    sizes: dict[Key, np.ndarray] = field(default_factory=dict)  # of each code's weights, summed
    longest: dict[Key, int] = field(default_factory=dict)  # of lists

    @property
    def click_rate(self) -> float:
        return self.click_weight / self.weight

    @property
    def click_odds(self) -> float:
        return self.click_weight / (self.weight - self.click_weight or 1e-300)

    def mean_weight(self, non_click_factor: float) -> float:
        return (
            self.weight + (non_click_factor - 1) * (self.weight - self.click_weight)
        ) / self.rows

    def add(self, rows: Rows) -> None:
        labels = rows[LABEL]
        weights = rows.weights.astype(np.float64)
        self.rows += len(rows)
        self.classes += np.count_nonzero(labels < 1), np.count_nonzero(labels)
        self.weight += float(weights.sum())
        self.click_weight += float((weights * labels).sum())
        for key, values in rows.columns.items():
            if not key[0] and key != TIME:
                continue
            if not isinstance(values, np.ndarray):
                lengths, items = list_parts(values)
                absent = lengths == 0
                if key[1] != NUMBERS:
                    self.longest[key] = max(self.longest.get(key, 0), int(lengths.max(initial=0)))
                    self._count(key, items)
                elif (key := (key[0], "")) in rows.columns:
                    self._weigh(key, list_parts(rows[key])[1], items.view(np.float32))
                    continue
                elif numbers_key(key) not in self.samples and len(items):
                    vectors = items.view(np.float32).reshape(-1, lengths.max())
                    self.samples[numbers_key(key)] = vectors
            elif values.dtype == np.int32:
                absent = values == MISSING_CODE
                self._count(key, values)
            else:
                absent = np.isnan(values)
                self._measure(key, values, absent)
            total = np.count_nonzero(absent)
            clicked = np.count_nonzero(absent & (labels > 0)) if total else 0
            self.missing[key] = self.missing.get(key, 0) + np.array([total - clicked, clicked])

    def _count(self, key: Key, codes: np.ndarray) -> None:
        counts = self.counts.get(key, np.zeros(2, np.uint32))
        self.counts[key] = with_room(counts, int(codes.max(initial=0)) + 1)
        _add_counts(codes, self.counts[key])

    def _weigh(self, key: Key, codes: np.ndarray, weights: np.ndarray) -> None:
        sizes = with_room(self.sizes.get(key, np.zeros(2)), int(codes.max(initial=0)) + 1)
        np.add.at(sizes, codes, np.abs(weights).astype(np.float64))
        self.sizes[key] = sizes

    def _measure(self, key: Key, values: np.ndarray, absent: np.ndarray) -> None:
        low, high = self.ranges.get(key, (np.inf, -np.inf))
        self.ranges[key] = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)
        sample = self.samples.get(key, values[:0])
        if len(sample) < _SAMPLE_ROWS:  # any window is a fair sample of the whole input
            self.samples[key] = np.concatenate([sample, values[~absent]])


def profile_of(windows: Iterable[Rows]) -> Profile:
    profile = Profile()
    for rows in filter(len, windows):
        profile.add(rows)
    return profile


@kernel
def _add_counts(codes: Any, counts: Any) -> None:
    for code in codes:
        counts[unsigned(code)] += counts[unsigned(code)] < 0xFFFFFFFF
