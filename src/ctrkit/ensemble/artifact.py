"""The model file: a safetensors file whose metadata holds the rest of the state as JSON."""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save, save_file

from ctrkit._runtime.files import fetched, replacing
from ctrkit._runtime.locations import Location
from ctrkit.errors import ModelFileError, StorageError, needing_memory

FORMAT_VERSION = 2
_MARK = "ctrkit"
_ARRAY = "$array"
_SEAL = ', "checksum": '
_FOR_LOADING = "Give the process more memory, or train with a higher --min-count or fewer --members"
_LEAST_MAPPED_BYTES = 1 << 12


def write(state: dict[str, Any], path: Location) -> None:
    """Save a tree of plain values and NumPy arrays, atomically."""
    document, arrays = _apart({"format": FORMAT_VERSION, "state": state}, _describe)
    document = _sealed(document.removesuffix("}"))
    with replacing(path) as scratch:
        try:
            # safetensors makes a scratch file of its own, which could not be told from another's.
            with TemporaryDirectory(".parts", scratch.name, scratch.parent) as folder:
                save_file(arrays, written := Path(folder, "file"), {_MARK: document})
                written.replace(scratch)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def read(path: Location, *, mapped: bool = False) -> dict[str, Any]:
    """Mapped arrays take no memory, but the file must not change while they are in use."""
    with fetched(path) as file:
        return _read(file, mapped)


def _read(path: Path, mapped: bool) -> dict[str, Any]:
    if not path.is_file():
        raise ModelFileError(f"there is no model file at {path}")
    if not is_model_file(path):
        raise ModelFileError(f"{path} is not a ctrkit model file")
    with refusing_damage(path), safe_open(path, "numpy") as file:
        document = file.metadata()[_MARK]
        version = _checked_version(document)
        if version > FORMAT_VERSION:
            raise ModelFileError(
                f"{path} has model format {version}, and this ctrkit reads up to "
                f"{FORMAT_VERSION}; upgrade ctrkit"
            )
        if not _header(path).rstrip(b" ").endswith(b"}"):
            raise ValueError("its header's padding has changed")
        get = _mapper(path, file) if mapped else file.get_tensor

        def checked(node: dict[str, Any]) -> np.ndarray:
            found = _describe(array := get(node[_ARRAY]))
            if any(node[key] != found[key] for key in (found if version > 1 else ["crc32"])):
                raise ValueError("a tensor fails its checksum")
            return array

        return dict(_together(document, checked)["state"])


@contextmanager
def refusing_damage(path: Location, verdict: str = "is truncated or damaged") -> Iterator[None]:
    """Around code that interprets a file's content, which can fail in any way if that is wrong."""
    try:
        with needing_memory(f"loading {path}", _FOR_LOADING):
            yield
    except (ModelFileError, StorageError, OSError, MemoryError):
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise ModelFileError(f"{path} {verdict} ({cause:.300}); copy or train it again") from error


def to_bytes(tree: Any) -> bytes:
    """For another process of the same job."""
    document, arrays = _apart(tree, lambda array: {})
    return save(arrays | {_MARK: np.frombuffer(document.encode(), np.uint8)})


def from_bytes(data: bytes) -> Any:
    arrays = load(data)
    return _together(arrays[_MARK].tobytes(), lambda node: arrays[node[_ARRAY]])


def _describe(array: np.ndarray) -> dict[str, Any]:
    return {"crc32": zlib.crc32(array.data), "dtype": array.dtype.name, "shape": list(array.shape)}


def _sealed(unclosed: str) -> str:
    """Close a JSON object with a last member, which is the checksum of the text before it."""
    return f"{unclosed}{_SEAL}{zlib.crc32(unclosed.encode())}}}"


def _checked_version(document: str) -> int:
    """Format 1 has no seal. No one byte both removes a later file's seal and changes its format."""
    members = json.loads(document)
    version, is_sealed = members["format"], members.keys() - {"format", "state"}
    if (is_sealed or version != 1) and document != _sealed(document.rpartition(_SEAL)[0]):
        raise ValueError("its header fails its checksum")
    return int(version)


def _apart(
    tree: Any, describe: Callable[[np.ndarray], dict[str, Any]]
) -> tuple[str, dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> dict[str, Any]:
        name = str(len(arrays))
        arrays[name] = np.asarray(array, order="C")
        return {_ARRAY: name, **describe(arrays[name])}

    return json.dumps(tree, default=set_aside), arrays


def _together(document: str | bytes, get: Callable[[dict[str, Any]], np.ndarray]) -> Any:
    return json.loads(
        document, object_hook=lambda node: get(node) if isinstance(node.get(_ARRAY), str) else node
    )


def _header(path: Path) -> bytes:
    """Only once `safe_open` has checked its length."""
    with path.open("rb") as file:
        return file.read(int.from_bytes(file.read(8), "little"))


def _mapper(path: Path, file: Any) -> Callable[[str], np.ndarray]:
    """The tensors lie after the header."""
    data, text = np.memmap(path, np.uint8, "c"), _header(path)
    header, end = json.loads(text), 8 + len(text)

    def get(name: str) -> np.ndarray:
        (start, stop), shape = header[name]["data_offsets"], header[name]["shape"]
        if stop - start < _LEAST_MAPPED_BYTES:
            return np.asarray(file.get_tensor(name))
        kind = file.get_slice(name)[:1].dtype
        return np.asarray(data[end + start : end + stop]).view(kind).reshape(shape)

    return get


def is_model_file(path: Location) -> bool:
    """True even of a truncated model. The header follows its 8-byte length."""
    with path.open("rb") as file:
        return file.read(64)[8:].startswith(b'{"__metadata__":{"%s":' % _MARK.encode())
