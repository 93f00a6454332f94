"""The commands that take a model to production."""

from typing import Annotated

import typer

import ctrkit
from ctrkit._runtime.files import check_output
from ctrkit._runtime.locations import locate
from ctrkit.cli.flags import Json, ModelFile
from ctrkit.serving.options import Options


def export(
    model: ModelFile,
    out: Annotated[
        str,
        typer.Option(metavar="PATH", help="An .onnx file, or a .parquet file for the embeddings."),
    ],
    quantise: Annotated[
        bool, typer.Option("--quantise", help="Store the embedding table in 8 bits.")
    ] = False,
    external_data: Annotated[
        bool,
        typer.Option(
            "--external-data",
            help="Put large tensors in a separate file, which processes can share.",
        ),
    ] = False,
    valid: Annotated[
        list[str] | None, typer.Option(help="Labelled rows on which to check the export's AUC.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Export a model to ONNX. The graph takes raw columns, and its scores are checked."""
    from ctrkit.cli.show import describe_export, show

    check_output(out, [model])
    loaded = ctrkit.load(model)
    result = loaded.export(out, quantise=quantise, external_data=external_data, valid=valid)
    show(result, describe_export(result, quantise), as_json)


def serve(
    model: Annotated[
        str,
        typer.Argument(help="A model file or its ONNX export. Overwrite it to deploy a new model."),
    ],
    host: Annotated[
        str, typer.Option(help="Address to listen on. Any but loopback needs a token.")
    ] = Options.host,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port to listen on.")] = Options.port,
    workers: Annotated[
        int, typer.Option(min=1, help="Number of worker processes.")
    ] = Options.workers,
    name: Annotated[
        str | None, typer.Option(help="Model name in /v2/models/NAME. If unset, the file's stem.")
    ] = None,
    token: Annotated[
        str | None, typer.Option(envvar="CTRKIT_TOKEN", help="The bearer token to require.")
    ] = None,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Serve any address without a token.")
    ] = False,
    max_body: Annotated[
        int, typer.Option(min=1, help="Maximum bytes in a request.")
    ] = Options.max_body,
    max_rows: Annotated[
        int, typer.Option(min=1, help="Maximum rows in a request.")
    ] = Options.max_rows,
    max_work: Annotated[
        float, typer.Option(min=0.001, help="Maximum seconds of CPU time for a request.")
    ] = Options.max_work,
    max_queue: Annotated[
        int, typer.Option(min=1, help="Maximum requests waiting in one worker.")
    ] = Options.max_queue,
) -> None:
    """Serve a model over HTTP."""
    path = locate(model)
    options = Options(
        host=host,
        port=port,
        workers=workers,
        name=name or path.stem,
        token=token,
        no_token=no_token,
        max_body=max_body,
        max_rows=max_rows,
        max_work=max_work,
        max_queue=max_queue,
    )
    from ctrkit.serving.server import serve

    serve(path, options)
