"""The parts that turn parsed rows into probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ctrkit.embedding.table import Table
from ctrkit.features.bags import Bags
from ctrkit.features.encoder import Encoder
from ctrkit.models.base import Network, Spec
from ctrkit.models.registry import network_type
from ctrkit.training.plan import Plan

_INITIAL_DEVIATION = 1e-4


@dataclass
class Predictor:
    table: Table
    network: Network
    offset: float  # the logit of the training click rate, so that a new network starts calibrated

    @classmethod
    def new(cls, encoder: Encoder, plan: Plan, offset: float) -> "Predictor":
        network = _network(encoder, plan)
        weights = Table.initial_weights(
            encoder.table_rows, network.needs, plan.embedding_dim, _INITIAL_DEVIATION
        )
        return cls(_table(weights, network, encoder, plan), network, offset)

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

    @classmethod
    def from_state(cls, state: dict[str, Any], encoder: Encoder, plan: Plan) -> "Predictor":
        with torch.random.fork_rng(devices=[]):
            network = _network(encoder, plan)
        network.load_state_dict(
            {name: torch.tensor(value) for name, value in state["network"].items()}
        )
        return cls(_table(state["table"], network, encoder, plan), network, state["offset"])


def _network(encoder: Encoder, plan: Plan) -> Network:
    spec = Spec(
        is_number=tuple(field.is_number for field in encoder.fields),
        dim=plan.embedding_dim,
        hidden=plan.hidden,
        activation=plan.activation,
        batch_norm=plan.batch_norm,
        dropout=plan.dropout,
    )
    return network_type(plan.model)(spec, **plan.options).float()


def _table(weights: np.ndarray, network: Network, encoder: Encoder, plan: Plan) -> Table:
    is_number = [field.is_number for field in encoder.fields]
    return Table(weights, network.needs, plan.embedding_dim, is_number)
