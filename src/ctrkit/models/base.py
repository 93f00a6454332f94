"""What a network is given, and what it must offer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from ctrkit.embedding.table import Embedded, Needs
from ctrkit.errors import SettingsError, suggestion
from ctrkit.models.layers.dense import MLP, Head

# With no hidden layer to amplify them, the table's weights have much further to go.
SHALLOW: dict[str, Any] = {"learning_rate": 0.01}
_BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm
_TILE_FLOATS = 4_000_000


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The shape of the data, and the settings that all networks share."""

    columns: tuple[str, ...]  # that each field comes from
    is_number: tuple[bool, ...]  # of each field
    dim: int
    hidden: tuple[int, ...] = ()
    activation: str = "relu"
    batch_norm: bool = False
    dropout: float = 0.0
    log_odds: tuple[float, ...] = (0.0,)  # at which each of several targets should start

    @property
    def targets(self) -> int:
        return len(self.log_odds)

    @property
    def fields(self) -> int:
        return len(self.is_number)

    @property
    def width(self) -> int:
        """Of all the field vectors side by side."""
        return self.fields * self.dim

    def fields_of(self, columns: Sequence[str]) -> list[int]:
        for name in columns:
            if name not in self.columns:
                raise SettingsError(
                    f"there is no feature {name!r}; {suggestion(name, self.columns)}"
                )
        return [field for field, name in enumerate(self.columns) if name in columns]

    def mlp(self, inputs: int, hidden: tuple[int, ...] | None = None) -> MLP:
        widths = self.hidden if hidden is None else hidden
        return MLP(inputs, widths, self.activation, self.batch_norm, self.dropout)

    def mlp_logit(self, inputs: int, hidden: tuple[int, ...] | None = None) -> nn.Module:
        """The hidden layers, then an affine map to one number: [B, inputs] to [B]."""
        mlp = self.mlp(inputs, hidden)
        return nn.Sequential(mlp, Head(mlp.outputs))


class Network(nn.Module):
    """Maps an `Embedded` batch to logits [B]. It owns no table, optimizer or device.

    The constructor takes a `Spec`. Its keyword-only arguments, with their annotations and
    defaults, are the model's own settings.
    """

    needs: Needs = Needs(vectors=True)
    predicts_several: bool = False  # whether it can return logits [B, targets]
    is_funnel: bool = False  # whether each of those is at most the one before it
    finds_histories: bool = False  # whether a list that shares a vocabulary is a history unasked
    # Settings in which this model differs from the preset's usual choice.
    defaults: Mapping[str, Any] = {}
    plain_defaults: Mapping[str, Any] = {}  # the same, only where no features are derived
    # A batch is run this many rows at a time, so that its activations stay in cache.
    tile_rows: int = 2048
    # Whether a GPU may record one step and replay it. If so, a pass must run the same operations
    # every time, and move nothing between the device and the host.
    replayable: bool = True

    @property
    def mixes_rows(self) -> bool:
        """Whether a row's training loss depends on the others, so that a batch must stay whole."""
        return any(isinstance(module, _BATCH_NORMS) for module in self.modules())

    def loss(self, batch: Embedded, offset: float, labels: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of the examples' losses. `offset` is added to every logit."""
        return cross_entropy(self(batch) + offset, labels, weights)


def by_target(logits: Tensor) -> Tensor:
    """[B, targets], or [B] for a single one."""
    return logits if logits.shape[1] > 1 else logits[:, 0]


def require_two(fields: int) -> None:
    if fields < 2:
        raise SettingsError(
            "this model pairs fields, so it needs two fields or more; try --model dnn"
        )


def tile_rows_for(floats_per_row: int) -> int:
    """For a network whose widest activation has this size. Sixteen floats fill a cache line."""
    return min(max(_TILE_FLOATS // floats_per_row // 16 * 16, 64), Network.tile_rows)


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits.float(), labels, weights, reduction="sum")
