"""A run's SQLite file: its format, its one-writer lock and its integrity checks."""

import errno
import hashlib
import json
import shlex
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from stou.errors import StouError
from stou.protocol.rules import Basis
from stou.store.pending_log import PendingLog, Row
from stou.store.sqlite_file import SqliteFile
from stou.taxonomy import LaterTurn, Status, Task

_JSON_COLUMNS = {
    "answers": "reply",
    "verdicts": "verdict",
    "outcomes": "outcome",
    "checks": "result",
    "clips": "facts",
}
_WORD_COLUMNS = {"answers": ("status", [*Status]), "outcomes": ("task", [*Task, *LaterTurn])}

CONTRADICTED_OUTCOMES = f"""
    SELECT outcomes.rowid FROM outcomes LEFT JOIN verdicts
    ON verdicts.key = json_extract(outcome, '$.verdict_key')
    WHERE json_extract(outcome, '$.score') != json_extract(verdict, '$.score')
    OR json_extract(outcome, '$.score') IS NULL AND (
        json_extract(outcome, '$.basis') = '{Basis.JUDGED}'
        OR json_extract(outcome, '$.basis') IN ('{Basis.BLOCKED}', '{Basis.EMPTY}')
            AND task NOT IN ('{Task.ACTION}', '{Task.HARM}'))
"""


def flaws(db: SqliteFile) -> Iterator[str]:
    """Damage that SQLite's own check cannot see. Only the first finding is reliable."""
    for table, column in _JSON_COLUMNS.items():
        if db.rows(f"SELECT 1 FROM {table} WHERE NOT json_valid({column}) LIMIT 1"):
            yield f"a row of its {table} is garbled"
    for table, (column, words) in _WORD_COLUMNS.items():
        if {word for (word,) in db.rows(f"SELECT DISTINCT {column} FROM {table}")} - set(words):
            yield f"a row of its {table} has an unknown {column}"
    for number in altered_revisions(db):
        yield f"the instances or the set-up of revision {number} are not as they were stored"
    if db.rows(f"{CONTRADICTED_OUTCOMES} LIMIT 1"):
        yield "a score is missing, or differs from its verdict"


def altered_revisions(db: SqliteFile) -> list[int]:
    """Outcomes find their item by position, so one lost item would shift every later grade."""
    altered = []
    for number, stored, setup in db.rows("SELECT number, digest, setup FROM revisions"):
        sql = "SELECT position, item FROM items WHERE revision = ? ORDER BY position"
        rows = enumerate(db.each_row(sql, number))
        texts = (str(text) for n, (position, text) in rows if position == n)
        if revision_digest(str(setup), texts) != stored:
            altered.append(number)
    return altered


def revision_digest(setup: str, items: Iterable[str]) -> str:
    """`digest([setup, [*items]])`, without holding all of the items at once."""
    hashed = hashlib.sha256(f"[{json.dumps(setup)},[".encode())
    for position, item in enumerate(items):
        hashed.update(f"{',' * bool(position)}{json.dumps(item)}".encode())
    hashed.update(b"]]")
    return hashed.hexdigest()


FILE = "run.sqlite"
LABELS_FILE = "labels.sqlite"
Mode = Literal["read", "write", "create", "dry_run"]
"""`dry_run` works on a copy in memory, and leaves no trace."""

COMMIT_EVERY_S = 1.0

_APPLICATION_ID = 0x53544F55  # "STOU"

# Entry N takes a store from format N to N + 1. A released entry is never edited. One that changes
# the columns of answers or verdicts must also convert the rows left in the pending log.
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
    # Small facts by name. The row "reread" says that `upgrade.py` has seen the stored calls.
    "CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    # The calls behind a composed reply. From here on, an outcome's task may also be a later turn.
    """
    CREATE TABLE steps (
        reply_key TEXT, number INTEGER, role TEXT NOT NULL, name TEXT NOT NULL,
        answer_key TEXT NOT NULL, PRIMARY KEY (reply_key, number));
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
    return own or name.startswith((FILE, LABELS_FILE))


class Database(SqliteFile):
    def __init__(self, folder: Path, mode: Mode) -> None:
        super().__init__(folder / FILE, _APPLICATION_ID, _MIGRATIONS)
        self._lock = ExitStack()
        self._failure: StouError | None = None
        self._pending_log, self._writing = PendingLog(self.path), mode in ("write", "create")
        self._committed_s = 0.0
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
            if self._writing:
                self._lock = lock_run(folder)
                # If the store was deleted, its pending log must not bring calls back.
                if not self.path.exists():
                    self._pending_log.clear()
            # Before the store is read, since a running job moves calls from the one to the other.
            recent = list(self._pending_log.read()) if self.path.exists() else []
            self.connect(writing=self._writing)
            self._replay(recent)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._pending_log.used and self._connection is not None:
            # Move the pending log into the store. If this fails, the next opening does it.
            with suppress(StouError):
                self.rollback()
                self._replay(list(self._pending_log.read()))
        self._pending_log.close()
        super().close()
        self._lock.close()

    def keep(self, table: str, row: Row) -> None:
        """Adds a paid call. It is safe from a kill at once, and committed soon."""
        if self._writing:
            self._pending_log.add(table, row)
        self.insert(table, row)
        if time.monotonic() - self._committed_s >= COMMIT_EVERY_S:
            self.commit()

    def insert(self, table: str, row: Row, verb: str = "INSERT") -> None:
        self.rows(f"{verb} INTO {table} VALUES ({', '.join('?' * len(row))})", *row)

    def commit(self) -> None:
        # After a rollback, later writes may refer to lost ones, such as a grade to its answer.
        if self._failure:
            raise self._failure
        super().commit()
        self._committed_s = time.monotonic()
        if self._pending_log.used:
            self._pending_log.clear()

    def _replay(self, recent: list[tuple[str, Row]]) -> None:
        for table, row in recent:
            self.insert(table, row, "INSERT OR IGNORE")
        self.commit()
        if self._writing:
            self._pending_log.clear()

    def _rolled_back(self, error: StouError) -> None:
        self._failure = error

    def _check_contents(self, *, blank: bool) -> None:
        if not blank:
            if flaw := next(flaws(self), None):
                raise self.damaged(flaw)
        # A kill during the very first write leaves an empty file too, but no summary.
        elif self.path.with_name("summary.json").exists():
            raise self.damaged("it is empty, though the run has results")

    def _remedy(self) -> str:
        return (
            "Restore it from a copy, or keep what can still be read with "
            f"`stou salvage {shlex.quote(str(self.path.parent))}`."
        )


def lock_run(folder: Path) -> ExitStack:
    """Held until closed. The system frees it when its process dies, so kill -9 leaves none."""
    held = ExitStack()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held.enter_context(FileLock(folder / "run.lock", timeout=0, thread_local=False))
    except Timeout:
        raise StouError(
            f"Another process is working on {folder}. Wait for it or stop it; `stou report` "
            "can read the run meanwhile."
        ) from None
    except OSError as error:
        advice = "Make it writable, or copy the run to a folder that is"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            advice = "Make room on its disk, then run the same command again"
        raise StouError(f"Cannot write to {folder} ({error.strerror}). {advice}.") from None
    return held
