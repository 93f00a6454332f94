"""Exports on disk."""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from ctrkit.errors import ModelFileError
from ctrkit.scoring.layout import METADATA

FORMAT_VERSION = 1
_MOST_INLINE_BYTES = 1 << 30  # one message of ONNX holds 2 GB
_LEAST_EXTERNAL_BYTES = 1 << 16
_PAGE = 1 << 16  # the unit in which Windows maps files, and a multiple of every other system's


def write(
    model: onnx.ModelProto,
    constants: Mapping[str, np.ndarray],
    path: Path,
    name: str,
    external: bool,
) -> set[Path]:
    """Large tensors may go to a file beside `path`, whose name starts with `name` and is new.

    Processes may have mapped an older one, so none is ever written twice.
    """
    external = external or sum(array.nbytes for array in constants.values()) > _MOST_INLINE_BYTES
    data = path.with_name(f"{name}.{secrets.token_hex(4)}.data")
    try:
        for key, array in constants.items():
            if external and array.nbytes >= _LEAST_EXTERNAL_BYTES:
                model.graph.initializer.append(_appended(data, key, array))
            else:
                model.graph.initializer.append(numpy_helper.from_array(array, key))
        path.write_bytes(model.SerializeToString())
    except BaseException:
        data.unlink(missing_ok=True)
        raise
    return {data} if data.exists() else set()


def read(path: Path) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """The graph, without the tensors that lie beside it, and ctrkit's description of it."""
    if not path.is_file():
        raise ModelFileError(f"there is no model file at {path}")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        described = json.loads({entry.key: entry.value for entry in model.metadata_props}[METADATA])
    except (DecodeError, KeyError, ValueError):
        raise ModelFileError(f"{path} is damaged, or is not a ctrkit model or export") from None
    if described["format"] > FORMAT_VERSION:
        raise ModelFileError(f"{path} was exported by a later ctrkit; upgrade ctrkit")
    return model, described


def data_files(path: Path) -> set[Path]:
    """Those that belong to the export at `path`, if it is one."""
    try:
        tensors = read(path)[0].graph.initializer
    except ModelFileError:
        return set()
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return {path.with_name(Path(entry.value).name) for entry in entries if entry.key == "location"}


def declared(name: str, kind: type, shape: Sequence[Any] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape
    )


def needed(
    nodes: Iterable[onnx.NodeProto], outputs: Iterable[str], given: Iterable[str] = ()
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that lead from the `given` tensors to the outputs, and all that they read."""
    wanted, kept, given = set(outputs), [], set(given)
    for node in reversed(list(nodes)):
        if wanted.intersection(node.output) - given:
            kept.append(node)
            wanted.update(node.input)
            wanted.update(
                n for branch in node.attribute for own in branch.g.node for n in own.input
            )
    return kept[::-1], wanted


def _appended(data: Path, name: str, array: np.ndarray) -> onnx.TensorProto:
    with data.open("ab") as file:
        file.write(bytes(-file.tell() % _PAGE))
        place = {"location": data.name, "offset": file.tell(), "length": array.nbytes}
        file.write(np.ascontiguousarray(array).data)
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = onnx.TensorProto(name=name, data_type=kind, dims=array.shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor
