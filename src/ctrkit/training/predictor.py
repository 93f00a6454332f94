"""The parts that turn parsed rows into probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ctrkit.embedding.table import Table
from ctrkit.errors import SettingsError
from ctrkit.features.bags import Bags
from ctrkit.features.encoder import Encoder
from ctrkit.models.base import Network, Spec
from ctrkit.models.registry import network_type
from ctrkit.training.plan import Plan


@dataclass
class Predictor:
    table: Table
    network: Network
    offset: float  # the logit of the training click rate, so that a new network starts calibrated

    @classmethod
    def new(cls, encoder: Encoder, plan: Plan, offset: float) -> "Predictor":
        table, network = _build(encoder, plan)
        table.initialise(encoder.table_rows, plan.initial_deviation)
        return cls(table, network, offset)

    def probabilities(self, bags: Bags) -> np.ndarray:
        self.network.eval()
        logits = torch.empty(bags.examples, dtype=torch.float64)
        with torch.no_grad():
            for span, tile in bags.split(self.network.tile_rows):
                logits[span] = self.network(self.table.look_up(tile).embedded)
        return logits.add_(self.offset).sigmoid_().numpy()

    def state(self) -> dict[str, Any]:
        """Views of the live weights, not copies."""
        network = {name: value.numpy() for name, value in self.network.state_dict().items()}
        return {"table": self.table.weights, "network": network, "offset": self.offset}

    def arrays(self) -> list[np.ndarray]:
        return [self.table.weights, *self.state()["network"].values()]

    @classmethod
    def from_state(cls, state: dict[str, Any], encoder: Encoder, plan: Plan) -> "Predictor":
        with torch.random.fork_rng(devices=[]):
            table, network = _build(encoder, plan)
        table.weights = state["table"]
        if table.weights.shape != (encoder.table_rows, table.width):
            raise RuntimeError(f"its table has the shape {table.weights.shape}")
        weights = {name: torch.tensor(value) for name, value in state["network"].items()}
        network.load_state_dict(weights)
        return cls(table, network, state["offset"])


def _build(encoder: Encoder, plan: Plan) -> tuple[Table, Network]:
    fields = encoder.vector_fields
    spec = Spec(
        columns=tuple(field.key[0] for field in fields),
        is_number=tuple(field.is_number for field in fields),
        dim=plan.embedding_dim,
        hidden=plan.hidden,
        activation=plan.activation,
        batch_norm=plan.batch_norm,
        dropout=plan.dropout,
    )
    network = network_type(plan.model)(spec, **plan.options).float()
    if not network.needs.linear and (plan.crosses or plan.first_order_optimizer == "ftrl"):
        raise SettingsError(f"crosses and FTRL act on the linear term, and {plan.model} has none")
    return Table(network.needs, spec.dim, spec.is_number), network
