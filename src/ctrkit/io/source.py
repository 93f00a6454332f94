"""Whatever the user passed as data, as one stream of blocks."""

import glob
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit.errors import DataError, listing
from ctrkit.io.part import MAX_COLUMNS, Expected, Part
from ctrkit.io.tables import Frame, ParquetFile
from ctrkit.io.text import TextFile
from ctrkit.threads import read_ahead


@dataclass(frozen=True)
class Block:
    """Rows of one part, under the names that the caller asked for."""

    batch: pa.RecordBatch
    part: Part
    positions: np.ndarray  # of the rows in their part

    def place(self, row: int) -> str:
        return self.part.place(int(self.positions[row]))

    def filter(self, kept: np.ndarray) -> "Block":
        if kept.all():
            return self
        return Block(self.batch.filter(kept), self.part, self.positions[kept])


class Source:
    def __init__(self, data: Any, expected: Expected, encoding: str = "utf-8") -> None:
        paths = data_paths(data)
        self.parts = [_open(path, expected, encoding) for path in paths] or [Frame(data)]
        self.name = self.parts[0].name
        self.columns = self.parts[0].columns
        for part in self.parts:
            _check_names(part)

    def blocks(self, columns: Sequence[str]) -> Iterator[Block]:
        spellings = [spelled(columns, part) for part in self.parts]

        def read() -> Iterator[Block]:
            for part, names in zip(self.parts, spellings, strict=True):
                row = 0
                for batch in part.batches(names):
                    if len(batch):
                        positions = np.arange(row, row + len(batch))
                        yield Block(batch.rename_columns(list(columns)), part, positions)
                    row += len(batch)

        return read_ahead(read())


def data_paths(data: Any) -> list[Path]:
    """The files that `data` names through paths, globs and folders; none if it is a table."""
    if isinstance(data, str | PathLike):
        data = [data]
    if not isinstance(data, list | tuple) or all(isinstance(row, Mapping) for row in data):
        return []
    if not all(isinstance(item, str | PathLike) for item in data):
        raise DataError("a list of data must hold only paths or only dicts")
    return [path for item in data for path in _expand(Path(item).expanduser())]


def spelled(names: Sequence[str], part: Part) -> list[str]:
    """`names` as the part spells them: exactly, or else in another letter case."""
    spelling = {column.casefold(): column for column in part.columns}
    spelling |= {column: column for column in part.columns}
    found = {name: spelling.get(name) or spelling.get(name.casefold()) for name in names}
    if missing := [name for name, column in found.items() if column is None]:
        raise DataError(
            f"{part.name} has no column {listing(missing)}; it has {listing(part.columns)}"
        )
    return [found[name] or name for name in names]


def _expand(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():
        # Spark and Hadoop leave _SUCCESS and .crc files beside the data.
        matches = [entry for entry in path.iterdir() if not entry.name.startswith(("_", "."))]
    elif path.exists():
        raise DataError(f"{path} is a pipe or a device; save the data to a file first")
    else:
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]
    if not matches:
        raise DataError(f"there is no data at {path}")
    return list(dict.fromkeys(file for match in sorted(matches) for file in _expand(match)))


def _open(path: Path, expected: Expected, encoding: str) -> Part:
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    return ParquetFile(path) if is_parquet else TextFile(path, expected, encoding)


def _check_names(part: Part) -> None:
    if len(part.columns) > MAX_COLUMNS:
        raise DataError(f"{part.name} has {len(part.columns)} columns; the limit is {MAX_COLUMNS}")
    if repeated := [name for name, count in Counter(part.columns).items() if count > 1]:
        raise DataError(
            f"{part.name} has more than one column named {listing(repeated)}; "
            "if it has no header, name columns by their position, from 0"
        )
