"""Data that is prepared once, and on which any number of models can be trained."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from typing import Any, NamedTuple

from ctrkit._runtime.cluster import SINGLE, Cluster
from ctrkit._runtime.forking import cached_property
from ctrkit._runtime.reporter import Reporter
from ctrkit.data.cache_builder import Subset
from ctrkit.data.dataset import Dataset, prepare
from ctrkit.data.infer import open_training_data
from ctrkit.errors import DataError
from ctrkit.evaluation.data_warnings import data_warnings
from ctrkit.features.encoder import Encoder
from ctrkit.features.fitting import Recipe, fit_encoder, limited_to
from ctrkit.io.source import Source
from ctrkit.models.registry import reading_of
from ctrkit.settings import Plan, Settings
from ctrkit.training.checkpoint import Checkpoint
from ctrkit.training.cold_start import ColdStart
from ctrkit.training.presets import make_plan, search_crosses
from ctrkit.training.runtime import Hardware, using_hardware


class Encoders(NamedTuple):
    validating: Encoder  # it knows no held-out row
    final: Encoder


@dataclass
class Job:
    dataset: Dataset
    warnings: list[str]
    hardware: Hardware
    reporter: Reporter
    started: float
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    def __post_init__(self) -> None:
        self._search = cache(partial(search_crosses, self.dataset, self.hardware.threads))
        self._encoders: dict[Recipe, Encoders] = {}

    def plan(self, settings: Settings) -> Plan:
        return make_plan(settings, self.dataset, self.hardware.device, self._search)

    def identity(self, plan: Plan) -> dict[str, Any]:
        """All that decides the model, as plain values."""
        data = self.dataset
        checksums = [rows.cache.checksum for rows in (data.everything, data.valid) if rows]
        checksums += [coder.checksum() for coder in data.coders.values()]
        settings = replace(plan, device=None, threads=None, cache_dir=None).flat()
        return {"data": checksums, "settings": json.loads(json.dumps(settings))}

    @cached_property
    def cold_start(self) -> ColdStart | None:
        return ColdStart.of(self.dataset.everything) if self.dataset.schema.time else None

    def validation_rows(self) -> Subset:
        if self.dataset.valid is None:
            raise DataError("no rows could be held out to judge the models on; give --valid")
        return self.dataset.valid

    def encoders(self, plan: Plan) -> Encoders:
        """Those of the last plan are kept, since the next one often has the same."""
        recipe = Recipe(**{field.name: getattr(plan, field.name) for field in fields(Recipe)})
        if recipe not in self._encoders:
            self._encoders.clear()
            self._encoders[recipe] = _fit_encoders(self.dataset, recipe, self.hardware.threads)
        return self._encoders[recipe]

    def announce(self, plan: Plan) -> None:
        encoder, device = self.encoders(plan).validating, str(self.hardware.device)
        sizes = self.dataset.train.rows, len(encoder.vectors), encoder.table_rows
        self.reporter.plan(plan, device, *sizes)


@contextmanager
def open_job(
    data: Any, valid: Any, settings: Settings, reporter: Reporter, cluster: Cluster = SINGLE
) -> Iterator[Job]:
    started, reading = time.perf_counter(), reading_of(settings.model)
    with using_hardware(settings, cluster) as hardware, ExitStack() as cleanup:
        source = data if isinstance(data, Source) else open_training_data(data, settings)
        dataset = prepare(source, valid, settings, cleanup, reporter, cluster, **reading)
        warnings = data_warnings(dataset)
        if reading["finds_histories"] and not any(c.candidate for c in dataset.schema.features):
            warnings.append(
                f"{settings.model} has no history to attend to; "
                "name one with --histories LIST:CANDIDATE"
            )
        for warning in warnings:
            reporter.say(f"Warning: {warning}.")
        yield Job(dataset, warnings, hardware, reporter, started)


def _fit_encoders(data: Dataset, recipe: Recipe, threads: int) -> Encoders:
    held_out_from = data.train.where.value if data.train.where else 1.0
    rows = data.profile, data.everything.windows
    final = fit_encoder(
        data.schema, data.coders, *rows, recipe, threads, held_out_from, data.unencoded
    )
    if not data.held_out:
        return Encoders(final, final)
    sides = data.train.windows, data.held_out.windows
    return Encoders(limited_to(final, data.train_profile, *sides, recipe.min_count, threads), final)
