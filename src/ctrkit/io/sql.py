"""DuckDB, which detects the dialect of delimited text and parses JSON."""

import os
import threading
from functools import cache
from typing import Any

import pyarrow as pa

from ctrkit._runtime.forking import fork_safe, never_freed_in_children

OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_STARTING = fork_safe(threading.Lock())


def connect() -> Any:
    """Return a connection, which only one thread may use."""
    with _STARTING:
        return _database(os.getpid()).cursor()


def select(expression: str, cells: pa.Array, *parameters: Any) -> pa.Array:
    """Return the value of an SQL expression for each `cell`."""
    with connect() as database:
        database.register("cells", pa.table({"cell": cells}))
        result = database.sql(f"SELECT {expression} FROM cells", params=parameters or None)
        return pa.table(result)[0].combine_chunks()


@cache
def _database(process: int) -> Any:
    """Open one database for each process: a forked child has none of its parent's threads."""
    import duckdb

    database = duckdb.connect(config=OFFLINE)
    never_freed_in_children(database)
    return database
