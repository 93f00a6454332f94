"""A source parsed once into a cache, in one process or in several."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np

from ctrkit import cluster
from ctrkit.features.cache import Cut, RowCache
from ctrkit.features.intake import Intake, Recorder, Seen, Tally, last_settled_time, latest_times
from ctrkit.features.learned import MOST_RECENT, Learned
from ctrkit.features.parser import Parser
from ctrkit.features.profile import Profile, profile_of
from ctrkit.features.rows import Rows
from ctrkit.features.schema import Schema
from ctrkit.files import scratch_file
from ctrkit.io.source import Source
from ctrkit.memory import release_unused
from ctrkit.reporter import Reporter
from ctrkit.settings import Settings
from ctrkit.threads import read_ahead
from ctrkit.training.distributed.cache import SharedCache
from ctrkit.training.distributed.reading import merge_vocabularies, pooled


@dataclass(frozen=True)
class Subset:
    """The rows of a cache, or those on one side of a cut."""

    cache: RowCache
    rows: int
    kept_negatives: float
    where: Cut | None = None

    def windows(self, rng: np.random.Generator | None = None) -> Iterator[Rows]:
        return self.cache.windows(rng, where=self.where)

    def unsampled(self) -> Iterator[Rows]:
        """Weighted to stand for all impressions."""
        return (rows.reweighted(1 / self.kept_negatives) for rows in self.windows())

    def profiles_by_target(self, targets: int) -> list[Profile]:
        """Of all impressions; none for a single target."""
        several = range(targets) if targets > 1 else ()
        return [profile_of(rows.having(t) for rows in self.unsampled()) for t in several]


@dataclass(frozen=True)
class Cacher:
    """Its caches live until `cleanup` closes."""

    settings: Settings
    shuffling: np.random.Generator
    cleanup: ExitStack
    reporter: Reporter

    def cached(self, blocks: Iterator[Rows], kept_negatives: float) -> Subset:
        file = self.cleanup.enter_context(scratch_file(self.settings.cache_dir))
        cache = (SharedCache if cluster.size > 1 else RowCache)(file, self.shuffling)
        for rows in blocks:
            cache.append(rows)
        cache.flush()
        release_unused()  # counting is about to need it
        return Subset(cache, cache.rows, kept_negatives)

    def to_validate(self, source: Source, parser: Parser) -> Iterator[Rows]:
        blocks = parser.read(source.share(cluster.rank, cluster.size))
        return pooled(blocks, self.settings.cache_dir, None)

    def to_learn(
        self, source: Source, parser: Parser, learned: Learned | None = None
    ) -> tuple[Iterator[Rows], Tally]:
        """The tally is filled once the rows have all been taken.

        An update gives what its model has `learned`, and then every row is fingerprinted.
        """
        settings, schema = self.settings, parser.schema
        share, until = source.share(cluster.rank, cluster.size), None
        if settings.label_delay:
            latest = cluster.everyones(latest_times(share, schema))
            until = last_settled_time(latest, settings.label_delay)
        file = self.cleanup.enter_context(scratch_file(settings.cache_dir))
        recorder = Recorder(schema, file, math.inf if learned else MOST_RECENT)

        def seen(final: Schema | None) -> Seen:
            is_early = np.concatenate(intake.is_early) if intake.is_early else None
            return _gathered(recorder.seen(final)._replace(is_early=is_early))

        intake = Intake(
            share,
            parser,
            Tally(seen, until=until),
            recorder,
            settings.sample_negatives,
            np.random.default_rng([settings.seed, 2, cluster.rank]),
            (cluster.rank, cluster.size) if learned or settings.calibrate else None,
            *((learned.assumed_until, learned.until) if learned else ()),
        )
        tally = Tally(seen, until=until)

        def blocks() -> Iterator[Rows]:
            read = self.reporter.reading(read_ahead(intake.read()))
            agree = partial(merge_vocabularies, schema, parser.coders)
            yield from pooled(read, settings.cache_dir, agree)
            counted = vars(intake.tally.files), intake.tally.early, intake.tally.late
            for files, early, late in cluster.everyones(counted):
                tally.files.merge(files)
                tally.early, tally.late = tally.early + early, tally.late + late
            self.reporter.left_out(tally)

        return blocks(), tally


def _gathered(seen: Seen) -> Seen:
    """The rows of all processes, at one stride."""
    if cluster.size == 1:
        return seen
    stride = max(cluster.everyones(seen.stride))
    shares = cluster.everyones(
        [a[:: stride // seen.stride] for a in (seen.fingerprints, seen.numbers)]
    )
    fingerprints, numbers = map(np.concatenate, zip(*shares, strict=True))
    return Seen(fingerprints, stride, numbers=numbers, is_timed=seen.is_timed)
