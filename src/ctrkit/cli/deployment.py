"""The commands that take a model to production."""

from pathlib import Path
from typing import Annotated

import typer

import ctrkit
from ctrkit._runtime.files import check_output
from ctrkit.cli.flags import Json, ModelFile
from ctrkit.serving.options import Options


def export(
    model: ModelFile,
    out: Annotated[Path, typer.Option(help="An .onnx file; or .parquet for the learned vectors.")],
    quantise: Annotated[
        bool, typer.Option("--quantise", help="Store the table in 8 bits.")
    ] = False,
    external_data: Annotated[
        bool, typer.Option("--external-data", help="Put tables in a file that processes share.")
    ] = False,
    valid: Annotated[list[str] | None, typer.Option(help="Labelled rows to check AUC on.")] = None,
    as_json: Json = False,
) -> None:
    """Write an ONNX graph from raw columns to the probability, and check its scores."""
    from ctrkit.cli.show import describe_export, show

    check_output(out, [model])
    loaded = ctrkit.load(model)
    result = loaded.export(out, quantise=quantise, external_data=external_data, valid=valid)
    show(result, describe_export(result, quantise), as_json)


def serve(
    model: Annotated[
        Path, typer.Argument(help="A model file or its export; replace it to update.")
    ],
    host: Annotated[str, typer.Option(help="Any but loopback needs a token.")] = Options.host,
    port: Annotated[int, typer.Option(min=0, max=65535)] = Options.port,
    workers: Annotated[int, typer.Option(min=1, help="Processes.")] = Options.workers,
    name: Annotated[
        str | None, typer.Option(help="In /v2/models/NAME; the file's stem if unset.")
    ] = None,
    token: Annotated[
        str | None, typer.Option(envvar="CTRKIT_TOKEN", help="The bearer token to require.")
    ] = None,
    no_token: Annotated[bool, typer.Option("--no-token", help="Need none on any host.")] = False,
    max_body: Annotated[int, typer.Option(min=1, help="Bytes in a request.")] = Options.max_body,
    max_rows: Annotated[int, typer.Option(min=1, help="Rows in a request.")] = Options.max_rows,
    max_work: Annotated[
        float, typer.Option(min=0.001, help="Seconds of CPU time for a request.")
    ] = Options.max_work,
    max_queue: Annotated[
        int, typer.Option(min=1, help="Requests waiting in one worker.")
    ] = Options.max_queue,
) -> None:
    """Serve a model over HTTP."""
    options = Options(
        host=host,
        port=port,
        workers=workers,
        name=name or model.stem,
        token=token,
        no_token=no_token,
        max_body=max_body,
        max_rows=max_rows,
        max_work=max_work,
        max_queue=max_queue,
    )
    from ctrkit.serving.server import serve

    serve(model, options)
