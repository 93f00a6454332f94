"""What `ctrkit inspect` reports. Neither kind of input needs torch."""

from contextlib import ExitStack
from typing import Any

from ctrkit._runtime.locations import Location
from ctrkit._runtime.reporter import Reporter, describe_columns
from ctrkit.cli.show import describe_metrics, describe_update
from ctrkit.data.dataset import prepare
from ctrkit.data.infer import infer_schema, open_training_data
from ctrkit.ensemble import artifact
from ctrkit.ensemble.model_file import ModelFile
from ctrkit.evaluation.data_warnings import data_warnings
from ctrkit.features.schema import Schema
from ctrkit.settings import Settings


def inspect_data(
    paths: list[str], valid: list[str] | None, settings: Settings
) -> tuple[dict[str, Any], str]:
    """With a label, reads every row and finds all that training would."""
    source = open_training_data(paths, settings)
    if not (settings.label or "label" in source.roles.values()):
        result, text = _columns(infer_schema(source, settings))
        return result, f"{text}\nGive --label to check for leaks and useless columns too."
    with ExitStack() as cleanup:
        dataset = prepare(source, valid, settings, cleanup, Reporter(quiet=True))
        warnings = data_warnings(dataset)
    (result, columns), profile = _columns(dataset.schema), dataset.profile
    rate = profile.click_rate
    lines = [f"{profile.rows:,} rows, with a click rate of {rate:.2%}", columns]
    lines += [f"Warning: {warning}." for warning in warnings]
    result |= {"rows": profile.rows, "click_rate": rate, "warnings": warnings}
    return result, "\n".join(lines)


def inspect_model(path: Location) -> tuple[dict[str, Any], str]:
    with artifact.refusing_damage(path):
        return _describe(ModelFile.read(path))


def _describe(file: ModelFile) -> tuple[dict[str, Any], str]:
    result, columns = _columns(file.encoder.schema)
    settings, summary, table_rows = file.plan.flat(), file.summary, file.encoder.table_rows
    lines = [
        f"{settings['model']}, trained on {summary['training_rows']:,} rows by ctrkit "
        f"{file.version}, with {table_rows:,} embeddings",
        columns,
        "Settings:",
        *(f"  {name} = {value!r}" for name, value in settings.items() if value != ()),
        describe_metrics(summary, "validation rows"),
        *(describe_update(record) for record in summary["updates"][-1:]),
        *["It has a calibrator."] * bool(file.calibrators),
    ]
    result |= {"settings": settings, "table_rows": table_rows, "summary": summary}
    return result, "\n".join(lines)


def _columns(schema: Schema) -> tuple[dict[str, Any], str]:
    text = f"Columns:\n{describe_columns(schema.columns)}"
    if schema.time:
        text += f"\nEvent times: {schema.time!r}"
    return {"columns": [column.state() for column in schema.columns], "time": schema.time}, text
