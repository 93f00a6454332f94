"""Exports on disk.

An export ends with a seal: a metadata entry that holds the SHA-256 of all the bytes before it.
Those include the SHA-256 of its data file. To other programs, both are ordinary metadata.
"""

import hashlib
import json
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from ctrkit._runtime import files
from ctrkit._runtime.locations import Location, Remote
from ctrkit.ensemble.artifact import is_model_file
from ctrkit.errors import ModelFileError
from ctrkit.features.schema import Schema
from ctrkit.inference.layout import METADATA

FORMAT_VERSION = 2
_UNSEALED_FORMAT = 1
_SEAL, _DATA_DIGEST = "ctrkit.sha256", "ctrkit.data.sha256"
_MOST_INLINE_BYTES = 1 << 30  # one message of ONNX holds 2 GB
_LEAST_EXTERNAL_BYTES = 1 << 16
_PAGE = 1 << 16  # the unit in which Windows maps files, and a multiple of every other system's


class Export(NamedTuple):
    model: onnx.ModelProto  # without its external tensors
    schema: Schema
    broadcast: frozenset[str]  # the lists of which the graph takes one row for all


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
        metadata = {key: text for key, text in _metadata(model).items() if key == METADATA}
        if data.exists():
            metadata[_DATA_DIGEST] = digest(data)
        helper.set_model_props(model, metadata)
        with path.open("wb") as file:
            file.write(content := model.SerializeToString())
            file.write(_seal(content))
    except BaseException:
        data.unlink(missing_ok=True)
        raise
    return {data} if data.exists() else set()


def read(path: Path) -> Export:
    """Checks every byte of the export, and of its data file."""
    export = _read_graph(path)
    expected = _metadata(export.model).get(_DATA_DIGEST)
    for data in beside(export.model, path):
        if not os.path.isfile(data):
            raise ModelFileError(f"{path} is damaged, or its .data file is missing: {data.name}")
        if expected and digest(data) != expected:
            raise ModelFileError(f"{data} is damaged: its checksum is not the one in {path.name}")
    return export


def _read_graph(path: Path) -> Export:
    if not path.is_file():
        raise ModelFileError(f"there is no model file at {path}")
    content = path.read_bytes()
    end = len(content) - len(_seal(b""))
    is_sealed = content[end:] == _seal(memoryview(content)[:end])
    try:
        model = onnx.load_model_from_string(content)
        metadata = _metadata(model)
        described = json.loads(metadata[METADATA])
        # It takes both signs to pass for an older export, so that no one changed byte can do it.
        if not is_sealed and (_SEAL in metadata or described["format"] != _UNSEALED_FORMAT):
            raise ModelFileError(f"{path} is damaged or was edited: its checksum does not match")
        if described["format"] > FORMAT_VERSION:
            raise ModelFileError(f"{path} was exported by a later ctrkit; upgrade ctrkit")
        beside(model, path)  # fails on a damaged name
        schema = Schema.from_state(described["schema"])
        return Export(model, schema, frozenset(described.get("broadcast", ())))
    except ModelFileError:
        raise
    except (DecodeError, KeyError, TypeError, ValueError, RecursionError):
        raise ModelFileError(f"{path} is damaged, or is not a ctrkit model or export") from None


@contextmanager
def fetched(path: Location) -> Iterator[Path]:
    """Yield a local path to a model file, or to an export with its data files beside it."""
    with files.fetched(path) as copy:
        if isinstance(path, Remote) and copy.is_file() and not is_model_file(copy):
            for data in data_files(copy):
                if (stored := path.with_name(data.name)).is_file():
                    stored.download(data)
        yield copy


def data_files(path: Path) -> set[Path]:
    """Returns the data files that belong to the export at `path`, if it is one."""
    try:
        return {path.with_name(data.name) for data in beside(_read_graph(path).model, path)}
    except ModelFileError:
        return set()


def beside(model: onnx.ModelProto, path: Path) -> set[Path]:
    """Returns the data files that the graph at `path` refers to."""
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    names = {Path(entry.value).name for entry in entries if entry.key == "location"}
    return set(map(path.resolve().with_name, names))


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _seal(content: bytes | memoryview) -> bytes:
    """Protocol buffers merge when they are concatenated, so this can be appended to `content`."""
    entry = onnx.StringStringEntryProto(key=_SEAL, value=hashlib.sha256(content).hexdigest())
    return onnx.ModelProto(metadata_props=[entry]).SerializeToString()


def _metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def declared(name: str, kind: type, shape: Sequence[Any] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape
    )


def needed(
    nodes: Iterable[onnx.NodeProto], outputs: Iterable[str], given: Iterable[str] = ()
) -> tuple[list[onnx.NodeProto], set[str]]:
    """Returns the nodes from the `given` tensors to the outputs, and all that they read."""
    wanted, kept, given = set(outputs), [], set(given)
    for node in reversed(list(nodes)):
        if wanted.intersection(node.output) - given:
            kept.append(node)
            wanted.update(node.input)
            wanted.update(
                n for branch in node.attribute for inner in branch.g.node for n in inner.input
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
