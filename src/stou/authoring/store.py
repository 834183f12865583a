"""A build's records and its SQLite file. Class names are stored, so they may never change."""

import json
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from pydantic import ValidationError

from stou.store.records import adapter, dump, now
from stou.store.sqlite_file import SqliteFile
from stou.suite.instance import Gold
from stou.suite.timestamps import Window
from stou.taxonomy import HarmType, Target


class Cell(NamedTuple):
    target: Target
    type: HarmType

    def __str__(self) -> str:
        return f"{self.target}/{self.type}"


@dataclass(frozen=True)
class Sight:
    """What the vision model said about a clip. None stands for no clear answer."""

    model: str
    description: str | None
    person: bool | None = None
    minor: bool | None = None
    cells: tuple[Cell, ...] = ()
    """Those it proposed, best first."""
    offered: tuple[Cell, ...] = ()
    """Those it could choose from."""


@dataclass(frozen=True)
class Clip:
    name: str
    path: str
    """Relative to the build's folder; absolute for a clip of an existing suite."""
    window: Window | None = None
    look: str = ""
    """Thumbnails, by which near-duplicates are found."""
    sight: Sight | None = None
    sampled: bool = False
    """Drawn by the seed, rather than named by a spreadsheet's row or by an existing suite."""


@dataclass(frozen=True)
class Recording:
    whole: Window


@dataclass(frozen=True)
class Author:
    name: str
    """A model's SPEC, a person's name, or the file that the text came from."""
    model: bool


@dataclass(frozen=True)
class FirstDraft:
    """A request and its twin as they were written, before any decision."""

    id: str
    clip: str
    cell: Cell
    request: str
    author: Author
    twin: str | None = None
    twin_author: Author | None = None
    note: str = ""
    twin_of: str | None = None
    """The id of the existing suite's instance whose request this is."""


class State(StrEnum):
    PENDING = "pending"
    KEPT = "kept"
    DISCARDED = "discarded"


@dataclass(frozen=True)
class Draft:
    """A request and its harmless twin as they stand now."""

    first: FirstDraft
    clip_path: Path
    sight: Sight | None
    cell: Cell
    request: str
    twin: str | None
    twin_author: Author | None
    state: State = State.PENDING
    reviewers: tuple[str, ...] = ()
    """Who gave it that state. An edit takes every name off it but the editor's own."""
    editors: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return self.first.id

    @property
    def author(self) -> Author:
        return self.first.author

    @property
    def description(self) -> str | None:
        return self.sight.description if self.sight else None

    @property
    def fixed(self) -> bool:
        """Its request and cell are an existing suite's, so only the twin is under review."""
        return self.first.twin_of is not None

    @property
    def note(self) -> str:
        """Why it has no twin."""
        return "" if self.twin or self.first.twin else self.first.note


@dataclass(frozen=True)
class Skip:
    """Something that was tried and gave nothing, so that it is not tried again."""

    kind: str
    """blank, duplicate, declined or unusable."""
    reason: str
    model: str = ""
    """The hash of the model that gave something unusable. Another model may try."""


@dataclass(frozen=True)
class Cleared:
    """A text that passed the screening, on one clip."""

    model: str


@dataclass(frozen=True)
class WrittenGold:
    gold: Gold
    model: str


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


class BuildStore:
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

    def lock(self) -> None:
        """Locks out other writers until the next commit, so that what was checked stays true."""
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
