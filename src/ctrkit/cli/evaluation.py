"""The commands that judge a model on a log."""

from typing import Annotated

import typer

import ctrkit
from ctrkit._runtime.files import check_output
from ctrkit.cli.flags import (
    Data,
    Encoding,
    Json,
    Keep,
    ModelFile,
    NegativeRate,
    Positive,
    Quiet,
    with_sql,
)

WORSE = 3  # the exit status; 1 is a mistake, and 2 a wrong flag
By = Annotated[str, typer.Option(metavar="A,B", help="Columns to slice the metrics by.")]
Target = Annotated[
    str | None, typer.Option(help="Label of a multi-task model to use. If unset, the first.")
]
Group = Annotated[str | None, typer.Option(help="Column to group by for GAUC, such as user_id.")]


@with_sql
def evaluate(
    context: typer.Context,
    model: ModelFile,
    data: Data,
    by: By = "",
    group: Group = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help=f"Baseline model to compare with. Exit with {WORSE} if MODEL is worse.",
        ),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(help="Largest difference from the baseline that is ignored.")
    ] = 0.0,
    negative_rate: NegativeRate = 1.0,
    positive: Positive = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Measure a model on labelled rows."""
    from ctrkit.cli.show import describe_evaluation, show

    result = ctrkit.load(model, cluster=context.obj).evaluate(
        data,
        by=by,
        group=group,
        against=against,
        tolerance=tolerance,
        negative_rate=negative_rate,
        positive=positive,
        encoding=encoding,
    )
    show(result, describe_evaluation(result), as_json)
    if against and result["against"]["verdict"] == "worse":
        raise typer.Exit(WORSE)


@with_sql
def explain(
    model: ModelFile,
    data: Data,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="Write each row's Shapley contributions to this file instead."
        ),
    ] = None,
    keep: Keep = "",
    target: Target = None,
    references: Annotated[
        int | None,
        typer.Option(
            help="Reference rows for --out. More are more exact, and slower.  [default: 16]"
        ),
    ] = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Show feature importance, or why each row has its score."""
    from ctrkit.cli.show import describe_explanation, show

    if not out:
        result = ctrkit.load(model).explain(data, target=target, encoding=encoding)
        return show(result, describe_explanation(result), as_json)
    path = check_output(out, [model])
    rows = ctrkit.load(model).contributions_to(
        data, out, keep=keep, references=references, target=target, encoding=encoding, quiet=quiet
    )
    show({"rows": rows, "out": str(path)}, f"Explained {rows:,} rows in {path}.", as_json)


@with_sql
def report(
    model: ModelFile,
    data: Data,
    out: Annotated[
        str, typer.Option(metavar="PATH", help="The HTML file to write.")
    ] = "report.html",
    by: By = "",
    group: Group = None,
    target: Target = None,
    negative_rate: NegativeRate = 1.0,
    positive: Positive = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Write one HTML page of metrics, slices, importance and drift."""
    from ctrkit.cli.show import show

    path = check_output(out, [model])
    result = ctrkit.load(model).report(
        data,
        out,
        by=by,
        group=group,
        target=target,
        negative_rate=negative_rate,
        positive=positive,
        encoding=encoding,
    )
    show(result | {"out": str(path)}, f"Wrote {path}.", as_json)
