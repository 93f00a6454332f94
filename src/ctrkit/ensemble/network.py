"""The parts that turn parsed rows into probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ctrkit._runtime import cluster
from ctrkit.distributed.table import ShardedTable
from ctrkit.embedding.device.table import DeviceTable
from ctrkit.embedding.randomness import as_global_generator, using_generator
from ctrkit.embedding.table import Table
from ctrkit.errors import SettingsError
from ctrkit.features.bags import Bags
from ctrkit.features.encoder import Encoder
from ctrkit.models.base import Network, Spec
from ctrkit.models.din import Attended, Attending
from ctrkit.models.registry import network_type
from ctrkit.models.tracing import running
from ctrkit.models.wrappers import Damped
from ctrkit.settings import Plan


@dataclass
class Predictor:
    table: Table | DeviceTable | ShardedTable
    network: Network
    offset: float  # the logit of the true click rate, so that a new network starts calibrated
    targets: int
    share: float = 1.0  # its weight among the members

    @classmethod
    def new(cls, encoder: Encoder, plan: Plan, log_odds: Sequence[float]) -> "Predictor":
        """A network of several targets starts at their `log_odds` by itself, and has no offset."""
        offset, own = (log_odds[0], []) if len(log_odds) == 1 else (0.0, log_odds)
        table, network = _build(encoder, plan, own)
        if cluster.size > 1:
            rows, deviation = encoder.table_rows, plan.initial_deviation
            return cls(
                ShardedTable.new(table, rows, deviation, plan.cache_dir),
                network,
                offset,
                len(log_odds),
            )
        table.initialise(encoder.table_rows, plan.initial_deviation)
        return cls(table, network, offset, len(log_odds))

    @property
    def device(self) -> torch.device:
        return torch.as_tensor(self.table.weights).device

    @property
    def own_table(self) -> Any:
        """The rows that this process holds."""
        return self.table.own if isinstance(self.table, ShardedTable) else self.table

    def whole_of(self, by_row: np.ndarray) -> np.ndarray:
        return self.table.whole_of(by_row) if isinstance(self.table, ShardedTable) else by_row

    def share_of(self, by_row: np.ndarray) -> np.ndarray:
        return self.table.share_of(by_row) if isinstance(self.table, ShardedTable) else by_row

    def to(self, device: torch.device) -> "Predictor":
        table: Any = DeviceTable(self.own_table, device)
        if isinstance(self.table, ShardedTable):
            self.table.own, table = table, self.table
        return replace(self, table=table, network=self.network.to(device))

    def logits(self, bags: Bags) -> torch.Tensor:
        self.network.eval()
        with running(), torch.no_grad():
            tiles = [self.network(tile) for tile in self.table.tiles(bags, self.network.tile_rows)]
        logits = torch.cat(tiles or [torch.empty(0)]).reshape(-1, self.targets)
        return logits.to("cpu", torch.float64).add_(self.offset)

    def tensors(self) -> list[torch.Tensor]:
        """Views of the live weights, not copies."""
        return [torch.as_tensor(self.table.weights), *self.network.state_dict().values()]

    def state(self) -> dict[str, Any]:
        table, *network = (tensor.numpy(force=True) for tensor in self.tensors())
        named = dict(zip(self.network.state_dict(), network, strict=True))
        weights = {"table": self.whole_of(table), "network": named}
        return weights | {"offset": self.offset, "share": self.share}

    def restore(self, state: dict[str, Any]) -> None:
        """In place, since an optimizer may hold the tensors."""
        weights = map(state["network"].get, self.network.state_dict())
        saved = [self.share_of(state["table"]), *weights]
        for tensor, array in zip(self.tensors(), saved, strict=True):
            tensor.copy_(torch.from_numpy(array))
        self.share = state["share"]

    @classmethod
    def from_state(cls, state: dict[str, Any], encoder: Encoder, plan: Plan) -> "Predictor":
        with using_generator(torch.Generator()):
            table, network = _build(encoder, plan)
        table.weights = state["table"]
        if table.weights.shape != (encoder.table_rows, table.width):
            raise RuntimeError(f"its table has the shape {table.weights.shape}")
        weights = {name: torch.tensor(value) for name, value in state["network"].items()}
        for name, tensor in network.state_dict().items():
            if weights[name].dtype != tensor.dtype:
                raise RuntimeError(f"its weights {name!r} have the type {weights[name].dtype}")
        network.load_state_dict(weights)
        return cls(table, network, state["offset"], len(encoder.schema.targets), state["share"])


def mean_logits(members: Sequence[Predictor], bags: Bags) -> np.ndarray:
    total = torch.stack([member.share * member.logits(bags) for member in members]).sum(0)
    return (total / sum(member.share for member in members)).numpy()


def table_bytes(encoder: Encoder, plan: Plan) -> int:
    """In training, in one process: each member's weights, their moments, and their average."""
    copies = plan.members * (3 + bool(plan.averaging))
    return 4 * copies * encoder.table_rows * _build(encoder, plan)[0].width // cluster.size


@as_global_generator()
def _build(encoder: Encoder, plan: Plan, log_odds: Sequence[float] = ()) -> tuple[Table, Network]:
    schema, kind = encoder.schema, network_type(plan.model)
    if len(schema.targets) > 1 and not kind.predicts_several:
        raise SettingsError(f"{plan.model} predicts one label; for several, use mmoe or esmm")
    numbers = {column.name for column in schema.features if column.kind == "number"}
    spec = Spec(
        columns=tuple(name for name, _ in encoder.vectors),
        is_number=tuple(name in numbers for name, _ in encoder.vectors),
        dim=plan.embedding_dim,
        hidden=plan.hidden,
        activation=plan.activation,
        batch_norm=plan.batch_norm,
        dropout=plan.dropout,
        log_odds=tuple(log_odds) or (0.0,) * len(schema.targets),
    )
    network = kind(spec, **plan.options).float()
    needs = network.needs
    if not needs.linear and (plan.crosses or plan.first_order_optimizer == "ftrl"):
        raise SettingsError(f"crosses and FTRL act on the linear term, and {plan.model} has none")
    histories = [
        Attended(own.length, spec.columns.index(str(schema.column(own.key[0]).candidate)))
        for own in encoder.histories
    ]
    if histories and (needs.field_aware or not (needs.vectors or needs.pairs)):
        raise SettingsError(f"attention needs one vector for each value, and {plan.model} has not")
    if (damping := plan.damping or 1) < 1:
        network = Damped(network, damping)
    network = Attending(network, spec, histories) if histories else network
    owners = encoder.owners.repeat(np.diff(encoder.first_bags))
    is_number = spec.is_number[: spec.fields - len(histories)]
    return Table(network.needs, spec.dim, is_number, encoder.vector_of_bag, owners), network
