"""Why a model scores as it does, found by giving a row the cells of other rows.

This needs nothing of a model but its logits, so it covers every network, derived feature and
calibrator, and speaks in the user's own columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctrkit.features.rows import Rows

_ROWS_AT_ONCE, _CELLS_AT_ONCE = 1 << 15, 1 << 22
_PAIRED_COLUMNS, _MOST_PAIRS = 14, 10


@dataclass(frozen=True)
class Explainer:
    logits: Callable[[Rows], np.ndarray]
    columns: Sequence[str]
    usual: Rows  # a sample of the training rows

    def references(self, count: int) -> Rows:
        """Returns usual rows, spread evenly over their scores."""
        order = np.argsort(self.logits(self.usual))
        return self.usual.take(order[((np.arange(count) + 0.5) / count * len(order)).astype(int)])

    def contributions(self, rows: Rows, references: Rows) -> tuple[float, np.ndarray]:
        """Returns the references' mean logit, and [rows, columns] that add up to each row's.

        Each reference turns into the row one column at a time, in an order of its own, and a
        column is credited with the change that it brings. The mean estimates Shapley values.
        """
        width, rng = len(self.columns), np.random.default_rng(0)
        starts, ends = self.logits(references), self.logits(rows)
        credits = np.zeros((len(rows), width))
        turns = np.arange(width)  # when each column changes
        for reference, start in enumerate(starts):
            turns = width - 1 - turns if reference % 2 else rng.permutation(width)
            is_unchanged = turns >= np.arange(1, width)[:, None]
            between = self._mixed(rows, references, np.full(len(rows), reference), is_unchanged)
            credits += np.diff(between, prepend=start, append=ends[:, None])[:, turns]
        return float(starts.mean()), credits / len(references)

    def importance(self, rows: Rows, references: Rows) -> list[dict[str, Any]]:
        """Returns the mean absolute deviation of each column's contribution, the largest first."""
        credits = self.contributions(rows, references)[1]
        sizes = np.abs(credits - credits.mean(0) * (len(rows) > 1)).mean(0)
        shares = sizes / (sizes.sum() or 1)
        return [
            {"column": self.columns[at], "importance": float(sizes[at]), "share": float(shares[at])}
            for at in np.argsort(-sizes, kind="stable")
        ]

    def pairs(self, rows: Rows) -> list[dict[str, Any]]:
        """Returns the pairwise interactions: what changing two columns does beyond each alone."""
        partners = np.random.default_rng(0).integers(len(self.usual), size=len(rows))
        before, single = self.logits(rows)[:, None], np.eye(len(self.columns), dtype=bool)
        alone = self._mixed(rows, self.usual, partners, single) - before
        # A column that matters only in a pair also changes the logit when it changes alone.
        strongest = np.sort(np.argsort(-np.square(alone).sum(0))[:_PAIRED_COLUMNS])
        i, j = (strongest[side] for side in np.triu_indices(len(strongest), 1))
        both = self._mixed(rows, self.usual, partners, single[i] | single[j]) - before
        strengths = np.square(both - alone[:, i] - alone[:, j]).mean(0) ** 0.5 / 2
        return [
            {
                "columns": [self.columns[i[at]], self.columns[j[at]]],
                "strength": float(strengths[at]),
            }
            for at in np.argsort(-strengths, kind="stable")[:_MOST_PAIRS]
        ]

    def _mixed(
        self, rows: Rows, others: Rows, partners: np.ndarray, masks: np.ndarray
    ) -> np.ndarray:
        """Logits [rows, masks]. A mask marks the columns that a row takes from its partner."""
        pool, logits = Rows.concatenate([others, rows]), np.empty(len(rows) * len(masks))
        places = {name: at for at, name in enumerate(self.columns)}
        step = int(np.clip(_CELLS_AT_ONCE // pool.cells().mean(), 1, _ROWS_AT_ONCE))
        for start in range(0, len(logits), step):
            row, mask = np.divmod(np.arange(start, min(start + step, len(logits))), len(masks))
            sources = np.where(masks.T.take(mask, 1), partners[row], len(others) + row)
            # A position is the same in every row, so any of them may give it.
            cells = {
                key: values.take(sources[places.get(key[0], 0)])
                for key, values in pool.columns.items()
            }
            logits[start : start + step] = self.logits(Rows(cells))
        return logits.reshape(len(rows), len(masks))
