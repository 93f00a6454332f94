"""Raw data to cached training and validation rows."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit import cluster
from ctrkit.analysis.suspicions import differences, perfect_predictors
from ctrkit.errors import DataError, SettingsError, listing
from ctrkit.features.cache import Cut, RowCache, scratch_file
from ctrkit.features.infer import infer_schema
from ctrkit.features.intake import Intake, Tally, last_settled_time, latest_times
from ctrkit.features.parser import Coders, Parser, new_coders
from ctrkit.features.profile import Profile, profile_of
from ctrkit.features.rows import LABEL, LOT, TIME, Key, Rows
from ctrkit.features.schema import Schema
from ctrkit.features.screening import screen, screen_leaks
from ctrkit.features.vocabulary import FIRST_CODE, Vocabulary
from ctrkit.io.source import Source
from ctrkit.reporter import Reporter
from ctrkit.settings import Settings
from ctrkit.threads import read_ahead
from ctrkit.training.distributed.cache import SharedCache
from ctrkit.training.distributed.reading import merge_vocabularies, pooled

_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 200_000
_LEAST_ROWS_TO_SPLIT = 50


@dataclass(frozen=True)
class Subset:
    """The rows of a cache, or those on one side of a cut."""

    cache: RowCache
    rows: int
    where: Cut | None = None
    kept_negatives: float = 1.0

    def unsampled(self) -> Iterator[Rows]:
        """Weighted to stand for all impressions."""
        return (rows.reweighted(1 / self.kept_negatives) for rows in self.windows())

    def windows(
        self, rng: np.random.Generator | None = None, least_rows: int = 1
    ) -> Iterator[Rows]:
        return self.cache.windows(rng, where=self.where, least_rows=least_rows)


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    coders: Coders
    everything: Subset  # all the rows given for training
    profile: Profile  # of `everything`
    train: Subset
    train_profile: Profile
    valid: Subset | None
    tally: Tally
    log_odds: list[float]  # of each target, if there are several
    warnings: list[str]

    @property
    def held_out(self) -> Subset | None:
        return self.valid if self.train is not self.everything else None


def prepare(
    source: Source, valid: Any, settings: Settings, cleanup: ExitStack, reporter: Reporter
) -> Dataset:
    """Parse the data once. The caches live until `cleanup` closes."""
    dataset = _split(source, valid, settings, cleanup, reporter)
    schema, sample = dataset.schema, _sample(dataset.everything)
    warnings = [
        warning
        for target, name in enumerate(schema.targets)
        for warning in perfect_predictors(schema, sample.having(target), name)
    ]
    if settings.model == "din" and not any(column.candidate for column in schema.features):
        warnings.append("din has no history to attend to; name one with --histories LIST:CANDIDATE")
    if dataset.valid:
        alike = (rows.reweighted(settings.kept_negatives) for rows in dataset.valid.unsampled())
        profiles = dataset.train_profile, profile_of(alike)
        warnings += differences(dataset.schema, *profiles)
    for warning in warnings:
        reporter.say(f"Warning: {warning}.")
    return replace(dataset, warnings=warnings)


def cache_rows(
    blocks: Iterator[Rows], settings: Settings, rng: np.random.Generator, cleanup: ExitStack
) -> Subset:
    kind = SharedCache if cluster.size > 1 else RowCache
    cache = kind(cleanup.enter_context(scratch_file(settings.cache_dir)), rng)
    for rows in blocks:
        cache.append(rows)
    cache.flush()
    pa.default_memory_pool().release_unused()  # the table is about to need it
    return Subset(cache, cache.rows, kept_negatives=settings.kept_negatives)


def _sample(rows: Subset) -> Rows:
    return next(rows.windows(np.random.default_rng(0)))


def _split(
    source: Source, valid: Any, settings: Settings, cleanup: ExitStack, reporter: Reporter
) -> Dataset:
    shuffling, splitting = np.random.default_rng([settings.seed, 0]).spawn(2)

    def cached(blocks: Iterator[Rows]) -> Subset:
        return cache_rows(blocks, settings, shuffling, cleanup)

    schema = infer_schema(source, settings)
    if not schema.named("label"):
        raise SettingsError("name the column to predict with --label")
    valid_source = None if valid is None else Source(valid, schema.expected(), settings.encoding)
    coders = new_coders(schema, settings.hash_buckets)
    share = source.share(cluster.rank, cluster.size)
    parser, until = Parser(schema, coders, labelled=True, learn=True), None
    if settings.label_delay:
        until = last_settled_time(
            cluster.everyones(latest_times(share, schema)), settings.label_delay
        )
    sampling = np.random.default_rng([settings.seed, 2, cluster.rank])
    intake = Intake(share, schema, settings.sample_negatives, sampling, until)
    blocks = reporter.reading(read_ahead(intake.read(parser, coders)))
    blocks = pooled(blocks, settings.cache_dir, partial(merge_vocabularies, schema, coders))
    everything, tally = (
        cached(blocks if valid_source else _with_lots(blocks, splitting)),
        Tally(until=until),
    )
    for own in cluster.everyones(vars(intake.tally)):
        tally.add(own)
    reporter.left_out(tally)
    profile = profile_of(everything.windows())
    several = range(len(schema.targets) * (len(schema.targets) > 1))
    profiles = [profile_of(rows.having(t) for rows in everything.unsampled()) for t in several]
    for name, own in zip(schema.targets, profiles or [profile], strict=True):
        _require_both_classes(own, f"{source.name}, for {name!r}," if profiles else source.name)
        schema = screen_leaks(schema, own)
    log_odds = [math.log(own.click_odds) for own in profiles]
    schema = screen(replace(schema, label_values=_label_values(parser)), profile)
    if position := schema.named("position"):
        slot = _busiest_slot(position, coders, everything)
        schema = schema.changed(position, held_at=slot, reason=f"scored as {slot!r}")
    reporter.columns(schema.columns)
    if not schema.features:
        raise DataError(f"{source.name} has no column to learn from besides the label")
    whole = Dataset(
        schema, coders, everything, profile, everything, profile, None, tally, log_odds, []
    )
    if valid_source:
        share = valid_source.share(cluster.rank, cluster.size)
        blocks = Parser(schema, coders, labelled=True).read(share)
        validation = cached(pooled(blocks, settings.cache_dir, None))
        if not validation.rows:
            raise DataError(f"{valid_source.name} has no rows to validate on")
        rate = settings.valid_negative_rate or _likelier_rate(
            validation, profile, settings, reporter
        )
        return replace(whole, valid=replace(validation, kept_negatives=rate))
    if (
        not (settings.early_stopping or settings.calibrate)
        or everything.rows < _LEAST_ROWS_TO_SPLIT
    ):
        return whole
    cut = _held_out_cut(everything, TIME if schema.time else LOT)
    train = replace(everything, where=cut._replace(later=False))
    train_profile = profile_of(train.windows())
    if not _has_both_classes(train, train_profile, several) or train_profile.rows == profile.rows:
        return whole
    held_out = cached(everything.cache.windows(where=cut))
    how = f"the latest by {schema.time!r}" if schema.time else "chosen at random"
    reporter.say(f"Holding out {held_out.rows:,} rows for validation: {how}.")
    train = replace(train, rows=train_profile.rows)
    return replace(whole, train=train, train_profile=train_profile, valid=held_out)


def _label_values(parser: Parser) -> tuple[str, ...]:
    values = tuple(
        dict.fromkeys(
            chain(*cluster.everyones([v for own in parser.labels.values() for v in own.values]))
        )
    )
    if len(values) > 2:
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


def _with_lots(blocks: Iterator[Rows], rng: np.random.Generator) -> Iterator[Rows]:
    for rows in blocks:
        yield Rows(rows.columns | {LOT: rng.random(len(rows), np.float32)})


def _held_out_cut(rows: Subset, key: Key) -> Cut:
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / rows.rows)
    sample = next(rows.windows())[key]
    value = np.quantile(sample, 1 - share, method="higher")
    # Rows of one time stay on one side. They are held out only if too few come after them.
    if (sample > value).mean() > share / 4 or value == sample.min():
        value = np.nextafter(value, np.float32(np.inf))
    return Cut(key, float(value), later=True)


def _has_both_classes(rows: Subset, profile: Profile, several: range) -> bool:
    each = [profile_of(own.having(target) for own in rows.windows()) for target in several]
    return all(own.classes.all() for own in each or [profile])


def _require_both_classes(profile: Profile, name: str) -> None:
    if not profile.rows:
        raise DataError(f"{name} has no rows that count: each has weight 0 or is left out")
    if not profile.classes.all():
        which = "every" if profile.classes[1] else "no"
        raise DataError(
            f"{which} row of {name} is a click, and training needs both classes; "
            "check --label and --positive"
        )
