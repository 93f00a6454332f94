"""What a kind of ensemble member is given to learn from, and gradient descent for networks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ctrkit._runtime.files import scratch_file
from ctrkit._runtime.reporter import Reporter
from ctrkit.data.cache_builder import Subset
from ctrkit.ensemble.building import build_network
from ctrkit.ensemble.member import Batch, Candidate
from ctrkit.ensemble.network import MEMBER_SETTINGS, NetworkMember
from ctrkit.errors import DivergedError
from ctrkit.features.encoder import Encoder
from ctrkit.features.profile import Profile
from ctrkit.settings import Plan
from ctrkit.training.best import BestWeights
from ctrkit.training.checkpoint import Checkpoint
from ctrkit.training.cold_start import ColdStart
from ctrkit.training.cpu_learner import CpuLearner
from ctrkit.training.device_learner import CudaLearner
from ctrkit.training.few_clicks import Evidence
from ctrkit.training.loop import Loop, Run, Watch
from ctrkit.training.runtime import Hardware

# The share of the first learning rate at which a trained network takes in the held-out rows.
_CONTINUING_RATE = 0.25


@dataclass(frozen=True)
class Trainer:
    plan: Plan
    encoder: Encoder
    rows: Subset
    profile: Profile
    hardware: Hardware
    reporter: Reporter
    rng: np.random.Generator
    log_odds: Sequence[float] = ()  # of each target; not given in an update
    valid: Subset | None = None  # rows to validate on
    held_out: Subset | None = None  # in a refit, those of `rows` that were validated on
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    watch: Watch | None = None
    cold_start: ColdStart | None = None

    def fit_networks(self) -> list["NetworkCandidate"]:
        """Train `plan.members` networks, one after another."""
        plan, watch, networks = self.plan, self.watch, list[NetworkCandidate]()
        targets = len(self.encoder.schema.targets)
        evidence = Evidence.of(self.valid.unsampled(), targets) if self.valid else None
        may_vary = plan.early_stopping and evidence and evidence.can_validate
        with scratch_file(plan.cache_dir) as scratch:
            for number, rng in enumerate(self.rng.spawn(plan.members)):
                varied = _next_plan(plan, networks) if networks and may_vary else plan
                loop, run = self.loop(self.new_network(varied), varied, rng), Run(plan.epochs)
                best = BestWeights(loop.learner.averaged, scratch) if plan.early_stopping else None
                with self.checkpoint.following(f"member {number}", loop.learner, run, best):
                    watching = watch or self.checkpoint.watch
                    loop.run(run, self.rows, self.valid, best, watching, evidence)
                networks.append(NetworkCandidate(number, loop, run))
                if plan.members > 1 and run.best:
                    what = f"member {number + 1}, L2 penalty {varied.penalty:.2g}"
                    self.reporter.validated(f"{what}, epoch {run.best_epoch:.2f}", run.best)
                watch = watch and _without_metrics(watch)
        return networks

    def update_network(self, member: NetworkMember) -> "NetworkCandidate":
        """Continue its training in place."""
        plan = replace(self.plan, **{name: member.optimizer[name] for name in MEMBER_SETTINGS})
        loop, run = self.loop(member, plan, self.rng), Run(plan.epochs)
        loop.learner.restore_optimizer(member.optimizer)
        loop.run(run, self.rows)
        return NetworkCandidate(0, loop, run)

    def new_network(self, plan: Plan) -> NetworkMember:
        targets = self.encoder.schema.targets
        offset, biases = targets.base_rates(self.log_odds)
        table, network = build_network(self.encoder, plan, biases)
        kind = self.hardware.cluster.counterpart(NetworkMember)
        member = kind(table=table, network=network, offset=offset, targets=len(targets))
        member.initialise(self.encoder.table_rows, plan)
        return member

    def loop(self, member: NetworkMember, plan: Plan, rng: np.random.Generator) -> Loop:
        device, _, cluster = self.hardware
        kind = cluster.counterpart(CudaLearner if device.type == "cuda" else CpuLearner)
        shift, _ = self.encoder.schema.targets.downsampling_correction(plan.kept_negatives)
        learner = kind(member, plan, self.profile.rows, shift, device)
        return Loop(
            learner,
            self.encoder,
            plan,
            self.hardware,
            self.profile,
            rng,
            self.reporter,
            self.cold_start,
        )


@dataclass(frozen=True)
class NetworkCandidate(Candidate):
    number: int
    loop: Loop
    run: Run  # the first, which a refit does not replace

    def logits(self, batch: Batch) -> np.ndarray:
        return self.loop.learner.averaged.logits(batch)

    @property
    def weight_count(self) -> int:
        return self.loop.learner.averaged.weight_count

    def refit(self, trainer: Trainer) -> "NetworkCandidate":
        loop, checkpoint = self.loop, trainer.checkpoint
        checkpoint.forget_learner(f"member {self.number}")
        if trainer.held_out and self.run.best_epoch <= 1:
            loop.learner.resume_from_average()
            rate = _CONTINUING_RATE * loop.plan.learning_rate
            plan = replace(loop.plan, epochs=1, learning_rate=rate)
            loop = replace(loop, encoder=trainer.encoder, plan=plan)
            run, rows = Run(1), trainer.held_out
        else:
            # Several passes over the held-out rows alone would overfit them, so start again.
            loop = trainer.loop(trainer.new_network(loop.plan), loop.plan, loop.rng)
            run, rows = Run(self.run.best_epoch), trainer.rows
        with checkpoint.following(f"final member {self.number}", loop.learner, run):
            loop.run(run, rows, watch=checkpoint.watch)
        return replace(self, loop=loop)

    def finished(self) -> NetworkMember:
        learner, plan = self.loop.learner, self.loop.plan
        if not all(tensor.sum().isfinite() for tensor in learner.averaged.tensors()):
            raise DivergedError
        optimizer = learner.optimizer_state() | {n: getattr(plan, n) for n in MEMBER_SETTINGS}
        state = learner.averaged.state() | {"optimizer": optimizer}
        return NetworkMember.rebuilt(state, self.loop.encoder, plan)


def describe_descent(candidates: Sequence[Candidate], hardware: Hardware) -> dict[str, Any]:
    """What a model's summary says of its networks' training."""
    networks = [member for member in candidates if isinstance(member, NetworkCandidate)]
    runs = [network.run for network in networks]
    if not networks:
        return {"history": []}
    held = len(networks[0].loop.learner.live.table.weights)
    return {
        "table_rows_by_process": hardware.cluster.all_gather(held),
        "epochs": sum(run.best_epoch for run in runs) / len(runs),
        "rows_per_second": sum(run.rows for run in runs) / sum(run.seconds for run in runs),
        "history": runs[0].history,
    }


def _next_plan(plan: Plan, networks: list[NetworkCandidate]) -> Plan:
    """Regularise more while that helps, or else less while that does; then stay with the best."""
    best = min(networks, key=lambda network: network.run.badness(plan.stop_on)).loop.plan
    for step in (plan.penalty_step, 1 / plan.penalty_step):
        if not any(math.isclose(n.loop.plan.penalty, step * best.penalty) for n in networks):
            prior = max(step, 1) * best.unknown_prior
            return replace(best, penalty=step * best.penalty, unknown_prior=prior)
    return best


def _without_metrics(watch: Watch) -> Watch:
    """Only the first member's learning curve is comparable between runs."""
    return lambda check, metrics: watch(check, None)
