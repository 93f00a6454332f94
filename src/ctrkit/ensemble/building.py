"""Building the network that a plan describes, for the fields of an encoder."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ctrkit.embedding.randomness import as_global_generator, using_generator
from ctrkit.embedding.table import Table
from ctrkit.errors import SettingsError
from ctrkit.features.encoder import Encoder
from ctrkit.features.kinds.registry import holds_number
from ctrkit.models.base import Network, Spec
from ctrkit.models.din import Attended, Attending
from ctrkit.models.registry import (
    checked_options,
    declared_options,
    multi_task_models,
    network_type,
)
from ctrkit.models.wrappers import Damped
from ctrkit.settings import Count, Plan

_LARGEST_COUNT = 1 << 24


@as_global_generator()
def build_network(
    encoder: Encoder, plan: Plan, log_odds: Sequence[float] = ()
) -> tuple[Table, Network]:
    """A new network, and a table for it that has no weights yet."""
    schema, kind = encoder.schema, network_type(plan.model)
    if schema.targets.is_multi_task and not kind.predicts_several:
        raise SettingsError(
            f"{plan.model} predicts one label; for several, use {' or '.join(multi_task_models())}"
        )
    spec = Spec(
        columns=tuple(name for name, _ in encoder.vectors),
        is_number=tuple(holds_number(schema, key) for key in encoder.vectors),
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
        Attended(history.bags, spec.columns.index(str(schema.column(history.key[0]).candidate)))
        for history in encoder.histories
    ]
    if histories and (needs.field_aware or not (needs.vectors or needs.pairs)):
        raise SettingsError(f"attention needs one vector for each value, and {plan.model} has not")
    if (damping := plan.damping or 1) < 1:
        network = Damped(network, damping)
    network = Attending(network, spec, histories) if histories else network
    owners = encoder.owners.repeat(np.diff(encoder.first_bags))
    is_number = spec.is_number[: spec.fields - len(histories)]
    return Table(network.needs, spec.dim, is_number, encoder.vector_of_bag, owners), network


def rebuild_network(
    encoder: Encoder, plan: Plan, saved: Collection[np.ndarray]
) -> tuple[Table, Network]:
    """The same for a plan from a file, which may not ask for more than its `saved` weights."""
    _check_options(plan)
    with using_generator(torch.Generator()), _AllocationLimit(saved):
        return build_network(encoder, plan)


def _check_options(plan: Plan) -> None:
    declared = declared_options(plan.model)
    given = {name: value for name, value in plan.options.items() if value != declared[name].default}
    checked_options(plan.model, given)
    for name, value in given.items():
        # A constructor may make a list this long before it allocates any tensor.
        if declared[name].annotation == Count and value > _LARGEST_COUNT:
            raise ValueError(f"its {name} is {value}")


class _AllocationLimit(TorchFunctionMode):
    """Stops a constructor whose settings ask for far more than the weights that were saved."""

    def __init__(self, saved: Collection[np.ndarray]) -> None:
        super().__init__()
        # The room to spare is for buffers that a network does not save.
        self._tensors = 4 * len(saved) + 4096
        self._cells = 4 * sum(array.size for array in saved) + (1 << 26)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and func in (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn):
            self._tensors -= 1
            self._cells -= math.prod(args[0] if isinstance(args[0], Sequence) else args)
            if min(self._tensors, self._cells) < 0:
                raise ValueError("its settings describe a far larger network than it holds")
        return func(*args, **kwargs or {})
