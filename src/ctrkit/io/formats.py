"""Detecting a file's format from its content."""

import shutil
import sys
import tempfile
import weakref
from contextlib import nullcontext
from pathlib import Path

from ctrkit._runtime.locations import Location
from ctrkit.io.delta import DeltaTable
from ctrkit.io.json_lines import JsonLinesFile, is_json
from ctrkit.io.lines import Lines
from ctrkit.io.part import Expected, Part
from ctrkit.io.paths import STANDARD_INPUT, is_stream
from ctrkit.io.sparse import SparseFile, sparse_dialect
from ctrkit.io.tables import ArrowFile, ParquetFile
from ctrkit.io.text import TextFile


def open_part(path: Location, expected: Expected, encoding: str, last: Part | None = None) -> Part:
    """Open a file, table or stream. `last` is the previous part, whose dialect it may share."""
    if path.is_dir():
        return DeltaTable(path)
    if not is_stream(path):
        return _open_file(path, str(path), expected, encoding, last)
    # A stream is read twice, to infer the columns and to parse them, so it needs a copy.
    copy = tempfile.NamedTemporaryFile(prefix="ctrkit-")  # noqa: SIM115
    is_input = path == STANDARD_INPUT
    with nullcontext(sys.stdin.buffer) if is_input else path.open("rb") as stream:
        shutil.copyfileobj(stream, copy)
    copy.flush()
    name = "standard input" if is_input else str(path)
    part = _open_file(Path(copy.name), name, expected, encoding, last)
    weakref.finalize(part, copy.close)
    return part


def _open_file(
    path: Location, name: str, expected: Expected, encoding: str, last: Part | None
) -> Part:
    with path.open("rb") as file:
        start = file.read(6)
    if start.startswith(b"PAR1"):
        return ParquetFile(path, name)
    if start == b"ARROW1" or start.startswith(b"\xff\xff\xff\xff"):
        return ArrowFile(path, name, is_stream=start != b"ARROW1")
    lines = Lines(path, name, encoding)
    if is_json(lines):
        return JsonLinesFile(lines)
    if (dialect := sparse_dialect(lines, expected)) is not None:
        return SparseFile(lines, dialect)
    return TextFile(lines, expected, last if isinstance(last, TextFile) else None)
