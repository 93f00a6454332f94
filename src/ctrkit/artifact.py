"""The model file: a safetensors file whose metadata holds the rest of the state as JSON."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ctrkit.errors import ModelFileError
from ctrkit.files import replacing

FORMAT_VERSION = 1
_MARK = "ctrkit"
_ARRAY = "$array"


def write(state: dict[str, Any], path: Path) -> None:
    """Save a tree of plain values and NumPy arrays, atomically."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> dict[str, Any]:
        name = str(len(arrays))
        arrays[name] = np.asarray(array, order="C")
        return {_ARRAY: name, "crc32": zlib.crc32(arrays[name].data)}

    document = json.dumps({"format": FORMAT_VERSION, "state": state}, default=set_aside)
    with replacing(path) as scratch:
        try:
            save_file(arrays, scratch, {_MARK: document})
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ModelFileError(f"there is no model file at {path}")
    if not is_model_file(path):
        raise ModelFileError(f"{path} is not a ctrkit model file")
    damaged = ModelFileError(f"{path} is truncated or damaged; copy or train it again")
    try:
        with safe_open(path, "numpy") as file:

            def take_back(node: dict[str, Any]) -> Any:
                if not isinstance(node.get(_ARRAY), str):
                    return node
                array = file.get_tensor(node[_ARRAY])
                if zlib.crc32(array) != node["crc32"]:
                    raise damaged
                return array

            document = file.metadata()[_MARK]
            version = json.loads(document)["format"]
            if version > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has model format {version}, and this ctrkit reads up to "
                    f"{FORMAT_VERSION}; upgrade ctrkit"
                )
            state: dict[str, Any] = json.loads(document, object_hook=take_back)["state"]
            return state
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError):
        raise damaged from None


def is_model_file(path: Path) -> bool:
    """True even of a truncated model. The header follows its 8-byte length."""
    with path.open("rb") as file:
        return file.read(64)[8:].startswith(b'{"__metadata__":{"%s":' % _MARK.encode())
