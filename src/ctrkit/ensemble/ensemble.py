"""A trained model: an encoder, the members, their blend and its calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ctrkit._runtime.locations import Location
from ctrkit.data.learned import Learned
from ctrkit.ensemble import artifact
from ctrkit.ensemble.blend import blended
from ctrkit.ensemble.calibration import Calibrator, apply_calibrators
from ctrkit.ensemble.member import Batch, Member
from ctrkit.ensemble.model_file import ModelFile
from ctrkit.ensemble.registry import MEMBERS, tag_of
from ctrkit.errors import ModelFileError
from ctrkit.features.encoder import Encoder
from ctrkit.features.rows import Rows
from ctrkit.features.targets import sigmoid
from ctrkit.models.registry import MODELS
from ctrkit.settings import Plan


@dataclass(frozen=True)
class Ensemble:
    plan: Plan
    encoder: Encoder
    members: list[Member]
    shares: list[float]  # each member's weight in the mean of their logits
    summary: dict[str, Any] = field(default_factory=dict)
    calibrators: Sequence[Calibrator] = ()  # one for each target, or none
    learned: Learned = Learned()

    @property
    def is_capped(self) -> bool:
        """Calibrated apart, a funnel's later event could come out likelier than the one before."""
        return len(self.calibrators) > 1 and any(member.is_funnel for member in self.members)

    def logits(self, rows: Rows) -> np.ndarray:
        """The calibrated logits, [rows, targets]."""
        batch = Batch(rows, self.encoder, torch.get_num_threads())
        logits = blended(np.stack([m.logits(batch) for m in self.members], -1), self.shares)
        logits = apply_calibrators(logits, self.calibrators)
        return np.minimum.accumulate(logits, axis=1) if self.is_capped else logits

    def probabilities(self, rows: Rows) -> np.ndarray:
        return sigmoid(self.logits(rows))

    def save(self, path: Location) -> None:
        pairs = zip(self.members, self.shares, strict=True)
        members = [{"kind": tag_of(m), "share": share, **m.state()} for m, share in pairs]
        rest = self.summary, self.calibrators, self.learned
        ModelFile(self.plan, self.encoder, members, *rest).write(path)

    @classmethod
    def load(cls, path: Location) -> "Ensemble":
        plan, encoder, saved, summary, calibrators, learned, _ = ModelFile.read(path)
        if plan.model not in MODELS:
            raise ModelFileError(
                f"{path} holds the model {plan.model!r}; call ctrkit.register for it, then load"
            )
        with artifact.refusing_damage(path, "is damaged, or does not fit its model"):
            members = [MEMBERS[state["kind"]].from_state(state, encoder, plan) for state in saved]
        shares = [state["share"] for state in saved]
        return cls(plan, encoder, members, shares, summary, calibrators, learned)
