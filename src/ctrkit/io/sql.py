"""DuckDB, which detects the dialect of delimited text and parses JSON."""

import threading
from functools import cache
from typing import Any

import pyarrow as pa

_STARTING = threading.Lock()


def connect() -> Any:
    """A connection for one thread."""
    with _STARTING:
        return _database().cursor()


def select(expression: str, cells: pa.Array, *parameters: Any) -> pa.Array:
    """The expression's value for each `cell`."""
    with connect() as database:
        database.register("cells", pa.table({"cell": cells}))
        result = database.sql(f"SELECT {expression} FROM cells", params=parameters or None)
        return pa.table(result)[0].combine_chunks()


@cache
def _database() -> Any:
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config=dict(offline))
