"""Carrying a model on with a new log, at a cost that follows that log alone."""

import copy
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ctrkit._runtime.reporter import Reporter
from ctrkit.data.cache_builder import CacheBuilder, Subset
from ctrkit.data.learned import Learned
from ctrkit.data.lots import tie_related_rows, with_lots
from ctrkit.data.row_filter import ROW, Seen
from ctrkit.embedding.devices import usual_precision
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import DataError, SettingsError, suggestion
from ctrkit.evaluation.breakage import broken_columns, broken_labels
from ctrkit.evaluation.metrics import Predictions, measure_targets, population
from ctrkit.features.fitting import usual_rows
from ctrkit.features.growth import Rearranged, compact, expired, grown, widened
from ctrkit.features.parser import Parser
from ctrkit.features.profile import Profile, profile_of
from ctrkit.features.rows import Rows
from ctrkit.io.source import Source
from ctrkit.settings import UPDATING, Plan, Settings, make_settings
from ctrkit.training.few_clicks import pooled_rates, shifts
from ctrkit.training.runtime import Hardware, training, using_hardware
from ctrkit.training.trainer import Trainer
from ctrkit.training.validation import blended_logits

# Of the first learning rate, which is high where weight averaging removes its noise.
_RATE_SHARES = {"plain": 1.0, "auto": 0.25, "best": 0.25}
_LEAST_USUAL_ROWS = 1000  # a smaller log says too little of what is usual
_MOST_HIDDEN_SHARE = 0.01  # of a log's rows, that may be learned twice for want of telling which


class _NewRows(NamedTuple):
    name: str
    rows: Subset
    skipped: int
    learned: Learned  # once the model has learned them


def update(
    old: Ensemble,
    data: Any,
    given: Mapping[str, Any],
    most_rows: int | None,
    reporter: Reporter,
    *,
    again: bool,
    force: bool,
) -> Ensemble:
    """`old` stays as it is."""
    started, log = time.perf_counter(), _settings_of_log(old.plan, given)
    rng = np.random.default_rng([log.seed, 3, len(old.summary["updates"])])
    log = replace(log, seed=int(rng.integers(2**62)))
    encoder = replace(old.encoder, coders=copy.deepcopy(old.encoder.coders))
    is_shifted = any(calibrator.is_shift for calibrator in old.calibrators)
    with using_hardware(log) as hardware, ExitStack() as cleanup:
        builder = CacheBuilder(log, rng, cleanup, reporter, hardware.cluster)
        new = _new_rows(replace(old, encoder=encoder), data, builder, again)
        rows = new.rows
        before = replace(old, encoder=widened(encoder))
        pieces = (
            Predictions.of(window, before.probabilities(window)) for window in rows.unsampled()
        )
        scores = Predictions.concatenate(pieces)
        metrics = measure_targets(scores, encoder.schema.targets)
        reporter.validated("before learning", metrics)
        if not force:
            _refuse_if_broken(new, before, scores, log.kept_negatives)

        tie_related_rows(rows.cache, encoder.schema, log.seed)
        profile = profile_of(rows.windows())
        change = grown(
            before.encoder,
            profile,
            rows.windows,
            log.min_count or old.plan.min_count,
            hardware.threads,
        )
        encoder = change.encoder
        if rows.rows >= _LEAST_USUAL_ROWS:
            usual = usual_rows(rows.windows, encoder.schema, rows.kept_negatives)
            encoder = replace(encoder, usual=usual)
        ensemble = _rearranged(before, change._replace(encoder=encoder))
        share = rows.rows / (rows.rows + old.summary["training_rows"])
        rates = pooled_rates(scores, share) if is_shifted else None
        ensemble = _continued(ensemble, rows, profile, rates, log, hardware, reporter)
    if most_rows and encoder.table_rows > most_rows:
        last_used = next(steps for m in ensemble.members if (steps := m.last_used()) is not None)
        ensemble = _rearranged(ensemble, expired(ensemble.encoder, last_used, most_rows))
        ensemble = replace(ensemble, encoder=compact(ensemble.encoder, keep_waiting=True))
    if old.calibrators and not is_shifted:
        reporter.say("The calibrator described the old model, so the new one has none.")
    record = {
        **metrics,
        "population": population(log.kept_negatives),
        "skipped": new.skipped,
        "admitted": int(change.is_new.sum()),
        "expired": encoder.table_rows - ensemble.encoder.table_rows,
        "table_rows": ensemble.encoder.table_rows,
        "seconds": time.perf_counter() - started,
    }
    summary = old.summary | {
        "training_rows": old.summary["training_rows"] + rows.rows,
        "updates": [*old.summary["updates"], record],
    }
    return replace(ensemble, summary=summary, learned=new.learned)


