"""What a model predicts: reading the labels, their base rates, the link, and the loss's inputs.

Inside ctrkit, labels and scores are always [rows, targets]. Only users see one target as [rows].
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import SettingsError, listing, suggestion
from ctrkit.features.cells import CellError, as_clean_text, as_text, read_column, refuse_any
from ctrkit.features.lists import as_lists, is_list
from ctrkit.features.numbers import LARGEST, as_numbers
from ctrkit.features.rows import LABEL, WEIGHT, Key, Rows, Values, target_key
from ctrkit.features.spellings import FLAGS
from ctrkit.io.source import Block

if TYPE_CHECKING:
    from ctrkit.features.schema import Column, Schema

PROBABILITY = "probability"
_CLICKS = {word for word, meaning in FLAGS.items() if meaning == "true"}
_NON_CLICKS = {"-1", *FLAGS} - _CLICKS


class Targets(tuple[str, ...]):
    """The names of the labels, in the user's order."""

    @property
    def is_multi_task(self) -> bool:
        return len(self) > 1

    @property
    def outputs(self) -> list[str]:
        """The name of each target's scores in an output file or an export."""
        return [f"{PROBABILITY}_{name}" for name in self] if self.is_multi_task else [PROBABILITY]

    def place(self, name: str | None) -> int:
        """The column of a target's scores; without a name, the first."""
        if name is not None and name not in self:
            raise SettingsError(f"there is no target {name!r:.60}; {suggestion(str(name), self)}")
        return 0 if name is None else self.index(name)

    def for_user(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.is_multi_task else scores[:, 0]

    def by_name(self, results: Sequence[Any]) -> Any:
        """A single target's result as it is, and otherwise a dict of them all."""
        return dict(zip(self, results, strict=True)) if self.is_multi_task else results[0]

    def results(self, metrics: Any) -> list[Any]:
        """Each target's part of what `evaluate` or validation returns."""
        return list(metrics["targets"].values()) if self.is_multi_task else [metrics]

    def base_rates(self, log_odds: Sequence[float]) -> tuple[float, tuple[float, ...]]:
        """The offset and the first biases with which a new network starts calibrated."""
        return (0.0, tuple(log_odds)) if self.is_multi_task else (log_odds[0], (0.0,))

    def downsampling_correction(self, kept_negatives: float) -> tuple[float, float]:
        """What training adds to the logits, and the weight that it gives to a non-click.

        Downsampling raises a click's odds by one factor in every row, but not another target's.
        """
        factor = 1 / kept_negatives
        return (0.0, factor) if self.is_multi_task else (math.log(factor), 1.0)

    def loss_inputs(self, rows: Rows, mean_weight: float, batch_sizes: np.ndarray) -> np.ndarray:
        """Each target's labels, then each one's weights, which make a batch's loss a mean."""
        each = [rows.for_target(target) for target in range(len(self))]
        sizes = batch_sizes.astype(np.float32).repeat(batch_sizes)
        weights = [target.weights / np.float32(mean_weight) / sizes for target in each]
        return np.stack([*(target[LABEL] for target in each), *weights])


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (1 + np.exp(-logits.clip(-700))))


class TargetReader:
    """Reads a block's labels and weights."""

    def __init__(self, schema: "Schema") -> None:
        self._schema, may_be_missing = schema, schema.targets.is_multi_task
        self._labels = {n: LabelReader(schema.label_values, may_be_missing) for n in schema.targets}
        self._amounts = [c for c in schema.columns if c.kind in ("weight", "impressions")]
        self.columns = [*self._labels, *(column.name for column in self._amounts)]

    @property
    def label_values(self) -> list[str]:
        """The spellings met so far, where they are not a usual pair."""
        return [value for reader in self._labels.values() for value in reader.values]

    def __call__(self, block: Block) -> Rows:
        amounts = {c.kind: read_column(block, c.name, partial(_amounts, c)) for c in self._amounts}
        readers: dict[str, Callable[[pa.Array], np.ndarray]] = dict(self._labels)
        if "impressions" in amounts:
            label = self._schema.column(self._schema.targets[0])
            readers = {label.name: partial(_click_shares, label, amounts["impressions"])}
        labels = [read_column(block, name, read) for name, read in readers.items()]
        for later, name in enumerate(readers if self._schema.is_funnel else ()):
            if later:
                read_column(block, name, partial(_follow, labels[later - 1], labels[later]))
        columns: dict[Key, Values] = {LABEL: labels[0]}
        if self._schema.targets.is_multi_task:
            columns = {target_key(target): values for target, values in enumerate(labels)}
            columns[LABEL] = np.nan_to_num(labels[0])
        if amounts:
            weights = np.prod(list(amounts.values()), axis=0).clip(max=LARGEST)
            columns[WEIGHT] = weights.astype(np.float32)
        return Rows(columns)


