"""The model file: a safetensors file whose metadata holds the rest of the state as JSON."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save, save_file

from ctrkit.errors import ModelFileError
from ctrkit.files import replacing

FORMAT_VERSION = 1
_MARK = "ctrkit"
_ARRAY = "$array"
_LEAST_MAPPED_BYTES = 1 << 12


def write(state: dict[str, Any], path: Path) -> None:
    """Save a tree of plain values and NumPy arrays, atomically."""
    document, arrays = _apart({"format": FORMAT_VERSION, "state": state}, zlib.crc32)
    with replacing(path) as scratch:
        try:
            # safetensors makes a scratch file of its own, which could not be told from another's.
            with TemporaryDirectory(".parts", scratch.name, scratch.parent) as folder:
                save_file(arrays, own := Path(folder, "file"), {_MARK: document})
                own.replace(scratch)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def read(path: Path, *, mapped: bool = False) -> dict[str, Any]:
    """Mapped arrays take no memory, but the file must not change while they are in use."""
    if not path.is_file():
        raise ModelFileError(f"there is no model file at {path}")
    if not is_model_file(path):
        raise ModelFileError(f"{path} is not a ctrkit model file")
    damaged = ModelFileError(f"{path} is truncated or damaged; copy or train it again")
    try:
        with safe_open(path, "numpy") as file:
            get = _mapper(path, file) if mapped else file.get_tensor

            def checked(node: dict[str, Any]) -> np.ndarray:
                if zlib.crc32((array := get(node[_ARRAY])).data) != node["crc32"]:
                    raise damaged
                return array

            document = file.metadata()[_MARK]
            version = json.loads(document)["format"]
            if version > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has model format {version}, and this ctrkit reads up to "
                    f"{FORMAT_VERSION}; upgrade ctrkit"
                )
            state: dict[str, Any] = _together(document, checked)["state"]
            return state
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError):
        raise damaged from None


def to_bytes(tree: Any) -> bytes:
    """For another process of the same job."""
    document, arrays = _apart(tree, lambda array: None)
    return save(arrays | {_MARK: np.frombuffer(document.encode(), np.uint8)})


def from_bytes(data: bytes) -> Any:
    arrays = load(data)
    return _together(arrays[_MARK].tobytes(), lambda node: arrays[node[_ARRAY]])


def _apart(tree: Any, checksum: Callable[[Any], int | None]) -> tuple[str, dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> dict[str, Any]:
        name = str(len(arrays))
        arrays[name] = np.asarray(array, order="C")
        return {_ARRAY: name, "crc32": checksum(arrays[name].data)}

    return json.dumps(tree, default=set_aside), arrays


def _together(document: str | bytes, get: Callable[[dict[str, Any]], np.ndarray]) -> Any:
    return json.loads(
        document, object_hook=lambda node: get(node) if isinstance(node.get(_ARRAY), str) else node
    )


def _mapper(path: Path, file: Any) -> Callable[[str], np.ndarray]:
    """The tensors lie after the header, which `safe_open` has checked."""
    data = np.memmap(path, np.uint8, "c")
    end = 8 + int(data[:8].view("<u8")[0])
    header = json.loads(data[8:end].tobytes())

    def get(name: str) -> np.ndarray:
        (start, stop), shape = header[name]["data_offsets"], header[name]["shape"]
        if stop - start < _LEAST_MAPPED_BYTES:
            return np.asarray(file.get_tensor(name))
        kind = file.get_slice(name)[:1].dtype
        return np.asarray(data[end + start : end + stop]).view(kind).reshape(shape)

    return get


def is_model_file(path: Path) -> bool:
    """True even of a truncated model. The header follows its 8-byte length."""
    with path.open("rb") as file:
        return file.read(64)[8:].startswith(b'{"__metadata__":{"%s":' % _MARK.encode())
