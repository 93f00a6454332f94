"""The commands that make a newer model from an older one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

import ctrkit
from ctrkit._runtime.files import check_output, locked
from ctrkit._runtime.locations import Location
from ctrkit.cli.flags import (
    Data,
    Encoding,
    Json,
    ModelFile,
    NegativeRate,
    Positive,
    Quiet,
    with_settings,
    with_sql,
)
from ctrkit.settings import UPDATING

Out = Annotated[
    str, typer.Option(metavar="PATH", help="Where to save the new model; it may be MODEL itself.")
]
_INHERITED = "  [default: the model's]"
_HELP = {
    "label_delay": "Leave out the rows this close to the log's end, such as 2h." + _INHERITED,
    "negative_rate": "Share of non-clicks that this log kept, if it is already downsampled.",
    "sample_negatives": "Share of the log's non-clicks to train on. Lower is faster." + _INHERITED,
    "min_count": "Times that a value must occur, in all logs, to get an embedding." + _INHERITED,
    "epochs": "Number of passes over the new log.  [default: 1]",
    "batch_size": "Maximum number of rows in a training step." + _INHERITED,
    "learning_rate": "Adam's learning rate. Higher adapts faster, and forgets more.  "
    "[default: a quarter of the model's, or all of it under plain]",
    "seed": "Random seed for every random choice." + _INHERITED,
}


@with_sql
@with_settings(only=UPDATING, help=_HELP)
def update(
    model: ModelFile,
    data: Data,
    out: Out,
    max_table_rows: Annotated[
        int | None,
        typer.Option(help="Maximum number of embeddings. The least recently trained are evicted."),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Also train on rows that the model has already learned.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Train on the log even if it looks broken.")
    ] = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **settings: Any,
) -> None:
    """Score a new log, then train on it incrementally."""
    from ctrkit.cli.show import describe_update, show

    with _writing(out, data, quiet) as path:
        updated = ctrkit.load(model).update(
            data, max_table_rows=max_table_rows, again=again, force=force, quiet=quiet, **settings
        )
        updated.save(path)
    record = updated.summary["updates"][-1]
    show(record | {"model": str(path)}, f"{describe_update(record)}\nSaved {path}.", as_json)


@with_sql
def calibrate(
    model: ModelFile,
    data: Data,
    out: Out,
    negative_rate: NegativeRate = 1.0,
    positive: Positive = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Fit a probability calibrator. Give it recent rows that the model has not learned."""
    from ctrkit.cli.show import describe_metrics, show

    with _writing(out, data, quiet=False) as path:
        calibrated = ctrkit.load(model).calibrate(
            data, negative_rate=negative_rate, positive=positive, encoding=encoding
        )
        calibrated.save(path)
    before = calibrated.summary["before_calibrating"]
    text = f"{describe_metrics(before, 'rows, without a calibrator')}\nSaved {path}."
    show(before | {"model": str(path)}, text, as_json)


@contextmanager
def _writing(out: str, data: list[str], quiet: bool) -> Iterator[Location]:
    """Lock `out` before the model is read, so that a second command builds on this result."""
    from ctrkit._runtime.reporter import Reporter
    from ctrkit.io.paths import data_paths

    path = check_output(out, data_paths(data))
    with locked(path, lambda: Reporter(quiet).say(f"Waiting for another update of {path}.")):
        yield path
