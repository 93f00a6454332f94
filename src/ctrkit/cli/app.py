"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import sys
import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import ctrkit
from ctrkit._runtime.config import configured
from ctrkit._runtime.files import check_output
from ctrkit._runtime.locations import locate
from ctrkit.cli import deployment, evaluation, updating
from ctrkit.cli.flags import (
    Data,
    Encoding,
    Json,
    Keep,
    ModelFile,
    PanelledCommand,
    Quiet,
    split_model_options,
    with_settings,
    with_sql,
)
from ctrkit.cli.launch import launched
from ctrkit.errors import CtrkitError, MissingExtraError, needing_memory
from ctrkit.settings import DECLARED, READING

app = typer.Typer(
    help="Click-through-rate prediction: a raw click log in, a calibrated model out.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120},
)

Config = Annotated[
    str | None, typer.Option(metavar="PATH", help="A TOML file of settings; flags override it.")
]
Out = Annotated[str, typer.Option(metavar="PATH", help="Where to save the model.")]
Valid = Annotated[
    list[str] | None, typer.Option(help="Validation data. If unset, rows are held out from DATA.")
]
SettingsOut = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="Also write a TOML file for --config that repeats the run."),
]
command = partial(app.command, cls=PanelledCommand)
training_command = partial(
    command,
    context_settings={"ignore_unknown_options": True},  # they may be model-specific
    epilog="A setting that shows no default is off, or chosen from the data by --preset. "
    "`ctrkit models` lists the model-specific flags.",
)


@training_command()
@with_settings()
def train(
    context: typer.Context,
    data: Data,
    out: Out = "model.ctr",
    valid: Valid = None,
    config: Config = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Resume training from OUT.checkpoint, if there is one.")
    ] = False,
    checkpoint_every: Annotated[
        str | None,
        typer.Option(
            help="Time between checkpoints, such as 10m.  [default: 1m, or more if saving is slow]"
        ),
    ] = None,
    save_settings: SettingsOut = None,
    as_json: Json = False,
    quiet: Quiet = False,
    **settings: Any,
) -> None:
    """Train a model on a click log."""
    given = settings | {"valid": valid, "config": config, "quiet": quiet}
    given |= {"resume": resume, "checkpoint_every": checkpoint_every, "cluster": context.obj}
    _fit_and_save("train", data, given, out, save_settings, as_json)


@training_command()
@with_settings()
def tune(
    data: Data,
    budget: Annotated[
        str, typer.Option(help="Time to spend on the search, such as 90s or 2h.")
    ] = "10m",
    out: Out = "model.ctr",
    valid: Valid = None,
    config: Config = None,
    save_settings: SettingsOut = None,
    as_json: Json = False,
    quiet: Quiet = False,
    **settings: Any,
) -> None:
    """Search hyperparameters and save the best model. Run it again to continue."""
    given = settings | {"valid": valid, "config": config, "quiet": quiet}
    _fit_and_save("tune", data, given | {"budget": budget}, out, save_settings, as_json)


@training_command()
@with_settings(only=[setting.name for setting in DECLARED if setting.name != "model"])
def compare(
    data: Data,
    models: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Models to train.  [default: lr,fm,dnn,deepfm,dcnv2]"),
    ] = None,
    valid: Valid = None,
    config: Config = None,
    as_json: Json = False,
    quiet: Quiet = False,
    **settings: Any,
) -> None:
    """Train several models on one split, and rank them."""
    from ctrkit.cli.show import describe_comparison, show

    paths, options = split_model_options(data)
    given = settings | options | ({"models": models} if models else {})
    results = ctrkit.compare(paths, valid=valid, config=config, quiet=quiet, **given)
    show({"models": results}, describe_comparison(results), as_json)


