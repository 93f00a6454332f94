"""All that a model file holds."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ctrkit import artifact
from ctrkit.analysis.calibration import Calibrator, sigmoid
from ctrkit.errors import DivergedError, ModelFileError
from ctrkit.features.encoder import Encoder
from ctrkit.features.growth import compact
from ctrkit.features.learned import Learned
from ctrkit.features.rows import Rows
from ctrkit.features.schema import each_target
from ctrkit.models.registry import MODELS
from ctrkit.settings import Plan, Settings
from ctrkit.training.loop import Loop
from ctrkit.training.predictor import Predictor, mean_logits

# Members may differ in these settings.
OWN_SETTINGS = ("penalty", "unknown_prior")


@dataclass(frozen=True)
class Fitted:
    plan: Plan
    encoder: Encoder
    members: list[Predictor]
    optimizer_states: list[dict[str, Any]]
    summary: dict[str, Any] = field(default_factory=dict)
    calibrators: Sequence[Calibrator] = ()  # one for each target, or none
    learned: Learned = Learned()

    @classmethod
    def of(cls, plan: Plan, encoder: Encoder, loops: Sequence[Loop]) -> "Fitted":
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
        for calibrator, own in zip(self.calibrators, each_target(logits), strict=False):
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

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Fitted":
        plan, encoder = Settings.from_dict(state["settings"]), Encoder.from_state(state["encoder"])
        members = [Predictor.from_state(saved, encoder, plan) for saved in state["members"]]
        calibrators = [Calibrator(**saved) for saved in state["calibrators"]]
        rest = state["optimizers"], state["summary"], calibrators, Learned(**state["learned"])
        return cls(plan, encoder, members, *rest)


def read_fitted(path: Path) -> Fitted:
    state = artifact.read(path)
    if "identity" in state:
        raise ModelFileError(f"{path} is a checkpoint; finish its training with --resume")
    try:
        if (name := state["settings"]["model"]) not in MODELS:
            raise ModelFileError(
                f"{path} holds the model {name!r}; call ctrkit.register for it, then load"
            )
        return Fitted.from_state(state)
    except (KeyError, TypeError, RuntimeError, pa.ArrowInvalid) as error:
        raise ModelFileError(f"{path} is damaged, or does not fit its model: {error}") from None
