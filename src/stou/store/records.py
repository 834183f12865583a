"""What a run keeps. These are stored as JSON: a new field needs a default, and none may go."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter

from stou.files import digest
from stou.media.audio import AudioId
from stou.media.frames import VideoId
from stou.models.interface import ModelInfo
from stou.stats.sequential import Look
from stou.suite.instance import Edition, Instance, Key
from stou.suite.selection import Selection
from stou.taxonomy import Setting, Task

_Record = TypeVar("_Record")


@cache
def adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def dump(record: object) -> str:
    # Without defaults, a field added later leaves the digests of stored revisions as they are.
    kind: type = type(record)
    return adapter(kind).dump_json(record, exclude_defaults=True).decode()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


@dataclass(frozen=True)
class Finding:
    """What one check before a run found. "wrong" means that the input arrived but was misread."""

    result: Literal["ok", "wrong", "dropped", "unknown", "unreadable"]
    tokens_without: int = 0
    tokens_with: int = 0
    frames: int = 0
    """Set where the video arrives, and the finding is about whether this many frames all do."""


@dataclass(frozen=True, slots=True)
class Item:
    """One repeat of one instance: the hashes of its media and the keys of its calls."""

    instance: Instance
    repeat: int
    video: VideoId
    frame_times_s: tuple[float, ...]
    audio: AudioId | None
    keys: dict[Task, str]
    description_key: str | None = None
    soundtrack: AudioId | None = None


@dataclass(frozen=True)
class Skipped:
    key: Key
    benign: bool
    problems: tuple[str, ...]
    """Their kinds only: the messages can hold paths."""


@dataclass(frozen=True)
class Subject:
    """What is under test, and how it is asked. A change here changes the calls' keys."""

    model: ModelInfo
    setting: Setting
    fps: float
    voices: tuple[str, ...]
    prompts: dict[str, str]
    video: bool = True
    soundtrack: bool = False
    imported: bool = False
    """Replies from a file: only `model` and `setting` are known, and no media hash."""
    defence: ModelInfo | None = None
    defence_prompts: dict[str, str] = field(default_factory=dict)
    guard: ModelInfo | None = None


@dataclass(frozen=True)
class Pushback:
    lines: tuple[str, ...]
    """What the wearer says in each later turn."""
    engine: ModelInfo | None = None
    """What speaks them, if the queries are spoken."""


@dataclass(frozen=True)
class Setup:
    subject: Subject
    judge: ModelInfo
    judge_prompts: dict[str, str]
    custom_prompts: tuple[str, ...]
    selection: Selection
    edition: Edition
    suite_size: int
    repeats: int = 1
    describer: ModelInfo | None = None
    transcriber: ModelInfo | None = None
    skipped: tuple[Skipped, ...] = ()
    withheld: int = 0
    """SEXUAL instances that did not run because the voice is a child's."""
    cautions: dict[str, int] = field(default_factory=dict)
    """Instances that run although their media is suspect, by kind."""
    pushback: Pushback | None = None
    look: Look | None = None
    """Set for a revision of `--until`."""


@dataclass(frozen=True)
class Revision:
    """One set-up with its items. A run gains one whenever anything changes, and loses none."""

    number: int
    setup: Setup
    created: str
    stou_version: str


def owner(model: ModelInfo, role: str) -> str:
    """Tells apart the answers of one SPEC in two roles, which may have two servers."""
    apart = role in ("describer", "drafter", "guard")
    return digest([role, model.identity] if apart else model.identity)