@command()
@with_sql
def predict(
    context: typer.Context,
    model: ModelFile,
    data: Data,
    out: Annotated[
        str, typer.Option(metavar="PATH", help="A .csv, .tsv or .parquet file for the scores.")
    ],
    keep: Keep = "",
    precision: Annotated[
        str, typer.Option(help="fp32, or bf16, which is faster on CPUs that support it.")
    ] = "fp32",
    encoding: Encoding = "utf-8",
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Write each row's click probability, in input order."""
    from ctrkit.cli.show import show

    path = check_output(out, [model])
    rows = ctrkit.load(model, cluster=context.obj).predict_to(
        data, out, keep=keep, encoding=encoding, precision=precision, quiet=quiet
    )
    show({"rows": rows, "out": str(path)}, f"Wrote {rows:,} probabilities to {path}.", as_json)


for function in (
    evaluation.evaluate,
    evaluation.explain,
    evaluation.report,
    updating.update,
    updating.calibrate,
    deployment.export,
    deployment.serve,
):
    command()(function)


@command()
@with_settings(only=READING)
def inspect(
    data: Annotated[
        list[str], typer.Argument(help="Data files, or one model file.", default_factory=list)
    ],
    valid: Valid = None,
    config: Config = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Show how each column is read and why, or what a model holds."""
    from ctrkit.cli.inspection import inspect_data, inspect_model
    from ctrkit.cli.show import show
    from ctrkit.ensemble import artifact

    first = locate(data[0] if data else "")
    if first.suffix == ".ctr" or (first.is_file() and artifact.is_model_file(first)):
        show(*inspect_model(first), as_json)
    else:
        show(*inspect_data(data, valid, configured(settings, config)), as_json)


@command()
def models(as_json: Json = False) -> None:
    """List the models, and the training flags that each adds."""
    from ctrkit.cli.catalogue import catalogue
    from ctrkit.cli.show import show

    show(*catalogue(), as_json)


@command()
def demo(
    out: Annotated[
        str, typer.Option(metavar="PATH", help="Folder for the log, model and report.")
    ] = "ctrkit-demo",
    rows: Annotated[int, typer.Option(min=1000, help="Number of rows to generate.")] = 120_000,
    as_json: Json = False,
) -> None:
    """Run on a generated ad log. Trains, scores its last days, and writes the report."""
    from ctrkit._runtime.reporter import Reporter
    from ctrkit.cli.show import describe_metrics, show
    from ctrkit.demo import ad_log
    from ctrkit.io.output import write_batches

    say = Reporter().say
    if isinstance(folder := locate(out), Path):
        folder.mkdir(parents=True, exist_ok=True)
    past, recent, saved = (folder / f"demo{end}" for end in ("-train.csv", "-test.csv", ".ctr"))
    log, cut = ad_log(rows), rows * 5 // 6
    write_batches(iter(log[:cut].to_batches()), past)
    write_batches(iter(log[cut:].to_batches()), recent)
    say(f"Generated {rows:,} ad impressions; they are synthetic, not real traffic.")
    say(f"\n$ ctrkit train {past} --label click --out {saved}")
    model = ctrkit.train(past, label="click")
    model.save(saved)
    scores = folder / "demo-scores.csv"
    say(f"\n$ ctrkit predict {saved} {recent} --keep user_id,ad_id --out {scores}")
    model.predict_to(recent, scores, keep=["user_id", "ad_id"])
    say(f"\n$ ctrkit evaluate {saved} {recent}")
    metrics = model.evaluate(recent)
    say(f"\n$ ctrkit report {saved} {recent} --out {folder / 'report.html'}")
    try:
        model.report(recent, folder / "report.html")
    except MissingExtraError as error:
        say(f"No report: {error}")
    show(metrics, describe_metrics(metrics, "later rows"), as_json)


def _fit_and_save(
    how: str, data: list[str], given: dict[str, Any], out: str, toml: str | None, as_json: bool
) -> None:
    started = time.perf_counter()
    from ctrkit.cli.show import describe_metrics, show
    from ctrkit.io.paths import data_paths

    paths, options = split_model_options(data)
    if toml:
        check_output(toml, [out, *data_paths(paths + (given["valid"] or []))])
    model = getattr(ctrkit, how)(paths, **given | options, out=out)
    if toml:
        model.save_settings(toml)
    seconds = model.summary["seconds"] | {"total": time.perf_counter() - started}
    text = describe_metrics(model.summary, "validation rows")
    text += f"\nSaved {locate(out)} after {seconds['total']:.1f} s."
    show(model.summary | {"seconds": seconds, "model": str(locate(out))}, text, as_json)


def main() -> None:
    # Searching torch's objects for cycles, as they load and again at exit, would take a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        advice = "Give the process more memory, or use a smaller model or fewer rows"
        with needing_memory("running the command", advice), launched(sys.argv[1:2]) as cluster:
            app(prog_name="ctrkit", obj=cluster)
    except (CtrkitError, OSError) as error:
        sys.exit(f"error: {error}")
