"""A source parsed once into a cache, in one process or in several."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from ctrkit._runtime.cluster import Cluster
from ctrkit._runtime.files import scratch_file
from ctrkit._runtime.memory import release_unused
from ctrkit._runtime.reporter import Reporter
from ctrkit._runtime.threads import read_ahead
from ctrkit.data.cache import Cut, RowCache
from ctrkit.data.learned import MOST_RECENT, Learned
from ctrkit.data.row_filter import (
    ReadCounts,
    Recorder,
    RowFilter,
    Seen,
    last_settled_time,
    latest_times,
)
from ctrkit.features.parser import Parser
from ctrkit.features.profile import Profile, profile_of
from ctrkit.features.rows import Rows
from ctrkit.features.schema import Schema
from ctrkit.io.source import Source
from ctrkit.settings import Settings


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
        return [profile_of(rows.labelled_for(t) for rows in self.unsampled()) for t in several]


@dataclass(frozen=True)
class CacheBuilder:
    """Its caches live until `cleanup` closes."""

    settings: Settings
    shuffling: np.random.Generator
    cleanup: ExitStack
    reporter: Reporter
    cluster: Cluster

    def cached(self, blocks: Iterator[Rows], kept_negatives: float) -> Subset:
        file = self.cleanup.enter_context(scratch_file(self.settings.cache_dir))
        cache = self.cluster.counterpart(RowCache)(file, self.shuffling)
        for rows in blocks:
            cache.append(rows)
        cache.flush()
        release_unused()  # counting is about to need it
        return Subset(cache, cache.rows, kept_negatives)

    def to_validate(self, source: Source, parser: Parser) -> Iterator[Rows]:
        blocks = parser.read(self.cluster.share(source))
        return self.cluster.pooled(blocks, self.settings.cache_dir, None)

    def to_learn(
        self,
        source: Source,
        parser: Parser,
        learned: Learned | None = None,
        checked: Callable[[Iterator[Rows]], Iterator[Rows]] = iter,
    ) -> tuple[Iterator[Rows], ReadCounts]:
        """The read_counts is filled once the rows have all been taken.

        An update gives what its model has `learned`, and then every row is fingerprinted. This
        process's rows pass through `checked` before they are pooled with the others'.
        """
        settings, schema, cluster = self.settings, parser.schema, self.cluster
        share, until = cluster.share(source), None
        if settings.label_delay:
            latest = cluster.all_gather(latest_times(share, schema))
            until = last_settled_time(latest, settings.label_delay)
        file = self.cleanup.enter_context(scratch_file(settings.cache_dir))
        recorder = Recorder(parser, file, math.inf if learned else MOST_RECENT)

        def seen(final: Schema | None) -> Seen:
            is_early = np.concatenate(row_filter.is_early) if row_filter.is_early else None
            return _gathered(recorder.seen(final)._replace(is_early=is_early), cluster)

        row_filter = RowFilter(
            share,
            parser,
            ReadCounts(seen, until=until),
            recorder,
            settings.sample_negatives,
            np.random.default_rng([settings.seed, 2, cluster.place[0]]),
            cluster.place if learned or settings.calibrate else None,
            *((learned.assumed_until, learned.until) if learned else ()),
        )
        read_counts = ReadCounts(seen, until=until)

        def blocks() -> Iterator[Rows]:
            read = self.reporter.reading(read_ahead(row_filter.read()))
            yield from cluster.pooled(checked(read), settings.cache_dir, parser)
            counted = (
                vars(row_filter.read_counts.files),
                row_filter.read_counts.early,
                row_filter.read_counts.late,
            )
            for files, early, late in cluster.all_gather(counted):
                read_counts.files.merge(files)
                read_counts.early, read_counts.late = (
                    read_counts.early + early,
                    read_counts.late + late,
                )
            self.reporter.left_out(read_counts)

        return blocks(), read_counts


def _gathered(seen: Seen, cluster: Cluster) -> Seen:
    """The rows of all processes, at one stride."""
    if len(strides := cluster.all_gather(seen.stride)) == 1:
        return seen
    stride = max(strides)
    shares = cluster.all_gather(
        [a[:: stride // seen.stride] for a in (seen.fingerprints, seen.numbers)]
    )
    fingerprints, numbers = map(np.concatenate, zip(*shares, strict=True))
    return Seen(fingerprints, stride, numbers=numbers, is_timed=seen.is_timed)
