"""The files and tables that a user's paths, globs and folders stand for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch, fnmatchcase
from os import PathLike
from pathlib import Path
from typing import Any

from ctrkit._runtime.locations import Location, Remote, locate
from ctrkit.errors import DataError, StorageError
from ctrkit.io.query import Query

STANDARD_INPUT = Path("-")
_WILDCARD = re.compile(r"[*?[]")
_MARKS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}
_ICEBERG_METADATA = re.compile(r"(v\d+|\d+-[\w-]+)(\.gz)?\.metadata\.json")
_INSTEAD = {
    "Delta": "name the table's folder itself",
    "Iceberg": "export it to Parquet, or in Python pass PyIceberg's "
    "table.scan().to_arrow_batch_reader()",
    "Hudi": "export a snapshot to Parquet, or in Python pass it as an Arrow table",
}


def data_paths(data: Any) -> list[Location]:
    """Return the files and Delta folders that `data` names; none if it is a table in memory."""
    if isinstance(data, Query):
        return [*data_paths(data.data), *filter(None, [data.file])]
    if isinstance(data, str | PathLike | Remote):
        data = [data]
    if not isinstance(data, list | tuple) or all(isinstance(row, Mapping) for row in data):
        return []
    if all(hasattr(item, "columns") for item in data):  # frames
        return []
    if not all(isinstance(item, str | PathLike | Remote) for item in data):
        raise DataError("a list of data must hold only paths, only dicts or only frames")
    search = _Search()
    # One file of a table may be meant. Several are a glob that the shell has expanded.
    return [path for item in data for path in search.expand(locate(item), len(data) == 1)]


def is_stream(path: Location) -> bool:
    return isinstance(path, Path) and (path == STANDARD_INPUT or path.is_fifo())


class _Search:
    """Lists each folder once, since in an object store that takes a request."""

    def __init__(self) -> None:
        self._listings: dict[Location, list[Location]] = {}
        self._outside_tables: set[Location] = set()

    def expand(self, path: Location, is_alone: bool) -> list[Location]:
        path = path.expanduser() if isinstance(path, Path) else path.as_listed()
        if is_stream(path) or (is_alone and path.is_file()):
            return [path]
        if path.is_file() or path.is_dir():
            matches = [path]
        elif path.exists():
            raise DataError(f"{path} is not a file, a folder or a pipe; standard input is named -")
        else:
            _check_regular(path)
            matches = sorted(set(self._glob(path)), key=lambda match: match.parts)
        above = (match.parent if match.is_file() else match.resolve().parent for match in matches)
        for folder in dict.fromkeys(above):
            if folder not in self._outside_tables:
                self._refuse_within_table(folder.resolve(), path)
                self._outside_tables.add(folder)
        if files := [file for match in matches for file in self._files_in(match)]:
            return list(dict.fromkeys(files))
        raise DataError(f"there is no data at {path}")

    def _files_in(self, path: Location) -> Iterator[Location]:
        if path.is_file():
            yield path
        elif not path.is_dir():
            _check_regular(path)
        elif (kind := self._table_kind(path)) == "Delta":
            yield path
        elif kind:
            raise DataError(
                f"{path} is an Apache {kind} table, which ctrkit cannot read, and its files may "
                f"hold deleted or repeated rows; {_INSTEAD[kind]}"
            )
        else:
            for entry in filter(_is_data, self._entries(path, deep=True)):
                yield from self._files_in(entry)

    def _glob(self, pattern: Location) -> Iterator[Location]:
        base, names = pattern, list[str]()
        while any(map(_WILDCARD.search, base.parts)):
            base, names = base.parent, [base.name, *names]
        return self._matches(base, names) if names else iter(())

    def _matches(self, path: Location, names: Sequence[str]) -> Iterator[Location]:
        if not names:
            yield path
            return
        name, *rest = names
        if not _WILDCARD.search(name):  # a name that is spelled out is meant, even if hidden
            if (entry := self._entry(path, name)).exists():
                yield from self._matches(entry, rest)
        elif path.is_dir():
            entries = list(filter(_is_data, self._entries(path, deep=name == "**")))
            fits = fnmatch if isinstance(path, Path) else fnmatchcase
            if name == "**":
                yield from self._matches(path, rest)
            for entry in entries:
                if fits(entry.name, name):
                    with suppress(PermissionError):  # as a shell does, for lost+found
                        yield from self._matches(entry, names if name == "**" else rest)

    def _entries(self, folder: Location, deep: bool = False) -> list[Location]:
        """`deep` says that all below will be wanted, which a store can list in one go."""
        if isinstance(folder, Path):
            return sorted(folder.iterdir())
        if folder not in self._listings:
            found: dict[Location, list[Location]] = {folder: []}
            for entry in sorted(folder.listing(deep)):
                found.setdefault(entry.parent, []).append(entry)
            self._listings |= found
        return self._listings[folder]

    def _entry(self, folder: Location, name: str) -> Location:
        entry = folder / name
        return entry.as_listed() if isinstance(entry, Remote) else entry

    def _table_kind(self, folder: Location, *tolerated: type[Exception]) -> str | None:
        names = {entry.name for entry in self._listings.get(folder, ())} or _MARKS
        for mark in filter(names.__contains__, _MARKS):
            with suppress(*tolerated):
                if (folder / mark).is_dir() and (
                    mark != "metadata"
                    or any(_ICEBERG_METADATA.match(e.name) for e in self._entries(folder / mark))
                ):
                    return _MARKS[mark]
        return None

    def _refuse_within_table(self, folder: Location, asked: Location) -> None:
        while folder not in self._outside_tables:
            # The user may have no right to look above the data.
            if kind := self._table_kind(folder, OSError, StorageError):
                raise DataError(
                    f"{asked} reaches into the {kind} table {folder}, whose files may hold "
                    f"deleted or repeated rows; {_INSTEAD[kind]}"
                )
            self._outside_tables.add(folder)
            folder = folder.parent


def _check_regular(path: Location) -> None:
    """For a path that is neither a file nor a folder."""
    if isinstance(path, Path) and (path.is_symlink() or path.exists()):
        raise DataError(f"cannot read {path}: it is a broken link, or no regular file")


def _is_data(entry: Location) -> bool:
    """Spark and Hadoop leave _SUCCESS, _temporary, .crc and _$folder$ files beside the data."""
    name = entry.name
    if name.startswith("_") and "=" in name:  # a partition, such as _day=3
        return entry.is_dir()
    return not (name.startswith(("_", ".")) or name.endswith("_$folder$"))