def _new_rows(model: Ensemble, data: Any, builder: CacheBuilder, again: bool) -> _NewRows:
    """Their values join the model's vocabularies."""
    log, learned = builder.settings, model.learned
    schema = model.encoder.schema.with_positive(log.positive)
    source = Source(data, schema.expected(), log.encoding)
    groups = list(filter(source.has, schema.groups))
    parser = Parser(schema, model.encoder.coders, labelled=True, learn=True, groups=groups)
    blocks, read_counts = builder.to_learn(source, parser, Learned() if again else learned)
    blocks = with_lots(blocks, log.seed)
    # The model's target encodings and offset stay in the units of its first log.
    kept = model.plan.kept_negatives
    rows = builder.cached((block.reweighted(kept / log.kept_negatives) for block in blocks), kept)
    seen = read_counts.seen(schema)
    is_repeat, hidden = learned.repeats(seen, read_counts.files, schema)
    new = Seen(seen.fingerprints[~is_repeat])
    learned = learned.with_rows(new, read_counts.files.marks(), read_counts.until)
    if again and rows.rows:
        return _NewRows(source.name, rows, 0, learned)
    skipped = int(is_repeat.sum()) + read_counts.early
    if hidden > _MOST_HIDDEN_SHARE * len(is_repeat):
        raise DataError(
            f"the model has already learned about {skipped + hidden:,} rows of {source.name}, and "
            "remembers too few of them to skip them; take them out, or add --again"
        )
    if is_repeat.any():

        def fresh(window: Rows) -> Rows:
            return window.take(np.flatnonzero(~is_repeat[window[ROW]]))

        rows = builder.cached(map(fresh, rows.windows()), kept)
    if skipped and not rows.rows:
        raise DataError(
            f"the model has already learned from {source.name}, which has no new rows; "
            "to count its rows a second time, add --again"
        )
    if not rows.rows:
        raise DataError(f"{source.name} has no new rows to learn from")
    if skipped:
        builder.reporter.say(f"Skipping {skipped:,} rows that the model has already learned.")
    elif seen.is_early is not None and not seen.is_early.any():
        builder.reporter.say("The log starts after the model stopped; rows between stay unlearned.")
    return _NewRows(source.name, rows, skipped, learned)


def _refuse_if_broken(
    new: _NewRows, model: Ensemble, scores: Predictions, kept_negatives: float
) -> None:
    encoder, sample = model.encoder, next(new.rows.windows())
    causes = broken_columns(encoder, sample) + broken_labels(
        encoder, sample, scores, kept_negatives
    )
    if causes:
        raise DataError(
            f"{new.name} looks broken: {'; '.join(causes)}. "
            "The model is unchanged; if the log is right, add --force"
        )


def _continued(
    ensemble: Ensemble,
    rows: Subset,
    profile: Profile,
    rates: list[float] | None,
    log: Settings,
    hardware: Hardware,
    reporter: Reporter,
) -> Ensemble:
    """Its members are trained in place. With `rates`, it is shifted to predict those on `rows`."""
    given = {name: getattr(log, name) for name in ("epochs", "batch_size", "learning_rate", "seed")}
    given["precision"] = log.precision or usual_precision(hardware.device)
    plan, encoder = replace(ensemble.plan, **given, averaging=0.0), ensemble.encoder
    rng, calibrators = np.random.default_rng(log.seed), []
    trainer = Trainer(plan, encoder, rows, profile, hardware, reporter, rng)
    with training(encoder, plan, hardware):
        members = [member.update(trainer) for member in ensemble.members]
    if rates:
        logits = blended_logits(members, ensemble.shares, encoder, rows, hardware, is_counted=True)
        calibrators = shifts(logits, rates)
    return replace(
        ensemble,
        plan=replace(ensemble.plan, label_delay=log.label_delay),
        encoder=compact(encoder, keep_waiting=True),
        members=[member.finished() for member in members],
        calibrators=calibrators,
    )


def _settings_of_log(plan: Plan, given: Mapping[str, Any]) -> Settings:
    given = {name: value for name, value in given.items() if value is not None}
    for name in given:
        if name not in UPDATING:
            raise SettingsError(f"an update cannot set {name!r}; {suggestion(name, UPDATING)}")
    if plan.negative_rate < 1 and "negative_rate" not in given:
        raise SettingsError(
            f"the model's first log kept {plan.negative_rate:g} of its non-clicks; "
            "give this log's own share as --negative-rate, which is 1 if it kept them all"
        )
    inherited = ("label_delay", "sample_negatives", "min_count", "batch_size", "seed")
    usual = {name: getattr(plan, name) for name in inherited}
    usual |= {"epochs": 1, "learning_rate": _RATE_SHARES[plan.preset] * plan.learning_rate}
    return make_settings(usual | given)


def _rearranged(ensemble: Ensemble, change: Rearranged) -> Ensemble:
    members = [member.rearranged(change, ensemble.plan) for member in ensemble.members]
    return replace(ensemble, encoder=change.encoder, members=members)
