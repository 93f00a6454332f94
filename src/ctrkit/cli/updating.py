"""The commands that make a newer model from an older one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import ctrkit
from ctrkit._runtime.files import check_output, locked
from ctrkit.cli.flags import (
    Data,
    Encoding,
    Json,
    ModelFile,
    NegativeRate,
    Positive,
    Quiet,
    with_settings,
)
from ctrkit.settings import UPDATING

Out = Annotated[Path, typer.Option(help="Where to save the new model; it may be MODEL itself.")]
_HELP = {
    "label_delay": "Leave out the log's last stretch.  [default: the model's]",
    "negative_rate": "Share of non-clicks that this log kept.",
    "sample_negatives": "Share of its non-clicks to learn from.  [default: the model's]",
    "min_count": "Times that a value must be seen to get a row.  [default: the model's]",
    "epochs": "Passes over the new log.  [default: 1]",
    "seed": "Seed of every random choice.  [default: the model's]",
}


@with_settings(only=UPDATING, help=_HELP)
def update(
    model: ModelFile,
    data: Data,
    out: Out,
    max_table_rows: Annotated[
        int | None, typer.Option(help="Past this many, the values idle longest lose their rows.")
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Also learn the rows that the model already has.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Learn the log even if it looks broken.")
    ] = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **settings: Any,
) -> None:
    """Score a new log, and then learn from it."""
    from ctrkit.cli.show import describe_update, show

    with _writing(out, data, quiet):
        updated = ctrkit.load(model).update(
            data, max_table_rows=max_table_rows, again=again, force=force, quiet=quiet, **settings
        )
        updated.save(out)
    record = updated.summary["updates"][-1]
    show(record | {"model": str(out)}, f"{describe_update(record)}\nSaved {out}.", as_json)


def calibrate(
    model: ModelFile,
    data: Data,
    out: Out,
    negative_rate: NegativeRate = 1.0,
    positive: Positive = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Fit a calibrator on recent rows that the model has not learned from."""
    from ctrkit.cli.show import describe_metrics, show

    with _writing(out, data, quiet=False):
        calibrated = ctrkit.load(model).calibrate(
            data, negative_rate=negative_rate, positive=positive, encoding=encoding
        )
        calibrated.save(out)
    before = calibrated.summary["before_calibrating"]
    text = f"{describe_metrics(before, 'rows, without a calibrator')}\nSaved {out}."
    show(before | {"model": str(out)}, text, as_json)


@contextmanager
def _writing(out: Path, data: list[str], quiet: bool) -> Iterator[None]:
    """From before the model is read, so that a second command builds on the first one's result."""
    from ctrkit._runtime.reporter import Reporter
    from ctrkit.io.paths import data_paths

    check_output(out, data_paths(data))
    with locked(out, lambda: Reporter(quiet).say(f"Waiting for another update of {out}.")):
        yield
