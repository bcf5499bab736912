"""What rescuing, backing up and restoring share: a new gallery file that is being filled."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedprompt.core.files import writing
from fedprompt.identity.connection import AMONG, Connection, listed
from fedprompt.identity.database import Database


@contextmanager
def scratch_beside(path: Path, purpose: str) -> Iterator[Path]:
    """A free name in the same folder. Whatever has it after the block is deleted."""
    scratch = path.with_name(f".{path.name}.{purpose}")
    with writing(path):
        scratch.unlink(missing_ok=True)
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


def opened_copy(path: Path, version: int | None = None) -> closing[Database]:
    """It is made if need be. It checks no references, so finish with `drop_orphans`."""
    return closing(Database(path, is_scratch=True, version=version))


def tables_of(file: Connection) -> dict[str, list[str]]:
    """With their columns."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    return {
        table: file.column("SELECT name FROM pragma_table_info(?, 'main')", table)
        for table in file.column(query)
    }


def count_on_from(file: Connection, counters: list[tuple[str, int]]) -> None:
    """From rows of another file's `sqlite_sequence`, so that no number is given out twice."""
    for name, last in counters:
        ours = file.one("SELECT seq FROM main.sqlite_sequence WHERE name = ?", name) or 0
        file.run("DELETE FROM main.sqlite_sequence WHERE name = ?", name)
        file.run("INSERT INTO main.sqlite_sequence VALUES (?, ?)", name, max(last, ours))


def drop_orphans(file: Connection) -> None:
    """Rows whose sighting or person is not there."""
    while orphans := file.run("PRAGMA main.foreign_key_check"):
        for table in {table for table, *_ in orphans}:
            rows = listed(rowid for own, rowid, *_ in orphans if own == table)
            file.run(f"DELETE FROM main.{table} WHERE rowid {AMONG}", rows)
