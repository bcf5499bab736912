"""Reading the rows that are left in a damaged SQLite file."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

Row = dict[str, Any]


class Salvage:
    """One table of a damaged file. A lost page hides the rows behind it from a plain scan."""

    def __init__(self, file: sqlite3.Connection, table: str, columns: Sequence[str]) -> None:
        self.is_whole = True
        self._file = file
        self._table = table
        self._columns = columns

    def rows(self) -> Iterator[Row]:
        """Each has `rowid`, if the table has one. A row may lack columns, or come twice."""
        if not self._has_rowids():
            yield from self._without_rowids()
            return
        columns = ["rowid", *self._columns]
        select = f"SELECT {', '.join(columns)} FROM {self._table} NOT INDEXED"
        done = set()
        for values in self._scan(f"{select} ORDER BY rowid"):
            done.add(values[0])
            yield dict(zip(columns, values, strict=True))
        if self.is_whole:
            return
        indexed = self._from_indexes(done)
        backwards = self._scan(f"SELECT rowid FROM {self._table} NOT INDEXED ORDER BY rowid DESC")
        for rowid in sorted({rowid for (rowid,) in backwards}.union(indexed) - done):
            if found := list(self._scan(f"{select} WHERE rowid = ?", rowid)):
                yield dict(zip(columns, found[0], strict=True))
            elif rowid in indexed:
                yield {"rowid": rowid} | indexed[rowid]

    def _has_rowids(self) -> bool:
        try:
            self._file.execute(f"SELECT rowid FROM {self._table} LIMIT 0")
        except sqlite3.Error:
            return False
        return True

    def _without_rowids(self) -> Iterator[Row]:
        for order in ("ASC", "DESC"):
            query = f"SELECT {', '.join(self._columns)} FROM {self._table} ORDER BY 1 {order}"
            for values in self._scan(query):
                yield dict(zip(self._columns, values, strict=True))
            if self.is_whole:
                return

    def _from_indexes(self, done: set[int]) -> dict[int, Row]:
        """Indexes hold copies of columns, such as people's names, on other pages."""
        rows: dict[int, Row] = defaultdict(dict)
        query = "SELECT name FROM pragma_index_list(?) WHERE NOT partial"
        for (index,) in list(self._scan(query, self._table)):
            names = [name for (name,) in self._scan("SELECT name FROM pragma_index_info(?)", index)]
            select = f'SELECT rowid, {", ".join(names)} FROM {self._table} INDEXED BY "{index}"'
            for order in ("ASC", "DESC"):
                for rowid, *values in self._scan(f"{select} ORDER BY 2 {order}"):
                    if rowid not in done:
                        rows[rowid].update(zip(names, values, strict=True))
        return rows

    def _scan(self, query: str, *values: object) -> Iterator[tuple[Any, ...]]:
        """Up to the first error."""
        with suppress(sqlite3.Error):
            yield from self._file.execute(query, values)
            return
        self.is_whole = False
