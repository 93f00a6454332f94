"""Search around a preset's choices with Optuna, under a time budget."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import DivergedError, needing_extra
from ctrkit.evaluation.metrics import Metrics
from ctrkit.settings import Plan, Settings
from ctrkit.training.fitting import fit, validate
from ctrkit.training.job import Job
from ctrkit.training.loop import badness

# Each searched setting is the preset's choice times one of these.
_FACTORS: dict[str, tuple[float, float]] = {
    "learning_rate": (1 / 4, 4),
    "penalty": (1 / 30, 30),
    "unknown_prior": (1 / 10, 10),
    "embedding_dim": (1 / 2, 3),
    "hidden": (1 / 2, 3),
    "epochs": (1 / 2, 3),
    "dropout": (1 / 4, 2),
}


def import_optuna() -> Any:
    with needing_extra("tune"):
        import optuna
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna


def tune(job: Job, settings: Settings, deadline: float, journal: Path | None) -> Ensemble:
    """The first trial is the preset itself and always ends, so the result is never worse."""
    job.validation_rows()
    optuna, base = import_optuna(), job.plan(settings)
    searched = [name for name in _FACTORS if getattr(settings, name) is None]
    # Trials are comparable only on the same data and settings.
    fingerprint = sha256(json.dumps(job.identity(base)).encode()).hexdigest()
    study = _open_study(optuna, journal, fingerprint, base.seed)
    best: tuple[float, Plan, Any] | None = None

    def attempt(factors: dict[str, float], watch: Callable[..., None] | None) -> float:
        nonlocal best
        plan = _scaled(base, factors)
        validated = validate(job, plan, watch)
        metrics: Any = validated.metrics
        job.reporter.tried({name: getattr(plan, name) for name in searched}, metrics)
        value = badness(metrics, base.stop_on)
        if best is None or value < best[0]:
            best = value, plan, validated
        return value

    def objective(trial: Any) -> float:
        def watch(check: int, metrics: Metrics | None) -> None:
            if metrics:
                trial.report(badness(metrics, base.stop_on), check)
            if best and (time.perf_counter() > deadline or (metrics and trial.should_prune())):
                raise optuna.TrialPruned

        factors = {name: trial.suggest_float(name, *_FACTORS[name], log=True) for name in searched}
        try:
            return attempt(factors, watch)
        except DivergedError:
            if best is None:
                raise
            raise optuna.TrialPruned from None

    if study.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
        job.reporter.say(f"Resuming after {len(study.trials)} trials, from the best of them.")
        attempt(study.best_params, None)
    else:
        study.enqueue_trial(dict.fromkeys(searched, 1.0))
        study.optimize(objective, n_trials=1)
    if searched and (left := deadline - time.perf_counter()) > 0:
        study.optimize(objective, timeout=left)
    assert best
    ensemble = fit(job, best[1], best[2])
    ensemble.summary["trials"] = len(study.trials)
    return ensemble


def _scaled(base: Plan, factors: dict[str, float]) -> Plan:
    def scaled(name: str, value: Any, factor: float) -> Any:
        if name == "hidden":
            return tuple(round(width * factor / 16) * 16 for width in value)
        if name == "embedding_dim":
            return min(max(round(value * factor / 4), 1) * 4, 256)
        return max(round(value * factor), 1) if name == "epochs" else value * factor

    changed = {n: scaled(n, getattr(base, n), f) for n, f in factors.items() if f != 1}
    return replace(base, **changed)


def _open_study(optuna: Any, journal: Path | None, name: str, seed: int) -> Any:
    """One file holds a study for each fingerprint."""
    storage = None
    if journal:
        journals = optuna.storages.journal
        storage = journals.JournalStorage(journals.JournalFileBackend(str(journal)))
    study = optuna.create_study(
        storage=storage,
        study_name=name,
        load_if_exists=True,
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2),
    )
    # A resumed search must not draw the same first trials again.
    study.sampler = optuna.samplers.TPESampler(seed=(seed + len(study.trials)) % 2**32)
    return study