class LabelReader:
    """Remembers the values that it has met, so that a third one is refused in any later block."""

    def __init__(self, values: Sequence[str] = (), may_be_missing: bool = False) -> None:
        """`values` holds the spelling of a click and then of none, as far as they are known."""
        self.values = [_canonical(value) for value in values]
        self._may_be_missing = may_be_missing
        self._usual_seen: list[str] = []

    def __call__(self, cells: pa.Array) -> np.ndarray:
        if is_list(cells.type):  # a PaddleRec slot
            lengths, items = as_lists(cells, "")
            refuse_any(lengths != 1, cells, "is no label; every row needs exactly one")
            cells = items
        if not pa.types.is_primitive(cells.type) or pa.types.is_null(cells.type):
            cells = as_text(cells)
        coded = pc.dictionary_encode(cells, null_encoding="encode")
        positions = coded.indices.to_numpy()
        spellings = as_clean_text(coded.dictionary).to_pylist()
        labels = np.zeros(len(spellings), np.float32)
        for position, spelling in enumerate(spellings):
            if spelling is None and self._may_be_missing:
                labels[position] = np.nan
            elif spelling is None:
                refuse_any(positions == position, cells, "is no label; every row needs one")
            elif (label := self._label(_canonical(spelling))) is not None:
                labels[position] = label
            else:
                seen = dict.fromkeys([*self.values, *self._usual_seen, *filter(None, spellings)])
                raise CellError(
                    int((positions == position).argmax()),
                    f"{spelling!r:.60} does not fit a label of two values: 0/1, -1/1, true/false, "
                    "yes/no, or any two with --positive (counts of clicks need --impressions); "
                    f"seen so far: {listing(seen, 6)}",
                )
        return labels[positions]

    def _label(self, value: str) -> bool | None:
        if self.values:
            # A flag may be spelled otherwise than --positive was.
            alike = [known for known in self.values if FLAGS.get(known, "") == FLAGS.get(value)]
            if value not in self.values and len(alike) == 1:
                value = alike[0]
            if len(self.values) == 1 and value not in self.values:
                self.values.append(value)
            return value == self.values[0] if value in self.values else None
        if value not in _CLICKS | _NON_CLICKS or {"0", "-1"} <= {value, *self._usual_seen}:
            return None
        if value not in self._usual_seen:
            self._usual_seen.append(value)
        return value in _CLICKS


def _canonical(spelling: str) -> str:
    try:
        return f"{float(spelling):.17g}"
    except ValueError:
        return spelling.strip().casefold()


def _amounts(column: "Column", raw: pa.Array) -> np.ndarray:
    amounts = as_numbers(raw, column.decimal_comma, remedy="")
    what = "weight" if column.kind == "weight" else "count"
    allowed = (amounts >= 0) & (amounts <= LARGEST)
    refuse_any(~allowed, raw, f"is no {what}; each must be a number, 0 or more")
    return amounts


def _click_shares(column: "Column", impressions: np.ndarray, raw: pa.Array) -> np.ndarray:
    """An aggregated row stays one row, so that a split or a fold never parts its two classes."""
    clicks = _amounts(column, raw)
    refuse_any(clicks > impressions, raw, "is more clicks than the row has impressions")
    return np.asarray(clicks / np.where(impressions, impressions, 1), np.float32)


def _follow(earlier: np.ndarray, later: np.ndarray, raw: pa.Array) -> None:
    """Fill in what one event of a funnel says about the other."""
    problem = "is an event without the one before it, which esmm rules out; try --model mmoe"
    refuse_any((later == 1) & (earlier == 0), raw, problem)
    later[earlier == 0], earlier[later == 1] = 0, 1
