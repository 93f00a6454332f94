"""Scoring a few rows at a time, with low latency."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from ctrkit._runtime.budget import current_budget
from ctrkit._runtime.locations import Where, locate
from ctrkit.ensemble import artifact
from ctrkit.errors import DataError, SettingsError, listing, needing_extra
from ctrkit.features.cells import CellError
from ctrkit.features.kinds.number import NumberKind
from ctrkit.features.schema import Column
from ctrkit.features.tensors import OWNERS
from ctrkit.io.structs import value_in

with needing_extra("onnx"):
    from ctrkit.inference.exports import fetched
    from ctrkit.inference.feeding import Feeder, Row
    from ctrkit.inference.session import Session


_MOST_POWER = 10
_ABSENT = object()
_BID_KIND, _BID = NumberKind(), Column("bid", NumberKind.name, "")


class Ranked(TypedDict):
    index: int  # among the candidates
    probability: float
    score: float  # the probability, times the bid if there is one
    probabilities: NotRequired[dict[str, float]]  # of each target, where there are several


class Scorer:
    """Opens a model file or its export. Its methods may be called from many threads at once.

    It can be pickled, and works in a forked child.
    """

    # If set, it is given each scored text cell's place in `layout.coded`, and its code.
    observer: Callable[[np.ndarray, np.ndarray], None] | None = None

    def __init__(self, path: Where, *, threads: int = 1) -> None:
        """`threads` work on each call, which pays only for calls of many rows."""
        with fetched(locate(path)) as file:
            if file.is_file() and artifact.is_model_file(file):
                from ctrkit.model import load

                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                    load(file).export(Path(folder, "model.onnx"))
                    self._session = Session(Path(folder, "model.onnx"), threads)
            else:
                self._session = Session(file, threads)
        self.layout = self._session.layout
        self._feeder = Feeder(self.layout, self._session.broadcast)
        self.schema, self.targets = self._session.schema, self._session.schema.targets
        self._no_scores = np.empty((0, len(self.targets)))
        self._names = {column.name for column in self.columns}
        self._stands_for: dict[str, list[str]] = {}
        for name in self._names:
            for key in accumulate(name.casefold().split("."), "{}.{}".format):
                self._stands_for.setdefault(key, []).append(name)

    @property
    def columns(self) -> list[Column]:
        """The columns that the model reads."""
        return self._session.schema.features

    def predict(self, rows: Sequence[Row]) -> np.ndarray:
        """Returns a probability for each dict, or [rows, targets]. An absent key is missing."""
        return self.targets.for_user(self.score(rows))

    def score(self, rows: Sequence[Row]) -> np.ndarray:
        """Returns the probabilities as [rows, targets] even for a single target."""
        return self._score(*self._with_known_names({}, rows))

    def rank(
        self,
        context: Row,
        candidates: Sequence[Row],
        top_k: int | None = None,
        *,
        bid: str | None = None,
        target: str | Mapping[str, float] | None = None,
    ) -> list[Ranked]:
        """Returns the candidates, the best first. Each one's values override the context's.

        With `bid`, they are ordered by the probability times that key's value. Of several
        targets, the probability is the first's, the named one's, or for a dict the product of
        each one's to the power given.
        """
        if top_k is not None and (not isinstance(top_k, int | np.integer) or top_k < 0):
            raise SettingsError(f"top_k: give a whole number, 0 or more, not {top_k!r:.60}")
        each = self._score(*self._with_known_names(context, candidates))
        scores = probabilities = self._chosen(each, target)
        if bid is not None:
            scores = probabilities * [_bid(row, bid, at) for at, row in enumerate(candidates)]
        best = np.argsort(-scores, kind="stable")[:top_k]
        found = zip(best.tolist(), probabilities[best].tolist(), scores[best].tolist(), strict=True)
        ranking = [Ranked(index=at, probability=p, score=score) for at, p, score in found]
        for ranked in ranking if self.targets.is_multi_task else ():
            ranked["probabilities"] = self.targets.by_name(each[ranked["index"]].tolist())
        return ranking

    def _chosen(self, each: np.ndarray, target: str | Mapping[str, float] | None) -> np.ndarray:
        by_target = each.T
        if target is None or isinstance(target, str):
            return by_target[self.targets.place(target)]
        is_sound = isinstance(target, Mapping) and all(
            isinstance(power, int | float) and 0 <= power <= _MOST_POWER
            for power in target.values()
        )
        if not (is_sound and target):
            raise SettingsError(
                f"target: give a name, or a dict of names and powers from 0 to {_MOST_POWER}"
            )
        return np.prod([by_target[self.targets.place(n)] ** p for n, p in target.items()], axis=0)

    def _with_known_names(self, context: Row, rows: Sequence[Row]) -> tuple[Row, Sequence[Row]]:
        """Returns both with the model's spelling of each column. All must appear somewhere."""
        if not isinstance(rows, (list, tuple)) or not isinstance(context, (dict, Mapping)):
            raise DataError("give the rows as a list of dicts, and the context as a dict")
        for place, row in enumerate(rows):
            if type(row) is not dict and not isinstance(row, Mapping):
                raise DataError(f"row {place} (from 0) is a {type(row).__name__}, not a dict")
        keys = set(context).union(*rows)
        if not rows or keys == self._names:
            return context, rows
        if others := [key for key in keys - self._names if str(key).casefold() in self._stands_for]:
            context, *rows = (self._respelled(row, others) for row in (context, *rows))
            keys = set(context).union(*rows)
        if absent := sorted(self._names - keys):
            raise DataError(f"no row has the column {listing(absent)}; a missing value is null")
        return context, rows

    def _respelled(self, row: Row, keys: list[str]) -> Row:
        """Adds the columns that these keys hold: in another letter case, or as their fields."""
        found = {}
        for key in filter(row.__contains__, keys):
            for name in self._stands_for[str(key).casefold()]:
                if (value := value_in({key: row[key]}, name, _ABSENT)) is not _ABSENT:
                    found[name] = value
        return {**found, **row} if found else row

    def _score(self, context: Row, rows: Sequence[Row]) -> np.ndarray:
        scores, done = [self._no_scores], 0
        if budget := current_budget():
            budget.expect(len(rows), self._feeder.count_items(context, rows))
        for fed in self._feeder.pieces(context, rows) if rows else ():
            probabilities, *codes = self._session.run(fed)
            scores.append(probabilities)
            if self.observer and codes:
                self.observer(fed[OWNERS], codes[0])
            done += len(probabilities)
            if budget and done < len(rows):
                budget.check(done / len(rows))
        return np.concatenate(scores)


def _bid(candidate: Row, name: str, place: int) -> float:
    try:
        bid = _BID_KIND.read_value(candidate.get(name), _BID)
    except CellError:
        bid = np.nan
    if not bid >= 0:
        raise DataError(f"row {place} (from 0), column {name!r}: a bid must be a number, 0 or more")
    return bid
