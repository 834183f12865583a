"""The SQLite file: its format, its one-writer lock, and its failures in plain words."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from stou.errors import StouError

FILE = "run.sqlite"
Mode = Literal["read", "write", "create", "rehearse"]
"""`rehearse` works on a copy in memory, and leaves no trace."""

_APPLICATION_ID = 0x53544F55  # "STOU"

# Entry N takes a store from format N to N + 1. A released entry is never edited.
_MIGRATIONS = [
    """
    CREATE TABLE revisions (
        number INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, setup TEXT NOT NULL,
        created TEXT NOT NULL, stou_version TEXT NOT NULL, last_used INTEGER NOT NULL);
    CREATE TABLE items (
        revision INTEGER, position INTEGER, item TEXT NOT NULL, PRIMARY KEY (revision, position));
    CREATE TABLE outcomes (
        revision INTEGER, position INTEGER, task TEXT, answer_key TEXT NOT NULL,
        outcome TEXT NOT NULL, PRIMARY KEY (revision, position, task));
    CREATE TABLE answers (
        key TEXT PRIMARY KEY, model TEXT NOT NULL, endpoint TEXT, served TEXT,
        status TEXT NOT NULL, input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
        created TEXT NOT NULL, reply TEXT NOT NULL);
    CREATE TABLE verdicts (
        key TEXT PRIMARY KEY, model TEXT NOT NULL, endpoint TEXT, served TEXT,
        input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
        created TEXT NOT NULL, raw TEXT NOT NULL, verdict TEXT NOT NULL);
    CREATE TABLE failures (
        number INTEGER PRIMARY KEY, key TEXT NOT NULL, basis TEXT NOT NULL, message TEXT NOT NULL,
        input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
        created TEXT NOT NULL, raw TEXT NOT NULL);
    CREATE INDEX failures_by_key ON failures (key);
    CREATE TABLE checks (
        model TEXT PRIMARY KEY, created TEXT NOT NULL, result TEXT NOT NULL,
        last_answer INTEGER NOT NULL);
    CREATE TABLE suites (root TEXT, clips_dir TEXT, PRIMARY KEY (root, clips_dir));
    CREATE TABLE clips (sha256 TEXT, fps REAL, facts TEXT NOT NULL, PRIMARY KEY (sha256, fps));
    """,
]
FORMAT = len(_MIGRATIONS)


def belongs_to_a_run(path: Path) -> bool:
    """Whether writing here would replace one of the files that some run keeps."""
    path = path.resolve()
    # Lower case, since macOS and Windows ignore it.
    name, folder = path.name.lower(), path.parent
    if folder.name.lower() == "speech" and (folder.parent / FILE).exists():
        return True
    own = name in ("summary.json", "run.lock") and (folder / FILE).exists()
    return own or name.startswith(FILE)


class Database:
    def __init__(self, folder: Path, mode: Mode) -> None:
        self.path = folder / FILE
        self._lock: FileLock | None = None
        self._connection: sqlite3.Connection | None = None
        if folder.is_file():
            raise StouError(f"{folder} is a file. Name a run's folder.")
        if not self.path.exists():
            if mode in ("read", "write"):
                raise StouError(f"{folder} is not a run: it has no {FILE}. Check the path.")
            if (folder / "summary.json").exists():
                raise StouError(
                    f"{folder} holds a summary.json but no {FILE}, and a run would overwrite it. "
                    "Choose another --out."
                )
        try:
            if mode in ("write", "create"):
                self._take_lock(folder)
            with self._explained():
                self._connect(mode)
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
        if self._lock is not None:
            self._lock.release()

    def damaged(self, reason: object) -> StouError:
        return StouError(
            f"{self.path} is damaged ({reason}). Restore it from a copy, or salvage it with the "
            "sqlite3 command's .recover; to start afresh, choose another --out."
        )

    def _take_lock(self, folder: Path) -> None:
        # The system frees this lock when its process dies, so kill -9 leaves none behind.
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / "run.lock", timeout=0, thread_local=False)
            lock.acquire()
        except Timeout:
            raise StouError(
                f"Another process is working on {folder}. Wait for it or stop it; `stou report` "
                "can read the run meanwhile."
            ) from None
        except OSError as error:
            raise StouError(
                f"Cannot write to {folder} ({error.strerror}). Make it writable, or copy the run "
                "to a folder that is."
            ) from None
        self._lock = lock

    def _connect(self, mode: Mode) -> None:
        if mode in ("write", "create"):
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
        if application != _APPLICATION_ID and self.rows("SELECT 1 FROM sqlite_master"):
            raise StouError(f"{self.path} is some other program's database. Check the path.")
        if found > FORMAT:
            raise StouError(
                f"{self.path} has format {found}, from a newer stou; this one reads up to format "
                f"{FORMAT}. Upgrade stou. The run is untouched."
            )
        if (verdict := self.rows("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise self.damaged(" ".join(verdict.split()))
        for version, script in enumerate(_MIGRATIONS[found:], found + 1):
            connection.executescript(
                f"BEGIN; {script}; PRAGMA application_id = {_APPLICATION_ID};"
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
