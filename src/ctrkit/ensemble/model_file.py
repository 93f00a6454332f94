"""What a model file holds, and the checks on it that need no PyTorch.

A checksum shows only that a file is as its writer left it, and kernels index without checking
bounds. A failed check raises any exception, which `artifact.refusing_damage` then reports.
"""

import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from ctrkit._runtime.checks import TINY, check_integer, check_number, require
from ctrkit._runtime.locations import Location
from ctrkit._runtime.reporter import METRICS
from ctrkit.data.learned import Learned
from ctrkit.ensemble import artifact
from ctrkit.ensemble.calibration import Calibrator
from ctrkit.errors import ModelFileError
from ctrkit.features.encoder import Encoder
from ctrkit.settings import Plan


class ModelFile(NamedTuple):
    plan: Plan
    encoder: Encoder
    members: list[dict[str, Any]]  # each one's `kind`, its `share`, and its kind's state
    summary: dict[str, Any]
    calibrators: Sequence[Calibrator]
    learned: Learned
    version: str = ""  # of the ctrkit that wrote it

    def write(self, path: Location) -> None:
        state = {
            "ctrkit": version("ctrkit"),
            "settings": self.plan.state(),
            "summary": self.summary,
            "encoder": self.encoder.state(),
            "members": self.members,
            "calibrators": [calibrator.state() for calibrator in self.calibrators],
            "learned": self.learned.state(),
        }
        artifact.write(state, path)

    @classmethod
    def read(cls, path: Location) -> "ModelFile":
        state = artifact.read(path)
        if "identity" in state:
            raise ModelFileError(f"{path} is a checkpoint; finish its training with --resume")
        with artifact.refusing_damage(path):
            encoder, members = Encoder.from_state(state["encoder"]), _members(state)
            calibrators = list(map(Calibrator.from_state, state["calibrators"]))
            require(len(calibrators) in (0, len(encoder.schema.targets)), "the calibrators")
            _check_summary(state["summary"])
            return cls(
                Plan.from_state(state["settings"]),
                encoder,
                members,
                state["summary"],
                calibrators,
                Learned.from_state(state["learned"]),
                state["ctrkit"],
            )


def _members(state: dict[str, Any]) -> list[dict[str, Any]]:
    members = list(state["members"])
    if "optimizers" in state:  # format 1 knows only networks, and keeps their optimizers apart
        pairs = zip(members, state["optimizers"], strict=True)
        members = [member | {"kind": "network", "optimizer": saved} for member, saved in pairs]
    require(members, "the ensemble")
    for member in members:
        check_number(member["share"], "a member's share", TINY)
    return members


def _check_summary(summary: dict[str, Any]) -> None:
    what = "the summary"
    json.dumps(summary)  # it holds no tensor
    check_integer(summary["training_rows"], what)
    require(all(type(summary[name]) is list for name in ("warnings", "history", "updates")), what)
    for validation in summary["history"]:
        check_number(validation["epoch"], what)
    for metrics in [summary] * ("rows" in summary) + summary["history"] + summary["updates"]:
        for target in filter(None, [metrics, *metrics.get("targets", {}).values()]):
            check_integer(target["rows"], what)
            require(type(target["logloss"]) is float, what)
            require(all(isinstance(target.get(name), int | float | None) for name in METRICS), what)
        require(metrics, what)
