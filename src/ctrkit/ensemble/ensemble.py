"""All that a model file holds."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ctrkit.data.learned import Learned
from ctrkit.ensemble import artifact
from ctrkit.ensemble.calibration import Calibrator
from ctrkit.ensemble.integrity import read_checked
from ctrkit.ensemble.network import Predictor, mean_logits
from ctrkit.errors import DivergedError, ModelFileError
from ctrkit.features.encoder import Encoder
from ctrkit.features.growth import compact
from ctrkit.features.rows import Rows
from ctrkit.features.targets import sigmoid
from ctrkit.models.registry import MODELS, checked_options, declared_options
from ctrkit.settings import Count, Plan
from ctrkit.training.loop import Loop

# Members may differ in these settings.
OWN_SETTINGS = ("penalty", "unknown_prior")
_LARGEST_COUNT = 1 << 24


@dataclass(frozen=True)
class Ensemble:
    plan: Plan
    encoder: Encoder
    members: list[Predictor]
    optimizer_states: list[dict[str, Any]]
    summary: dict[str, Any] = field(default_factory=dict)
    calibrators: Sequence[Calibrator] = ()  # one for each target, or none
    learned: Learned = Learned()

    @classmethod
    def of(cls, plan: Plan, encoder: Encoder, loops: Sequence[Loop]) -> "Ensemble":
        """What these loops have learned, on the processor."""
        trained = [loop.learner.averaged for loop in loops]
        if not all(tensor.sum().isfinite() for member in trained for tensor in member.tensors()):
            raise DivergedError
        states = [
            loop.learner.optimizer_state() | {n: getattr(loop.plan, n) for n in OWN_SETTINGS}
            for loop in loops
        ]
        members = [Predictor.from_state(member.state(), encoder, plan) for member in trained]
        return cls(plan, compact(encoder, keep_waiting=True), members, states)

    @property
    def is_capped(self) -> bool:
        """Calibrated apart, a funnel's later event could come out likelier than the one before."""
        return self.members[0].network.is_funnel and len(self.calibrators) > 1

    def logits(self, rows: Rows) -> np.ndarray:
        bags = self.encoder.encode(rows, threads=torch.get_num_threads())
        logits = mean_logits(self.members, bags)
        for calibrator, own in zip(self.calibrators, logits.T, strict=False):
            own[:] = calibrator(own)
        return np.minimum.accumulate(logits, axis=1) if self.is_capped else logits

    def probabilities(self, rows: Rows) -> np.ndarray:
        return sigmoid(self.logits(rows))

    def state(self) -> dict[str, Any]:
        return {
            "ctrkit": version("ctrkit"),
            "settings": asdict(self.plan),
            "summary": self.summary,
            "encoder": self.encoder.state(),
            "members": [member.state() for member in self.members],
            "optimizers": self.optimizer_states,
            "calibrators": [calibrator._asdict() for calibrator in self.calibrators],
            "learned": self.learned._asdict(),
        }


def read_ensemble(path: Path) -> Ensemble:
    plan, encoder, state = read_checked(path)
    if plan.model not in MODELS:
        raise ModelFileError(
            f"{path} holds the model {plan.model!r}; call ctrkit.register for it, then load"
        )
    with artifact.refusing_damage(path, "is damaged, or does not fit its model"):
        _check_options(plan)
        members = []
        for saved, optimizer in zip(state["members"], state["optimizers"], strict=True):
            with _AllocationLimit(saved["network"].values()):
                members.append(Predictor.from_state(saved, encoder, plan))
            # The optimizer pads each tensor to a multiple of four weights.
            sizes = [p.numel() for p in members[-1].network.parameters() if p.requires_grad]
            if optimizer["network_moments"].shape[1] != sum(size + -size % 4 for size in sizes):
                raise ValueError("an optimizer's state does not fit its network")
        calibrators = [Calibrator(**saved) for saved in state["calibrators"]]
        rest = state["optimizers"], state["summary"], calibrators, Learned(**state["learned"])
        return Ensemble(plan, encoder, members, *rest)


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
