"""The OpenAPI document's account of the bodies, made from the model's own columns."""

from collections.abc import Sequence
from typing import Any

from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.schema import Column
from ctrkit.serving.protocol import described

Schema = dict[str, Any]
_NUMBER, _TEXT = {"type": "number"}, {"type": "string"}
_REFUSALS = {
    400: "The body is not a JSON object",
    401: "The token is absent or wrong",
    404: "No such model or version",
    413: "The body, its number of rows or its work is past the limit",
    422: "A value cannot be read; the message names its row and column",
    503: "Too many requests are waiting",
}


def _object(required: Sequence[str] = (), **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _json(schema: Schema, **rest: Any) -> Schema:
    return {"content": {"application/json": {"schema": schema, **rest}}}


def describe_bodies(paths: Schema, columns: Sequence[Column], targets: Sequence[str]) -> None:
    """The examples are made up: the document needs no token, so it must hold no real value."""
    cells = {
        c.name: {"type": [*kind_of(c).json_types, "null"], "description": c.kind} for c in columns
    }
    row = {"type": "object", "properties": cells}
    example = {column.name: kind_of(column).example(column) for column in columns}
    *shared, last = example
    ranked = _object(index={"type": "integer"}, probability=_NUMBER, score=_NUMBER)
    scores, choice = _array(_NUMBER), {}
    if len(targets) > 1:
        each = {"type": "object", "properties": dict.fromkeys(targets, _NUMBER)}
        scores = each | {"properties": dict.fromkeys(targets, scores)}
        ranked["properties"]["probabilities"] = each
        choice = {"target": {"anyOf": [{"enum": list(targets)}, each]}}
    tensor = _object(name=_TEXT, datatype=_TEXT, shape=_array({"type": "integer"}), data=_array({}))
    top_k = {"type": ["integer", "null"], "minimum": 0}
    bodies: dict[str, tuple[Schema, Schema, Schema]] = {
        "predict": (
            _object(["rows"], rows=_array(row)),
            {"rows": [example]},
            _object(probabilities=scores, model_version=_TEXT),
        ),
        "rank": (
            _object(
                ["candidates"],
                context=row,
                candidates=_array(row),
                top_k=top_k,
                bid=_TEXT,
                **choice,
            ),
            {"context": {n: example[n] for n in shared}, "candidates": [{last: example[last]}]},
            _object(ranking=_array(ranked), model_version=_TEXT),
        ),
        "infer": (
            _object(["inputs"], inputs=_array(tensor), id=_TEXT),
            {"inputs": [_example_tensor(column) for column in columns]},
            _object(model_name=_TEXT, model_version=_TEXT, outputs=_array(tensor)),
        ),
    }
    refusals = {
        str(status): {"description": text, **_json(_object(error=_TEXT, model_version=_TEXT))}
        for status, text in _REFUSALS.items()
    }
    for path, methods in paths.items():
        for method, operation in methods.items():
            operation["responses"] |= refusals
            if method == "post":
                body, shown, answer = bodies[path.rsplit("/", 1)[1]]
                operation["requestBody"] = {"required": True, **_json(body, example=shown)}
                operation["responses"]["200"] |= _json(answer)


def _example_tensor(column: Column) -> Schema:
    tensor, cell = described(column), kind_of(column).example(column)
    if tensor["datatype"] == "BYTES":
        cell = "a" if isinstance(cell, list | dict) else str(cell)
    return tensor | {"shape": [1, *tensor["shape"][1:]], "data": [cell]}
