"""The result of a user's SQL query, which DuckDB runs."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from ctrkit._runtime.locations import Location, locate
from ctrkit.errors import DataError, SettingsError
from ctrkit.io.part import Part
from ctrkit.io.sql import OFFLINE
from ctrkit.io.streams import spooled, with_schema


@dataclass(frozen=True)
class Query:
    sql: str  # a query, or the path of a .sql file
    data: Any = None  # what the query knows as the table `data`

    @property
    def file(self) -> Location | None:
        return locate(self.sql) if is_query_file(self.sql) else None

    def parts(self, table: Any) -> list[Part]:
        """Run it. `table` is `data` as an Arrow stream."""
        import duckdb

        name = str(self.file or "the query")
        with tempfile.TemporaryDirectory(prefix="ctrkit-") as spill:
            config: Any = OFFLINE | {"temp_directory": spill, "lock_configuration": True}
            try:
                with duckdb.connect(config=config) as database:
                    *before, last = self._statements(database, name)
                    if table is not None:
                        database.register("data", table)
                    for statement in before:
                        database.execute(statement)
                    result = pa.RecordBatchReader.from_stream(database.sql(last))
                    return spooled(with_schema(result), name)
            except (duckdb.Error, OSError) as error:
                raise DataError(f"cannot run {name}: {error}") from None

    def _statements(self, database: Any, name: str) -> list[Any]:
        text = self.sql
        if self.file:
            try:
                with self.file.open("rb") as file:
                    text = file.read().decode("utf-8-sig")
            except UnicodeError as error:
                raise DataError(f"cannot read {name}: {error}") from None
        statements = database.extract_statements(text)
        types = [statement.type.name for statement in statements]
        # INSTALL would download an extension, and COPY would write a file.
        if types[-1:] != ["SELECT"] or not set(types) <= {"SELECT", "CREATE"}:
            raise SettingsError(f"sql: {name} must be a SELECT, after any CREATE statements")
        return list(statements)


def is_query_file(data: Any) -> bool:
    name = str(data) if isinstance(data, str | Path) else ""
    return name.lower().endswith(".sql") and (
        len(name.split()) == 1 or Path(name[-4000:]).is_file()
    )


def with_query(data: Any, sql: str | None) -> Any:
    """Return the data that a command's DATA and --sql stand for."""
    data = None if isinstance(data, list | tuple) and not data else data
    if sql is None and data is None:
        raise SettingsError("name the data, or give a query with --sql")
    return data if sql is None else Query(sql, data)
