"""Raw data to cached training and validation rows."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ctrkit._runtime.cluster import SINGLE, Cluster
from ctrkit._runtime.reporter import Reporter
from ctrkit.data.cache import Cut
from ctrkit.data.cache_builder import CacheBuilder, Subset
from ctrkit.data.groups import find_related
from ctrkit.data.infer import infer
from ctrkit.data.lots import tie_related_rows, with_lots
from ctrkit.data.row_filter import ReadCounts
from ctrkit.data.screening import screen, screen_leaks
from ctrkit.data.survey import Misjudged, Survey, SurveyingParser
from ctrkit.errors import DataError, SettingsError, listing
from ctrkit.features.cells import read_column
from ctrkit.features.kinds.mixed import MixedKind
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.kinds.sample import Sample
from ctrkit.features.numbers import numbers_and_words
from ctrkit.features.parser import Coders, Parser, group_hashes, new_coders
from ctrkit.features.profile import Profile, profile_of
from ctrkit.features.rows import LABEL, LOT
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import FIRST_CODE, Vocabulary
from ctrkit.io.source import Source
from ctrkit.settings import Settings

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
    log_odds: list[float]  # of each target, among all impressions
    unencoded: frozenset[str]  # see `groups.Related`
    uncrossed: frozenset[str]

    @property
    def held_out(self) -> Subset | None:
        return self.valid if self.train is not self.everything else None


def prepare(
    source: Source,
    valid: Any,
    settings: Settings,
    cleanup: ExitStack,
    reporter: Reporter,
    cluster: Cluster = SINGLE,
    **reading: bool,
) -> Dataset:
    """Parse the data once, or again if later rows change a kind. Caches last as `cleanup` does."""
    revised: dict[str, Sample] = {}
    is_settled = False
    while True:
        schema, groups, samples = infer(source, settings, revised, **reading)
        if not schema.targets:
            raise SettingsError("name the column to predict with --label")
        later = None if valid is None else Source(valid, schema.expected(), settings.encoding)
        shuffling = np.random.default_rng([settings.seed, 0]).spawn(1)[0]
        attempt = cleanup.enter_context(ExitStack())
        builder = CacheBuilder(settings, shuffling, attempt, reporter, cluster)
        coders = new_coders(schema, settings.hash_buckets)
        parser = SurveyingParser(schema, coders, groups, {} if is_settled else samples)
        try:
            whole = _whole(source, parser, later, builder)
        except Misjudged:
            attempt.close()
            # Every process surveys all the rows, so all come to the same kinds.
            found = Survey(schema, samples).read(source)
            is_settled, revised = bool(revised or not found), {**revised, **found}
            reporter.say("Reading again, since later rows are unlike the first.")
        else:
            return _validating_on(later, whole, builder) if later else _holding_out(whole, builder)


def _whole(
    source: Source, parser: SurveyingParser, valid: Source | None, builder: CacheBuilder
) -> Dataset:
    """With all the rows for training."""
    settings, schema, coders = builder.settings, parser.schema, parser.coders
    blocks, read_counts = builder.to_learn(
        source, parser, checked=partial(parser.checked, builder.cluster)
    )
    rows = builder.cached(with_lots(blocks, settings.seed), settings.kept_negatives)
    profile, by_target = profile_of(rows.windows()), rows.profiles_by_target(len(schema.targets))
    for name, target in zip(schema.targets, by_target or [profile], strict=True):
        _require_both_classes(target, f"{source.name}, for {name!r}," if by_target else source.name)
        schema = screen_leaks(schema, target)
    schema = screen(replace(schema, label_values=_label_values(parser, builder.cluster)), profile)
    later_keys = partial(_first_group_hashes, valid)
    related = find_related(schema, parser.groups, rows.windows(), rows.rows, later_keys)
    schema = related.schema
    tie_related_rows(rows.cache, schema, settings.seed)
    if position := schema.named("position"):
        slot = _busiest_slot(position, coders, rows)
        schema = schema.changed(position, held_at=slot, reason=f"scored as {slot!r}")
    builder.reporter.columns(schema.columns)
    _name_words(schema, coders, builder.reporter)
    if not schema.features:
        raise DataError(f"{source.name} has no column to learn from besides the label")
    log_odds = [math.log(target.click_odds) for target in by_target] or _log_odds(profile, rows)
    return Dataset(
        schema, coders, rows, profile, rows, profile, None, read_counts, log_odds, *related[1:]
    )


def _name_words(schema: Schema, coders: Coders, reporter: Reporter) -> None:
    for column in (column for column in schema.features if isinstance(kind_of(column), MixedKind)):
        if isinstance(coder := coders[column.vocabulary], Vocabulary):
            values = coder.values()
            if words := values.filter(numbers_and_words(values, column.decimal_comma)[1]):
                named = listing(words.to_pylist())
                reporter.say(f"Column {column.name!r} has words among its numbers: {named}.")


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
    if not all(target.classes.all() for target in by_target) or profile.rows == rows.rows:
        return whole
    held_out = builder.cached(rows.cache.windows(where=cut), rows.kept_negatives)
    how = f"the latest by {schema.time!r}" if schema.time else "chosen at random"
    how += f", each {schema.groups[-1]!r} whole" if schema.groups else ""
    builder.reporter.say(f"Holding out {held_out.rows:,} rows for validation: {how}.")
    train = replace(train, rows=profile.rows)
    if not schema.targets.is_multi_task:
        whole = replace(whole, log_odds=_log_odds(profile, train))
    return replace(whole, train=train, train_profile=profile, valid=held_out)


def _log_odds(profile: Profile, rows: Subset) -> list[float]:
    return [math.log(profile.click_odds * rows.kept_negatives)]


def _label_values(parser: Parser, cluster: Cluster) -> tuple[str, ...]:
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
    odds = profile_of(valid.windows()).click_odds
    true_odds = train.click_odds * settings.kept_negatives
    is_sampled = odds * settings.negative_rate**0.5 > true_odds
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
