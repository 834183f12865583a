"""A build's SQLite file. The job and any number of reviewers write it, each briefly."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from stou.store.sqlite_file import SqliteFile
from stou.store.tables import adapter, dump, now

FILE = "build.sqlite"

_Record = TypeVar("_Record")
_APPLICATION_ID = 0x53544F42  # "STOB"

# A released entry is never edited. Rows of `decisions` are only ever added: an undo is a row too.
_MIGRATIONS = [
    """
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE records (
        number INTEGER PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, record TEXT NOT NULL,
        UNIQUE (kind, name));
    CREATE TABLE decisions (
        number INTEGER PRIMARY KEY, draft TEXT NOT NULL, reviewer TEXT NOT NULL,
        action TEXT NOT NULL, value TEXT NOT NULL, created TEXT NOT NULL);
    CREATE TABLE exported (path TEXT, sha256 TEXT, PRIMARY KEY (path, sha256));
    """,
]
FORMAT = len(_MIGRATIONS)


@dataclass(frozen=True)
class Decision:
    number: int
    draft: str
    reviewer: str
    action: str
    value: Any


class Ledger:
    def __init__(self, folder: Path, *, writing: bool = False) -> None:
        """Without `writing` it is a copy in memory, whose changes leave no trace."""
        self.folder = folder
        self._db = SqliteFile(folder / FILE, _APPLICATION_ID, _MIGRATIONS)
        self._db.connect(writing=writing)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def settings(self) -> dict[str, Any]:
        return {name: self._json(text) for name, text in self._db.rows("SELECT * FROM settings")}

    def put_settings(self, settings: dict[str, Any]) -> None:
        rows = [(name, json.dumps(value)) for name, value in settings.items()]
        self._db.many("REPLACE INTO settings VALUES (?, ?)", rows)
        self._db.commit()

    def all(self, kind: type[_Record]) -> dict[str, _Record]:
        """By name, oldest first. The class's name is stored, so it may never change."""
        sql = "SELECT name, record FROM records WHERE kind = ? ORDER BY number"
        rows = self._db.rows(sql, kind.__name__)
        shape: type = kind
        try:
            return {name: adapter(shape).validate_json(text) for name, text in rows}
        except ValidationError:
            raise self._db.damaged(f"a stored {kind.__name__} cannot be read") from None

    def put(self, name: str, record: object) -> None:
        self._db.rows(
            "INSERT INTO records VALUES (NULL, ?, ?, ?) "
            "ON CONFLICT (kind, name) DO UPDATE SET record = excluded.record",
            *(type(record).__name__, name, dump(record)),
        )
        self._db.commit()

    def hold(self) -> None:
        """Keeps other writers out until the next write or the end, so that a check stays true."""
        self._db.rows("BEGIN IMMEDIATE")

    def decisions(self) -> list[Decision]:
        """Those that have not been undone, oldest first."""
        sql = "SELECT number, draft, reviewer, action, value FROM decisions ORDER BY number"
        rows = [Decision(n, d, r, a, self._json(v)) for n, d, r, a, v in self._db.rows(sql)]
        undone = {row.value for row in rows if row.action == "undo"}
        return [row for row in rows if row.action != "undo" and row.number not in undone]

    def put_decisions(self, draft: str, *made: tuple[str, str, object]) -> None:
        """Each is a reviewer, an action and its value. All are stored, or none."""
        sql = "INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?, ?)"
        for reviewer, action, value in made:
            self._db.rows(sql, draft, reviewer, action, json.dumps(value), now())
        self._db.commit()

    def exported(self) -> set[tuple[str, str]]:
        """Each path in the suite with each hash that an export has ever given it."""
        return set(self._db.rows("SELECT path, sha256 FROM exported"))

    def put_exported(self, files: set[tuple[str, str]]) -> None:
        self._db.many("INSERT OR IGNORE INTO exported VALUES (?, ?)", sorted(files))
        self._db.commit()

    def _json(self, text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            raise self._db.damaged("a stored value cannot be read") from None
