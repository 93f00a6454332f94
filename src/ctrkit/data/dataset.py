"""Raw data to cached training and validation rows."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ctrkit._runtime import cluster
from ctrkit._runtime.forking import cached_property
from ctrkit._runtime.reporter import Reporter
from ctrkit.data.cache import Cut
from ctrkit.data.cache_builder import CacheBuilder, Subset
from ctrkit.data.groups import find_related
from ctrkit.data.infer import infer
from ctrkit.data.lots import tie_related_rows, with_lots
from ctrkit.data.row_filter import ReadCounts
from ctrkit.data.screening import screen, screen_leaks
from ctrkit.errors import DataError, SettingsError, listing
from ctrkit.evaluation.data_checks import differences, perfect_predictors
from ctrkit.features.cells import read_column
from ctrkit.features.parser import Coders, Parser, group_hashes, new_coders
from ctrkit.features.profile import Profile, profile_of
from ctrkit.features.rows import LABEL, LOT
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import FIRST_CODE, Vocabulary
from ctrkit.io.source import Source
from ctrkit.settings import Settings
from ctrkit.training.few_clicks import Evidence, has_few_clicks

_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 200_000
_LEAST_ROWS_TO_SPLIT = 50


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    coders: Coders
    everything: Subset  # all the rows given for training
    profile: Profile  # of `everything`
    train: Subset
    train_profile: Profile
    valid: Subset | None
    read_counts: ReadCounts
    log_odds: list[float]  # of each target, if there are several
    unencoded: frozenset[str]  # see `groups.Related`
    uncrossed: frozenset[str]
    warnings: list[str] = field(default_factory=list)

    @property
    def held_out(self) -> Subset | None:
        return self.valid if self.train is not self.everything else None

    @cached_property
    def has_few_clicks(self) -> bool:
        return has_few_clicks(self.everything.windows(), len(self.schema.targets))

    @cached_property
    def valid_evidence(self) -> Evidence | None:
        targets = len(self.schema.targets)
        return Evidence.of(self.valid.unsampled(), targets) if self.valid else None


def prepare(
    source: Source,
    valid: Any,
    settings: Settings,
    cleanup: ExitStack,
    reporter: Reporter,
    **reading: bool,
) -> Dataset:
    """Parse the data once. The caches live until `cleanup` closes."""
    shuffling = np.random.default_rng([settings.seed, 0]).spawn(1)[0]
    builder = CacheBuilder(settings, shuffling, cleanup, reporter)
    schema, group_candidates = infer(source, settings, **reading)
    if not schema.targets:
        raise SettingsError("name the column to predict with --label")
    valid_source = None if valid is None else Source(valid, schema.expected(), settings.encoding)
    whole = _whole(source, schema, group_candidates, valid_source, builder)
    if valid_source:
        dataset = _validating_on(valid_source, whole, builder)
    else:
        dataset = _holding_out(whole, builder)
    warnings = _warnings(dataset, settings)
    for warning in warnings:
        reporter.say(f"Warning: {warning}.")
    return replace(dataset, warnings=warnings)


def _warnings(dataset: Dataset, settings: Settings) -> list[str]:
    schema, sample = dataset.schema, next(dataset.everything.windows(np.random.default_rng(0)))
    warnings = [
        warning
        for target, name in enumerate(schema.targets)
        for warning in perfect_predictors(schema, sample.labelled_for(target), name)
    ]
    if settings.model == "din" and not any(column.candidate for column in schema.features):
        warnings.append("din has no history to attend to; name one with --histories LIST:CANDIDATE")
    if dataset.valid:
        alike = (rows.reweighted(settings.kept_negatives) for rows in dataset.valid.unsampled())
        profiles = dataset.train_profile, profile_of(alike)
        warnings += differences(schema, *profiles)
    return warnings


def _whole(
    source: Source,
    schema: Schema,
    group_candidates: list[str],
    valid: Source | None,
    builder: CacheBuilder,
) -> Dataset:
    """With all the rows for training."""
    settings, coders = builder.settings, new_coders(schema, builder.settings.hash_buckets)
    parser = Parser(schema, coders, labelled=True, learn=True, groups=group_candidates)
    blocks, read_counts = builder.to_learn(source, parser)
    rows = builder.cached(with_lots(blocks, settings.seed), settings.kept_negatives)
    profile, by_target = profile_of(rows.windows()), rows.profiles_by_target(len(schema.targets))
    for name, own in zip(schema.targets, by_target or [profile], strict=True):
        _require_both_classes(own, f"{source.name}, for {name!r}," if by_target else source.name)
        schema = screen_leaks(schema, own)
    schema = screen(replace(schema, label_values=_label_values(parser)), profile)
    later_keys = partial(_first_group_hashes, valid)
    related = find_related(schema, group_candidates, rows.windows(), rows.rows, later_keys)
    schema = related.schema
    tie_related_rows(rows.cache, schema, settings.seed)
    if position := schema.named("position"):
        slot = _busiest_slot(position, coders, rows)
        schema = schema.changed(position, held_at=slot, reason=f"scored as {slot!r}")
    builder.reporter.columns(schema.columns)
    if not schema.features:
        raise DataError(f"{source.name} has no column to learn from besides the label")
    log_odds = [math.log(own.click_odds) for own in by_target]
    return Dataset(
        schema, coders, rows, profile, rows, profile, None, read_counts, log_odds, *related[1:]
    )


def _validating_on(source: Source, whole: Dataset, builder: CacheBuilder) -> Dataset:
    groups, settings = list(filter(source.has, whole.schema.groups[:1])), builder.settings
    parser = Parser(whole.schema, whole.coders, labelled=True, groups=groups)
    valid = builder.cached(builder.to_validate(source, parser), 1.0)
    if not valid.rows:
        raise DataError(f"{source.name} has no rows to validate on")
    rate = settings.valid_negative_rate
    rate = rate or _likelier_rate(valid, whole.profile, settings, builder.reporter)
    return replace(whole, valid=replace(valid, kept_negatives=rate))


def _holding_out(whole: Dataset, builder: CacheBuilder) -> Dataset:
    settings, schema, rows = builder.settings, whole.schema, whole.everything
    if not (settings.early_stopping or settings.calibrate) or rows.rows < _LEAST_ROWS_TO_SPLIT:
        return whole
    cut = _held_out_cut(rows)
    train = replace(rows, where=cut._replace(later=False))
    profile = profile_of(train.windows())
    by_target = train.profiles_by_target(len(schema.targets)) or [profile]
    if not all(own.classes.all() for own in by_target) or profile.rows == rows.rows:
        return whole
    held_out = builder.cached(rows.cache.windows(where=cut), rows.kept_negatives)
    how = f"the latest by {schema.time!r}" if schema.time else "chosen at random"
    how += f", each {schema.groups[-1]!r} whole" if schema.groups else ""
    builder.reporter.say(f"Holding out {held_out.rows:,} rows for validation: {how}.")
    train = replace(train, rows=profile.rows)
    return replace(whole, train=train, train_profile=profile, valid=held_out)


def _label_values(parser: Parser) -> tuple[str, ...]:
    found = chain(*cluster.all_gather(parser.targets.label_values))
    if len(values := tuple(dict.fromkeys(found))) > 2:
        raise DataError(f"the label has more than two values: {listing(values)}")
    return values


def _busiest_slot(position: str, coders: Coders, rows: Subset) -> str:
    """The one with the most clicks, which is where the model knows the most."""
    slots, window = coders[position], next(rows.windows())
    assert isinstance(slots, Vocabulary)
    clicks = np.bincount(window[position, ""], window[LABEL] * window.weights, len(slots))
    if not len(slots.values()):
        raise DataError(f"position: column {position!r} is empty")
    return str(slots.values()[int(clicks[FIRST_CODE:].argmax())])


def _likelier_rate(valid: Subset, train: Profile, settings: Settings, reporter: Reporter) -> float:
    """Validation rows were sampled like the training rows or not at all. Their clicks tell."""
    if settings.negative_rate == 1:
        return 1.0
    own = profile_of(valid.windows())
    true_odds = train.click_odds * settings.kept_negatives
    is_sampled = own.click_odds * settings.negative_rate**0.5 > true_odds
    rate = settings.negative_rate if is_sampled else 1.0
    reporter.say(f"By its click rate, the validation data has a --valid-negative-rate of {rate:g}.")
    return rate


def _first_group_hashes(source: Source | None, name: str) -> np.ndarray | None:
    blocks = source.blocks([name]) if source and source.has(name) else ()
    return next((read_column(block, name, group_hashes) for block in blocks), None)


def _held_out_cut(rows: Subset) -> Cut:
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / rows.rows)
    sample = next(rows.windows())[LOT]
    value = np.quantile(sample, 1 - share, method="higher")
    # Rows of one lot stay on one side. They are held out only if too few come after them.
    if (sample > value).mean() > share / 4 or value == sample.min():
        value = np.nextafter(value, np.float32(np.inf))
    return Cut(LOT, float(value), later=True)


def _require_both_classes(profile: Profile, name: str) -> None:
    if not profile.rows:
        raise DataError(f"{name} has no rows that count: each has weight 0 or is left out")
    if not profile.classes.all():
        which = "every" if profile.classes[1] else "no"
        raise DataError(
            f"{which} row of {name} is a click, and training needs both classes; "
            "check --label and --positive"
        )
