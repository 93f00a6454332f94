"""An ensemble member that is a network with its embedding table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from ctrkit._runtime.checks import check_array, check_number, require
from ctrkit.embedding.device.table import DeviceTable
from ctrkit.ensemble.building import rebuild_network
from ctrkit.ensemble.member import Batch, Candidate, Member
from ctrkit.features.encoder import Encoder
from ctrkit.features.growth import Rearranged
from ctrkit.models.base import Network
from ctrkit.models.tracing import running
from ctrkit.settings import Plan

if TYPE_CHECKING:
    from ctrkit.export.assembly import Assembly
    from ctrkit.training.trainer import Trainer

MEMBER_SETTINGS = ("penalty", "unknown_prior")  # those in which members may differ
PER_EMBEDDING = ("table_moments", "table_last_steps")  # of the optimizer's arrays
_MOST_STEPS = 2**30


@dataclass(kw_only=True)
class NetworkMember(Member):
    table: Any  # a `Table`; in training it may be on a GPU, or sharded
    network: Network
    offset: float  # the logit of the true click rate, so that a new network starts calibrated
    targets: int
    optimizer: dict[str, Any] = field(default_factory=dict)  # what an update continues from

    @classmethod
    def fit(cls, trainer: "Trainer") -> Sequence[Candidate]:
        return trainer.fit_networks()

    def update(self, trainer: "Trainer") -> Candidate:
        return trainer.update_network(self)

    @classmethod
    def to_onnx(cls, members: Sequence[Self], shares: Sequence[float], assembly: "Assembly") -> str:
        return assembly.add_networks(members, shares)

    def logits(self, batch: Batch) -> np.ndarray:
        self.network.eval()
        with running(), torch.no_grad():
            tiles = self.table.tiles(batch.bags, self.network.tile_rows)
            logits = torch.cat([self.network(tile) for tile in tiles] or [torch.empty(0)])
        return logits.reshape(-1, self.targets).to("cpu", torch.float64).numpy() + self.offset

    @property
    def is_funnel(self) -> bool:
        return self.network.is_funnel

    @property
    def weight_count(self) -> int:
        return sum(tensor.numel() for tensor in self.tensors())

    def rearranged(self, change: Rearranged, plan: Plan) -> "NetworkMember":
        encoder, origins, is_new = change
        moments, last_steps = (self.optimizer[name].take(origins, 0) for name in PER_EMBEDDING)
        moments[is_new], last_steps[is_new] = 0, self.optimizer["steps"][0]
        optimizer = self.optimizer | dict(zip(PER_EMBEDDING, (moments, last_steps), strict=True))
        moved = {"table": self.table.weights.take(origins, 0), "optimizer": optimizer}
        return self.rebuilt(self.state() | moved, encoder, plan)

    def last_used(self) -> np.ndarray:
        return np.asarray(self.optimizer["table_last_steps"])

    def state(self) -> dict[str, Any]:
        table, *network = (tensor.numpy(force=True) for tensor in self.tensors())
        return {
            "table": self.gathered(table),
            "network": dict(zip(self.network.state_dict(), network, strict=True)),
            "offset": self.offset,
            "optimizer": self.optimizer,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], encoder: Encoder, plan: Plan) -> Self:
        member = cls.rebuilt(state, encoder, plan)
        shape = encoder.table_rows, member.table.width
        check_array(state["table"], "an embedding table", np.float32, shape)
        for name, weights in state["network"].items():
            check_array(weights, f"the weights {name!r}", weights.dtype, weights.shape)
        check_number(member.offset, "a member's offset")
        _check_optimizer(member.optimizer, shape, sum(padded_sizes(member.network)))
        return member

    @classmethod
    def rebuilt(cls, state: dict[str, Any], encoder: Encoder, plan: Plan) -> Self:
        """Like `from_state`, but it trusts the embeddings and the optimizer's state."""
        table, network = rebuild_network(encoder, plan, state["network"].values())
        table.weights = state["table"]
        _load_weights(network, state["network"])
        rest = {name: state[name] for name in ("offset", "optimizer")}
        return cls(table=table, network=network, targets=len(encoder.schema.targets), **rest)

    # The rest serves gradient descent. `distributed` overrides it for a sharded table.

    def initialise(self, embeddings: int, plan: Plan) -> None:
        self.table.initialise(embeddings, plan.initial_deviation)

    def to(self, device: torch.device) -> Self:
        return replace(self, table=DeviceTable(self.table, device), network=self.network.to(device))

    def tensors(self) -> list[torch.Tensor]:
        """Views of the live weights, with the table first."""
        return [torch.as_tensor(self.table.weights), *self.network.state_dict().values()]

    def restore(self, state: dict[str, Any]) -> None:
        """Copy the weights of `state` in place, since an optimizer may hold the tensors."""
        self.tensors()[0].copy_(torch.from_numpy(self.local_part(state["table"])))
        _load_weights(self.network, state["network"])

    @property
    def local_table(self) -> Any:
        """The embeddings that this process holds."""
        return self.table

    def gathered(self, local: np.ndarray) -> np.ndarray:
        """An array with a row for every embedding, from one with a row for each local one."""
        return local

    def local_part(self, whole: np.ndarray) -> np.ndarray:
        return whole


def padded_sizes(network: torch.nn.Module) -> list[int]:
    """The room that the optimizer gives each trained tensor, since GPUs want 16-byte alignment."""
    return [p.numel() + -p.numel() % 4 for p in network.parameters() if p.requires_grad]


def _load_weights(network: Network, saved: dict[str, np.ndarray]) -> None:
    """Match tensors by name, or else in order, so that renaming a layer breaks no model file."""
    live = network.state_dict()
    arrays = [saved[name] for name in live] if live.keys() == saved.keys() else saved.values()
    require(len(live) == len(saved), "the number of a network's tensors")
    weights = dict(zip(live, map(torch.tensor, arrays), strict=True))
    for name, tensor in weights.items():
        require(tensor.dtype == live[name].dtype, f"the type of the weights {name!r}")
    network.load_state_dict(weights)


def _check_optimizer(state: dict[str, Any], table: tuple[int, int], network_weights: int) -> None:
    what, (embeddings, width) = "an optimizer's state", table
    check_array(state["steps"], what, np.int32, (1,), 0, _MOST_STEPS)
    check_array(state["table_last_steps"], what, np.int32, (embeddings,), 0, _MOST_STEPS)
    check_array(state["table_moments"], what, np.float32, (embeddings, 2, width))
    check_array(state["network_moments"], what, np.float32, (2, network_weights))
    for name in MEMBER_SETTINGS:
        check_number(state[name], what, 0)
