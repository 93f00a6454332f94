"""A trained model."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from html import escape
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ctrkit import artifact
from ctrkit.analysis.metrics import Metrics
from ctrkit.errors import ModelFileError, SettingsError, needing_extra
from ctrkit.export.vectors import learned_vectors
from ctrkit.features.encoder import Encoder
from ctrkit.features.schema import Column
from ctrkit.files import check_output, replacing
from ctrkit.io.output import PARQUET_SUFFIXES, write_batches
from ctrkit.io.paths import data_paths
from ctrkit.io.source import Source
from ctrkit.models.registry import MODELS
from ctrkit.reporter import METRICS, Reporter, html_table, number
from ctrkit.settings import Settings, as_toml
from ctrkit.training.devices import has_bf16
from ctrkit.training.evaluation import evaluate
from ctrkit.training.job import Fitted
from ctrkit.training.predictor import Predictor, probabilities
from ctrkit.training.runtime import using_threads

PROBABILITY = "probability"


class Model:
    """Made by `ctrkit.train` or `ctrkit.load`. Its methods take data in any form `train` does."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting it was trained with, including those that the preset chose."""
        settings: dict[str, Any] = self._fitted.plan.flat()
        return settings

    @property
    def columns(self) -> tuple[Column, ...]:
        """The training data's columns, each with its kind and the reason for it."""
        return self._fitted.encoder.schema.columns

    @property
    def summary(self) -> dict[str, Any]:
        """The validation metrics, their history, and the time that training took."""
        return self._fitted.summary

    def predict(self, data: Any, *, encoding: str = "utf-8", precision: str = "fp32") -> np.ndarray:
        """One click probability for each row, in order. bf16 is quicker, and less exact."""
        if isinstance(data, list | tuple) and not data:
            return np.empty(0)
        with using_threads(None):
            batches = self._scored(data, (), encoding, precision)
            return np.concatenate([batch[PROBABILITY].to_numpy() for batch in batches])

    def predict_to(
        self,
        data: Any,
        out: str | PathLike[str],
        *,
        keep: Sequence[str] = (),
        encoding: str = "utf-8",
        precision: str = "fp32",
        quiet: bool = True,
    ) -> int:
        """Stream the `keep` columns and the probabilities to a file, and return the row count."""
        check_output(Path(out), data_paths(data))
        keep = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
        if PROBABILITY in keep:
            raise SettingsError(f"keep: the output already has a column named {PROBABILITY!r}")
        with using_threads(None):
            batches = Reporter(quiet).reading(
                self._scored(data, keep, encoding, precision), "Scoring"
            )
            return write_batches(batches, Path(out))

    def evaluate(self, data: Any, *, positive: Any = None, encoding: str = "utf-8") -> Metrics:
        """AUC, log loss, normalized entropy and calibration, weighted if training was."""
        encoder = self._fitted.encoder
        if positive is not None:
            encoder = replace(
                encoder, schema=replace(encoder.schema, label_values=(str(positive),))
            )
        source = Source(data, encoder.schema.expected(), encoding)
        with using_threads(None):
            rows = encoder.parser(labelled=True).read(source)
            return evaluate(self._fitted.members, encoder, rows)

    def save(self, path: str | PathLike[str]) -> None:
        fitted = self._fitted
        state = {
            "ctrkit": version("ctrkit"),
            "settings": asdict(fitted.plan),
            "summary": fitted.summary,
            "encoder": fitted.encoder.state(),
            "members": [member.state() for member in fitted.members],
            "optimizers": fitted.optimizer_states,
        }
        artifact.write(state, Path(path))

    def export(
        self,
        path: str | PathLike[str],
        *,
        quantise: bool = False,
        external_data: bool = False,
        valid: Any = None,
    ) -> dict[str, Any]:
        """Write an ONNX graph that takes raw columns, and return what checking it found.

        Labelled rows in `valid` also measure its AUC. To a `.parquet` path, the learned vectors go.
        """
        path = Path(path)
        check_output(path, data_paths(valid))
        if path.suffix in PARQUET_SUFFIXES:
            return {"vectors": write_batches(learned_vectors(self._fitted), path)}
        with needing_extra("onnx"):
            from ctrkit.export.saving import save_checked

        with using_threads(None):
            return save_checked(self._fitted, path, quantise, external_data, valid)

    def save_settings(self, path: str | PathLike[str]) -> None:
        """Write a TOML file that, as `config` on the same data, trains this model again."""
        with replacing(Path(path)) as scratch:
            scratch.write_text(as_toml(self.settings), encoding="utf-8")

    def __repr__(self) -> str:
        plan, encoder = self._fitted.plan, self._fitted.encoder
        size = f"{len(encoder.vectors)} fields, {encoder.table_rows:,} table rows"
        return f"<ctrkit.Model {plan.model} of {encoder.schema.named('label')!r}: {size}>"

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

    def _scored(
        self, data: Any, keep: Sequence[str], encoding: str, precision: str
    ) -> Iterator[pa.RecordBatch]:
        encoder, members = self._fitted.encoder, self._fitted.members
        source = Source(data, encoder.schema.expected(), encoding)
        parser = encoder.parser(labelled=False)
        source.spelled(keep)
        if precision not in ("fp32", "bf16"):
            raise SettingsError(f"precision: give fp32 or bf16, not {precision!r}")
        is_reduced = precision == "bf16" and has_bf16(torch.device("cpu"))
        block = None
        for block in source.blocks(list(dict.fromkeys([*parser.columns, *keep]))):
            with torch.autocast("cpu", torch.bfloat16, enabled=is_reduced):
                scores = probabilities(members, encoder.encode(parser(block)))
            columns = {name: block.batch[name] for name in keep}
            yield pa.record_batch(columns | {PROBABILITY: scores})
        if block is None:
            columns = {name: pa.array([], pa.string()) for name in keep}
            yield pa.record_batch(columns | {PROBABILITY: np.empty(0)})


def load(path: str | PathLike[str]) -> Model:
    """Open a file that `Model.save` or `ctrkit train` wrote."""
    state = artifact.read(Path(path))
    try:
        plan = Settings.from_dict(state["settings"])
        if plan.model not in MODELS:
            raise ModelFileError(
                f"{path} holds the model {plan.model!r}; call ctrkit.register for it, then load"
            )
        encoder = Encoder.from_state(state["encoder"])
        members = [Predictor.from_state(saved, encoder, plan) for saved in state["members"]]
        return Model(Fitted(plan, encoder, members, state["optimizers"], state["summary"]))
    except (KeyError, TypeError, RuntimeError, pa.ArrowInvalid) as error:
        raise ModelFileError(f"{path} is damaged, or does not fit its model: {error}") from None
