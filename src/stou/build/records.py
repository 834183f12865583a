"""What a build keeps. These are stored as JSON: a new field needs a default, and none may go."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from stou.release.instance import Gold
from stou.release.timestamps import Window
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

    id: str
    clip_path: Path
    description: str | None
    cell: Cell
    request: str
    twin: str | None
    author: Author
    twin_author: Author | None
    first: FirstDraft
    sight: Sight | None
    state: State = State.PENDING
    reviewers: tuple[str, ...] = ()
    """Who gave it that state. A later edit by someone else takes their names off it."""
    editors: tuple[str, ...] = ()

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
