"""Any SQLite file of ours: opening it, migrating it, and its failures in plain words."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from stou.errors import StouError


class SqliteFile:
    def __init__(self, path: Path, application_id: int, migrations: Sequence[str]) -> None:
        """Migration N takes the file from format N to N + 1."""
        self.path = path
        self._application_id, self._migrations = application_id, migrations
        self._connection: sqlite3.Connection | None = None

    def connect(self, *, writing: bool) -> None:
        """A reader gets a copy in memory, which is empty if the file does not exist."""
        try:
            with self._explained():
                self._connect(writing)
        except BaseException:
            self.close()
            raise

    def rows(self, sql: str, *values: object) -> list[Any]:
        assert self._connection is not None
        with self._explained():
            return self._connection.execute(sql, values).fetchall()

    def many(self, sql: str, rows: Iterable[tuple[object, ...]]) -> None:
        assert self._connection is not None
        with self._explained():
            self._connection.executemany(sql, rows)

    def commit(self) -> None:
        assert self._connection is not None
        with self._explained():
            self._connection.commit()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def damaged(self, reason: object) -> StouError:
        return StouError(
            f"{self.path} is damaged ({reason}). Restore it from a copy, or salvage it with the "
            "sqlite3 command's .recover; to start afresh, choose another --out."
        )

    def _connect(self, writing: bool) -> None:
        if writing:
            self._connection = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
            # A write-ahead log needs shared memory, which network file systems do not give.
            self._connection.execute("PRAGMA journal_mode = TRUNCATE")
        else:
            # A copy is one consistent moment, and never makes a running job wait for long.
            self._connection = sqlite3.connect(":memory:", check_same_thread=False)
            if self.path.exists():
                # Not `mode=ro`: after kill -9, the first reader has to roll the journal back.
                uri = f"{self.path.resolve().as_uri()}?mode=rw"
                with closing(sqlite3.connect(uri, uri=True, timeout=60)) as stored:
                    stored.backup(self._connection)
        self._migrate(self._connection)

    def _migrate(self, connection: sqlite3.Connection) -> None:
        [(application,)] = self.rows("PRAGMA application_id")
        [(found,)] = self.rows("PRAGMA user_version")
        if application != self._application_id and self.rows("SELECT 1 FROM sqlite_master"):
            raise StouError(f"{self.path} is some other program's database. Check the path.")
        if found > len(self._migrations):
            raise StouError(
                f"{self.path} has format {found}, from a newer stou; this one reads up to format "
                f"{len(self._migrations)}. Upgrade stou. The file is untouched."
            )
        if (verdict := self.rows("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise self.damaged(" ".join(verdict.split()))
        for version, script in enumerate(self._migrations[found:], found + 1):
            connection.executescript(
                f"BEGIN; {script}; PRAGMA application_id = {self._application_id};"
                f"PRAGMA user_version = {version}; COMMIT"
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise self.damaged(error) from None
            raise StouError(
                f"Cannot use {self.path} ({error}). Check that the disk has room and the folder "
                "is writable, then run the same command again; stored calls are kept."
            ) from None
