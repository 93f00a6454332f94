"""The Open Inference Protocol's tensors, to and from rows."""

from typing import Any

import numpy as np

from ctrkit.errors import DataError, listing
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.schema import Column
from ctrkit.serving.versions import Served


def metadata(name: str, served: Served) -> dict[str, Any]:
    inputs = [described(column) for column in served.scorer.columns]
    outputs = [
        {"name": output, "datatype": "FP32", "shape": [-1]}
        for output in served.scorer.schema.targets.outputs
    ]
    model = {"name": name, "versions": [served.version], "platform": "ctrkit"}
    return model | {"inputs": inputs, "outputs": outputs}


def columns_of(body: dict[str, Any], vectors: set[str]) -> dict[str, list[Any]]:
    """Returns each input as one cell for each row. Shapes [n] and [n, 1] are both n scalars."""
    inputs, columns = body.get("inputs"), {}
    if not (inputs and isinstance(inputs, list) and all(isinstance(one, dict) for one in inputs)):
        raise DataError("'inputs' must be a list of tensors, one for each column")
    for tensor in inputs:
        name, shape, data = (tensor.get(key) for key in ("name", "shape", "data"))
        is_shape = isinstance(shape, list) and all(type(n) is int and n >= 0 for n in shape)
        if not (
            isinstance(name, str) and isinstance(data, list) and is_shape and 0 < len(shape) < 3
        ):
            raise DataError(f"input {name!r:.60} needs a name, a shape of 1 or 2 sizes, and data")
        rows, width = (*shape, 1)[:2]
        if len(shape) == 2 and all(isinstance(row, list) and len(row) == width for row in data):
            data = [cell for row in data for cell in row]
        if len(data) != rows * width or not width:
            raise DataError(f"input {name!r:.60} has {len(data)} values, but the shape {shape}")
        is_scalar = width == 1 and name not in vectors
        columns[name] = (
            data if is_scalar else [data[at : at + width] for at in range(0, len(data), width)]
        )
    if len(set(map(len, columns.values()))) > 1:
        raise DataError("the inputs differ in their number of rows")
    return columns


def outputs_of(body: dict[str, Any], names: list[str]) -> dict[str, int]:
    """Returns the outputs that are asked for, or else all, with their places."""
    asked = body.get("outputs") or [{"name": name} for name in names]
    if not isinstance(asked, list) or any(
        not isinstance(one, dict) or one.get("name") not in names for one in asked
    ):
        raise DataError(f"the only outputs are {listing(names)}")
    return {one["name"]: names.index(one["name"]) for one in asked}


def answer(
    name: str, body: dict[str, Any], outputs: dict[str, int], scores: np.ndarray
) -> dict[str, Any]:
    each, form = scores.T, {"datatype": "FP32", "shape": [len(scores)]}
    tensors = [{"name": key, **form, "data": each[at].tolist()} for key, at in outputs.items()]
    identified = {"id": body["id"]} if isinstance(body.get("id"), str) else {}
    return {"model_name": name, "outputs": tensors} | identified


def described(column: Column) -> dict[str, Any]:
    datatype = "FP32" if kind_of(column).input_type is np.float32 else "BYTES"
    shape = [-1, column.length] if column.length else [-1]
    return {"name": column.name, "datatype": datatype, "shape": shape}
