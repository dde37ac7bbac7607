"""Asks the tables about all the logs, or about one boot."""

import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Row = dict[str, Any]

# The events of a boot: those between `since` and `until`, and all of them. Positions let DuckDB
# skip the rest of the set.
HERE = "machine = $machine and boot = $boot and position between $first and $last"
EVER = "machine = $machine and boot = $boot and position between $origin and $final"
WALL = "strftime(wall, '%Y-%m-%dT%H:%M:%S.%fZ')"
ASKED = """(select unnest(from_json($asked, '["bigint"]')))"""  # JSON binds faster than a list.
_BATCH = 256


class Source:
    """Its `values` are parameters that any statement may name."""

    def __init__(self, db: "DuckDBPyConnection", **values: Any) -> None:
        self._db = db
        self.values = values

    def having(self, **values: Any) -> "Source":
        return Source(self._db, **self.values | values)

    def run(self, sql: str, **values: Any) -> None:
        known = self.values | values
        self._db.execute(sql, {name: known[name] for name in re.findall(r"\$([a-z_]+)", sql)})

    def stream(self, sql: str, **values: Any) -> Iterator[Row]:
        """No other statement may run until the last row has been taken."""
        self.run(sql, **values)
        names = [column[0] for column in self._db.description]
        while batch := self._db.fetchmany(_BATCH):
            for row in batch:
                yield dict(zip(names, map(_finite, row), strict=True))

    def rows(self, sql: str, **values: Any) -> list[Row]:
        return list(self.stream(sql, **values))

    def row(self, sql: str, **values: Any) -> Row:
        """Empty if there is none."""
        return next(iter(self.rows(sql, **values)), {})

    def value(self, sql: str, **values: Any) -> Any:
        return next(iter(self.row(sql, **values).values()), None)

    def columns(self, sql: str, **values: Any) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        for row in self.stream(sql, **values):
            for name, value in row.items():
                columns.setdefault(name, []).append(value)
        return columns


def _finite(value: Any) -> Any:
    """JSON has no word for the others."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
