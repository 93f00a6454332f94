"""A trained model."""

from collections.abc import Sequence
from contextlib import ExitStack
from html import escape
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from ctrkit._runtime.cluster import SINGLE, Cluster
from ctrkit._runtime.files import check_output, claimed, locked, replacing, version_of
from ctrkit._runtime.locations import Where, locate
from ctrkit._runtime.reporter import METRICS, Reporter, html_table, number
from ctrkit.embedding.openmp import using_threads
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import ModelFileError, needing_extra
from ctrkit.evaluation import explanation
from ctrkit.evaluation.calibration import calibrated
from ctrkit.evaluation.evaluation import evaluate
from ctrkit.evaluation.logs import Labelled, Reading
from ctrkit.export.vectors import learned_vectors
from ctrkit.features.sampling import Reservoir
from ctrkit.features.schema import Column
from ctrkit.inference.logs import Unlabelled
from ctrkit.inference.prediction import predictions, write_scores
from ctrkit.io.output import PARQUET_SUFFIXES, write_batches
from ctrkit.io.paths import data_paths
from ctrkit.settings import Count, Names, as_toml, checked
from ctrkit.training.updating import update

Columns = str | Sequence[str]


class Model:
    """Made by `ctrkit.train` or `ctrkit.load`. Its methods take data in any form `train` does."""

    def __init__(self, ensemble: Ensemble, cluster: Cluster = SINGLE) -> None:
        self._ensemble, self._cluster = ensemble, cluster
        # The version of each file that it was loaded from or saved to, and those of its ancestors.
        self._files: dict[str, bytes | None] = {}
        self._ancestors: list[dict[str, bytes | None]] = []

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting it was trained with, including those that the preset chose."""
        return self._ensemble.plan.flat()

    @property
    def columns(self) -> tuple[Column, ...]:
        """The training data's columns, each with its kind and the reason for it."""
        return self._ensemble.encoder.schema.columns

    @property
    def targets(self) -> tuple[str, ...]:
        """The labels that it predicts, in the order of its scores."""
        return tuple(self._ensemble.encoder.schema.targets)

    @property
    def summary(self) -> dict[str, Any]:
        """The validation metrics, their history, and the time that training took."""
        return self._ensemble.summary

    def predict(self, data: Any, *, encoding: str = "utf-8", precision: str = "fp32") -> np.ndarray:
        """One probability for each row, in order; with several targets, [rows, targets].

        bf16 is quicker, and less exact.
        """
        scores = [np.empty((0, len(self.targets)))]
        if not isinstance(data, list | tuple) or data:
            with using_threads(None):
                batches = predictions(self._ensemble, Unlabelled(data, (), encoding), precision)
                scores += [np.column_stack(batch.columns) for batch in batches]
        return self._ensemble.encoder.schema.targets.for_user(np.concatenate(scores))

    def predict_to(
        self,
        data: Any,
        out: Where,
        *,
        keep: Columns = (),
        encoding: str = "utf-8",
        precision: str = "fp32",
        quiet: bool = True,
    ) -> int:
        """Stream the `keep` columns and the probabilities to a file, and return the row count."""
        log = Unlabelled(data, checked("keep", keep, Names), encoding, self._cluster)
        return write_scores(predictions(self._ensemble, log, precision), log, out, quiet)

    def evaluate(
        self,
        data: Any,
        *,
        by: Columns = (),
        group: str | None = None,
        against: "Model | Where | None" = None,
        tolerance: float = 0.0,
        **reading: Unpack[Reading],
    ) -> dict[str, Any]:
        """The metrics, weighted if training was; sliced `by` columns, and AUC within each `group`.

        `against` adds the difference from a baseline, and a verdict that ignores one within
        `tolerance`. It needs rows of both classes that neither model has learned.
        The keywords `negative_rate`, `positive` and `encoding` describe the data.
        """
        other = against if against is None or isinstance(against, Model) else load(against)
        tolerance = checked("tolerance", tolerance, float, {"ge": 0})
        asked = checked("by", by, Names), group, other._ensemble if other else None, tolerance
        with using_threads(None):
            log = Labelled(data, **reading, cluster=self._cluster)
            return evaluate(self._ensemble, log, *asked)[0]

    def explain(
        self, data: Any, *, target: str | None = None, encoding: str = "utf-8"
    ) -> dict[str, Any]:
        """Each column's `importance` and the strongest `pairs`, on a sample of the rows."""
        sample, place = Reservoir(), self._place(target)
        with using_threads(None):
            for _, rows in Unlabelled(data, (), encoding).blocks(self._ensemble):
                sample.add(rows)
            return explanation.overview(self._ensemble, sample.rows, place)

    def contributions(
        self,
        data: Any,
        *,
        references: int | None = None,
        target: str | None = None,
        encoding: str = "utf-8",
    ) -> pa.Table:
        """For each row, a `base` and each column's contribution, which add up to its `logit`."""
        with using_threads(None):
            log = Unlabelled(data, (), encoding)
            return pa.Table.from_batches(
                explanation.contributions(self._ensemble, log, references, self._place(target))
            )

    def contributions_to(
        self,
        data: Any,
        out: Where,
        *,
        keep: Columns = (),
        references: int | None = None,
        target: str | None = None,
        encoding: str = "utf-8",
        quiet: bool = True,
    ) -> int:
        """Stream the `keep` columns and the contributions to a file, and return the row count."""
        log = Unlabelled(data, checked("keep", keep, Names), encoding)
        return write_scores(
            explanation.contributions(self._ensemble, log, references, self._place(target)),
            log,
            out,
            quiet,
        )

    def report(
        self,
        data: Any,
        out: Where = "report.html",
        *,
        by: Columns = (),
        group: str | None = None,
        target: str | None = None,
        **reading: Unpack[Reading],
    ) -> dict[str, Any]:
        """Write an HTML page, and return what `evaluate` and `explain` do, with the `drift`."""
        path = check_output(out, data_paths(data))
        with needing_extra("report"):
            from ctrkit.evaluation.report import write_report

        with using_threads(None):
            log, by = Labelled(data, **reading), checked("by", by, Names)
            return write_report(self._ensemble, log, path, by, group, self._place(target))

    def update(
        self,
        data: Any,
        *,
        max_table_rows: int | None = None,
        again: bool = False,
        force: bool = False,
        quiet: bool = False,
        **settings: Any,
    ) -> "Model":
        """A new model that has also learned these rows. The keywords are `ctrkit update`'s flags.

        Rows that were learned before are skipped unless `again`, and a broken log is refused
        unless `force`. Its `summary["updates"][-1]` has the metrics of this model on the rest.
        """
        if max_table_rows is not None:
            max_table_rows = checked("max_table_rows", max_table_rows, Count)
        asked = data, settings, max_table_rows, Reporter(quiet)
        return self._derived(update(self._ensemble, *asked, again=again, force=force))

    def calibrate(self, data: Any, **reading: Unpack[Reading]) -> "Model":
        """A new model, with a calibrator fitted on rows that this one has not learned from."""
        with using_threads(None):
            return self._derived(calibrated(self._ensemble, Labelled(data, **reading)))

    def save(self, path: Where) -> None:
        """An updated or calibrated model does not replace a file that changed in the meantime."""
        path = locate(path)
        real = str(path.resolve())
        known = [files[real] for files in (*self._ancestors, self._files) if real in files]
        is_successor = any(real in files for files in self._ancestors)
        with ExitStack() as held:
            if is_successor:
                held.enter_context(locked(path))
                held.enter_context(claimed(path))
            if is_successor and version_of(path) not in (None, *known):
                raise ModelFileError(
                    f"{path} has changed since this model was made from it, and saving would lose "
                    "that change; load it and update again, or save to another path"
                )
            self._ensemble.save(path)
            self._files[real] = version_of(path)

    def export(
        self,
        path: Where,
        *,
        quantise: bool = False,
        external_data: bool = False,
        valid: Any = None,
    ) -> dict[str, Any]:
        """Write an ONNX graph that takes raw columns, and return what checking it found.

        Labelled rows in `valid` also measure its AUC. To a `.parquet` path, the learned vectors go.
        """
        path = check_output(path, data_paths(valid))
        if path.suffix in PARQUET_SUFFIXES:
            return {"vectors": write_batches(learned_vectors(self._ensemble), path)}
        with needing_extra("onnx"):
            from ctrkit.export.saving import save_checked

        with using_threads(None):
            return save_checked(self._ensemble, path, quantise, external_data, valid)

    def save_settings(self, path: Where) -> None:
        """Write a TOML file that, as `config` on the same data, trains this model again."""
        with replacing(locate(path)) as scratch:
            scratch.write_text(as_toml(self.settings), encoding="utf-8")

    def _derived(self, ensemble: Ensemble) -> "Model":
        model = Model(ensemble)
        model._ancestors = [*self._ancestors, self._files]
        return model

    def _place(self, target: str | None) -> int:
        return self._ensemble.encoder.schema.targets.place(target)

    def __repr__(self) -> str:
        plan, encoder = self._ensemble.plan, self._ensemble.encoder
        size = f"{len(encoder.vectors)} fields, {encoder.table_rows:,} embeddings"
        return f"<ctrkit.Model {plan.model} of {','.join(self.targets)!r}: {size}>"

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        summary = self.summary
        facts = [("training rows", f"{summary['training_rows']:,}")]
        facts += [
            (f"validation {t}", number(summary[n])) for n, t in METRICS.items() if n in summary
        ]
        facts += [("warning", warning) for warning in summary["warnings"]]
        columns = [(column.name, column.kind, column.reason) for column in self.columns]
        settings = [(name, value) for name, value in self.settings.items() if value != ()]
        folded = "".join(
            f"<details><summary>{title}</summary>{html_table(rows)}</details>"
            for title, rows in (("Columns", columns), ("Settings", settings))
        )
        return f"<b>{escape(repr(self)[1:-1])}</b>{html_table(facts)}{folded}"


def load(path: Where, *, cluster: Cluster = SINGLE) -> Model:
    """Open a file that `Model.save` or `ctrkit train` wrote. `cluster` is as for `train`."""
    path = locate(path)
    version = version_of(path)  # first, so that a change during the reading is not missed
    model = Model(Ensemble.load(path), cluster)
    model._files[str(path.resolve())] = version
    return model
