"""The files that a user's paths, globs and folders stand for."""

import glob
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ctrkit.errors import DataError
from ctrkit.io.query import Query

STANDARD_INPUT = Path("-")


def data_paths(data: Any) -> list[Path]:
    """Return the files that `data` names, or an empty list if it is a table in memory."""
    if isinstance(data, Query):
        return [*data_paths(data.data), *filter(None, [data.file])]
    if isinstance(data, str | PathLike):
        data = [data]
    if not isinstance(data, list | tuple) or all(isinstance(row, Mapping) for row in data):
        return []
    if all(hasattr(item, "columns") for item in data):  # frames
        return []
    if not all(isinstance(item, str | PathLike) for item in data):
        raise DataError("a list of data must hold only paths, only dicts or only frames")
    return [path for item in data for path in _expand(Path(item).expanduser())]


def is_stream(path: Path) -> bool:
    return path == STANDARD_INPUT or path.is_fifo()


def _expand(path: Path) -> list[Path]:
    if is_stream(path) or path.is_file():
        return [path]
    if path.exists() and not path.is_dir():
        raise DataError(f"{path} is not a file, a folder or a pipe; standard input is named -")
    if files := _files_in(path):
        return list(dict.fromkeys(files))
    raise DataError(f"there is no data at {path}")


def _files_in(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():
        entries = list(path.iterdir())
    elif path.is_symlink() or path.exists():
        raise DataError(f"cannot read {path}: it is a broken link, or no regular file")
    else:
        entries = list(set(map(Path, glob.glob(str(path), recursive=True))))
    return [file for entry in sorted(entries) if _is_data(entry) for file in _files_in(entry)]


def _is_data(entry: Path) -> bool:
    """Spark and Hadoop leave _SUCCESS, _temporary and .crc files beside the data."""
    return not entry.name.startswith(("_", ".")) or ("=" in entry.name and entry.is_dir())
