"""Any SQLite file of ours: opening it, migrating it, and its failures in plain words."""

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from stou.errors import StouError

_MISSHAPEN = re.compile("no such (table|column)|malformed JSON|unsupported file format")


class DamagedError(StouError):
    """The file holds something other than what was stored."""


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

    def each_row(self, sql: str, *values: object) -> Iterator[Any]:
        """For results that grow with the suite. Write nothing before the last is taken."""
        assert self._connection is not None
        with self._explained():
            yield from self._connection.execute(sql, values)

    def many(self, sql: str, rows: Iterable[tuple[object, ...]]) -> None:
        assert self._connection is not None
        with self._explained():
            self._connection.executemany(sql, rows)

    def commit(self) -> None:
        assert self._connection is not None
        with self._explained():
            self._connection.commit()

    def rollback(self) -> None:
        assert self._connection is not None
        with self._explained():
            self._connection.rollback()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def damaged(self, reason: object) -> DamagedError:
        return DamagedError(
            f"{self.path} is damaged ({reason}), and is left as it is. {self._remedy()}"
        )

    def _remedy(self) -> str:
        return "Restore it from a copy, or move it away to start afresh."

    def _check_contents(self, *, blank: bool) -> None:
        """A subclass's own checks, made before anything is written."""

    def _rolled_back(self, error: StouError) -> None:
        """Told when a failure has undone writes that were waiting for their commit."""

    def _connect(self, writing: bool) -> None:
        if writing:
            self._connection = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
        else:
            # A copy is a consistent snapshot, and locks a running job out only briefly.
            self._connection = sqlite3.connect(":memory:", check_same_thread=False)
            if self.path.exists():
                _read_into(self._connection, self.path)
        found = self._format()
        # A write-ahead log needs shared memory, which network file systems do not give. Keeping
        # the journal at its size spares each commit a sync of the whole file system's metadata.
        self._connection.execute("PRAGMA journal_mode = PERSIST")
        for version, script in enumerate(self._migrations[found:], found + 1):
            self._connection.executescript(
                f"BEGIN; {script}; PRAGMA application_id = {self._application_id};"
                f"PRAGMA user_version = {version}; COMMIT"
            )

    def _format(self) -> int:
        """The file's format, once it has proved to be ours, known and sound."""
        [(application,)] = self.rows("PRAGMA application_id")
        [(found,)] = self.rows("PRAGMA user_version")
        if application != self._application_id and self.rows("SELECT 1 FROM sqlite_master"):
            raise StouError(f"{self.path} is some other program's database. Check the path.")
        if found > len(self._migrations):
            raise StouError(
                f"{self.path} has format {found}, from a newer stou; this one reads up to format "
                f"{len(self._migrations)}. Upgrade stou. The file is untouched."
            )
        # Not `quick_check`, which passes an index that has lost rows.
        if (verdict := self.rows("PRAGMA integrity_check(1)")[0][0]) != "ok":
            raise self.damaged(verdict.splitlines()[-1])
        self._check_contents(blank=found <= 0)
        return int(found)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        pending = self._connection is not None and self._connection.in_transaction
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            explained = self._explain(error)
            if pending and self._connection is not None and not self._connection.in_transaction:
                self._rolled_back(explained)
            raise explained from None

    def _explain(self, error: Exception) -> StouError:
        name = getattr(error, "sqlite_errorname", "")
        # Python's message quotes the text, which may be a whole reply.
        if isinstance(error, UnicodeDecodeError) or str(error).startswith("Could not decode"):
            return self.damaged("some of its text is garbled")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or _MISSHAPEN.match(str(error)):
            return self.damaged(error)
        if name.startswith("SQLITE_BUSY"):
            advice = "Close the program that holds it open"
        elif name.startswith(("SQLITE_READONLY", "SQLITE_PERM")):
            advice = "Make it and its folder writable"
        else:
            advice = "Check that the disk has room and the folder is writable"
        return StouError(
            f"Cannot use {self.path} ({error}). {advice}, then run the same command again; stored "
            "calls are kept."
        )


def journal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


def copy_with_journal(path: Path, folder: Path) -> Path:
    """Copies the journal too, so that opening the copy rolls back a write that a kill cut short."""
    copy = folder / path.name
    while True:
        before = path.stat().st_mtime_ns
        journal_of(copy).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(journal_of(path), journal_of(copy))
        shutil.copyfile(path, copy)
        if path.stat().st_mtime_ns == before:  # or its owner has resumed the run meanwhile
            return copy


def _read_into(memory: sqlite3.Connection, path: Path) -> None:
    def back_up(source: Path) -> None:
        # Not `mode=ro`: after kill -9, the first reader has to roll the journal back.
        uri = f"{source.resolve().as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, uri=True, timeout=60)) as stored:
            stored.backup(memory)

    try:
        back_up(path)
    except sqlite3.OperationalError:
        # Rolling back is a write, which a read-only folder or a full disk does not allow.
        if not journal_of(path).exists() or not journal_of(path).stat().st_size:
            raise
        with tempfile.TemporaryDirectory() as scratch:
            back_up(copy_with_journal(path, Path(scratch)))
