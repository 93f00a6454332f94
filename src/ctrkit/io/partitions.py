"""The columns that folders named `key=value` add to the files below them, as in Hive."""

from collections.abc import Iterable
from urllib.parse import unquote

import pyarrow as pa

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_values(folders: Iterable[str]) -> dict[str, pa.Scalar]:
    return {
        unquote(key): pa.scalar(None if value == _NULL else unquote(value), pa.string())
        for key, equals, value in (folder.partition("=") for folder in folders)
        if key and equals
    }
