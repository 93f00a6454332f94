"""Why a model scores as it does, found by giving a row the cells of other rows.

This needs nothing of a model but its logits, so it covers every network, derived feature and
calibrator, and speaks in the user's own columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from ctrkit.features.rows import Rows

_ROWS_AT_ONCE = 1 << 15
_PAIRED_COLUMNS, _MOST_PAIRS = 14, 10


@dataclass(frozen=True)
class Explainer:
    logits: Callable[[Rows], np.ndarray]
    columns: Sequence[str]
    usual: Rows  # a sample of the training rows

    def references(self, count: int) -> Rows:
        """Usual rows, spread evenly over their scores."""
        order = np.argsort(self._mixed(self.usual, np.arange(len(self.usual))[:, None]))
        return self.usual.take(order[((np.arange(count) + 0.5) / count * len(order)).astype(int)])

    def contributions(self, rows: Rows, references: Rows) -> tuple[float, np.ndarray]:
        """The references' mean logit, and [rows, columns] that add up from it to each row's.

        Each reference turns into the row one column at a time, in an order of its own, and a
        column is credited with the change that it brings. The mean estimates Shapley values.
        """
        width, count, rng = len(self.columns), len(references), np.random.default_rng(0)
        pool = Rows.concatenate([references, rows])
        starts = self._mixed(pool, np.arange(count)[:, None])
        own = count + np.arange(len(rows))
        ends, credits = self._mixed(pool, own[:, None]), np.zeros((len(rows), width))
        turns = np.arange(width)  # when each column changes
        for reference, start in enumerate(starts):
            turns = width - 1 - turns if reference % 2 else rng.permutation(width)
            has_changed = turns < np.arange(1, width)[:, None]
            sources = np.where(has_changed, own[:, None, None], reference).reshape(-1, width)
            between = self._mixed(pool, sources).reshape(len(rows), width - 1)
            credits += np.diff(between, prepend=start, append=ends[:, None])[:, turns]
        return float(starts.mean()), credits / count

    def importance(self, rows: Rows, references: Rows) -> list[dict[str, Any]]:
        """How far each column's contribution lies from its mean, on average; the largest first."""
        credits = self.contributions(rows, references)[1]
        sizes = np.abs(credits - credits.mean(0) * (len(rows) > 1)).mean(0)
        shares = sizes / (sizes.sum() or 1)
        return [
            {"column": self.columns[at], "importance": float(sizes[at]), "share": float(shares[at])}
            for at in np.argsort(-sizes, kind="stable")
        ]

    def pairs(self, rows: Rows) -> list[dict[str, Any]]:
        """What changing two columns together does beyond changing each; the strongest first."""
        pool, own = Rows.concatenate([self.usual, rows]), len(self.usual) + np.arange(len(rows))
        partners = np.random.default_rng(0).integers(len(self.usual), size=len(rows))

        def changing(*columns: int) -> np.ndarray:
            is_changed = np.isin(np.arange(len(self.columns)), columns)
            return self._mixed(pool, np.where(is_changed, partners[:, None], own[:, None]))

        before = changing()
        alone = [changing(column) - before for column in range(len(self.columns))]
        # A column that matters only in a pair also changes the logit when it changes alone.
        strongest = sorted(np.argsort([-(a @ a) for a in alone])[:_PAIRED_COLUMNS].tolist())
        strengths = {
            (i, j): float(np.mean((changing(i, j) - before - alone[i] - alone[j]) ** 2) ** 0.5 / 2)
            for i, j in combinations(strongest, 2)
        }
        return [
            {"columns": [self.columns[at] for at in pair], "strength": strengths[pair]}
            for pair in sorted(strengths, key=strengths.__getitem__, reverse=True)[:_MOST_PAIRS]
        ]

    def _mixed(self, pool: Rows, sources: np.ndarray) -> np.ndarray:
        """The logits of new rows. `sources` [rows, columns or 1] says whose cells each one has."""
        places = {name: at % sources.shape[1] for at, name in enumerate(self.columns)}
        logits = [np.empty(0)]
        for start in range(0, len(sources), _ROWS_AT_ONCE):
            piece = np.ascontiguousarray(sources[start : start + _ROWS_AT_ONCE].T)
            # A position is the same in every row, so any of them may give it.
            cells = {
                key: values.take(piece[places.get(key[0], 0)])
                for key, values in pool.columns.items()
            }
            logits.append(self.logits(Rows(cells)))
        return np.concatenate(logits)
