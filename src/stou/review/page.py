"""What the server needs from a review page: its items, its media files and its reviewers' names."""

import re
import secrets
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stou.errors import StouError

_NAME = re.compile(r"[^\W_][\w .@'’-]{0,59}")


def reviewer_name(typed: str) -> str:
    name = " ".join(unicodedata.normalize("NFKC", typed).casefold().split())
    # Many scripts write their vowels as marks, which \w does not match.
    letters = "".join(c for c in name if not unicodedata.category(c).startswith("M"))
    if not _NAME.fullmatch(letters):
        raise StouError(
            f"{typed[:80]!r} cannot be a reviewer's name. Use up to 60 letters, digits, spaces and "
            "hyphens, such as reviewer-1."
        )
    return name


VIDEO, AUDIO = "video/mp4", "audio/wav"


@dataclass
class _Entry:
    media_type: str
    find: Callable[[], Path]
    checked: tuple[Path, tuple[int, ...]] | None = None


class MediaFiles:
    """Serves files under random ids, since a path could show which run they belong to."""

    def __init__(self) -> None:
        self._ids: dict[Hashable, str] = {}
        self._entries: dict[str, _Entry] = {}

    def add(self, content: Hashable, media_type: str, find: Callable[[], Path]) -> str:
        """`find` gives a file that it has checked, or raises a `StouError`."""
        name = self._ids.setdefault(content, secrets.token_hex(12))
        self._entries.setdefault(name, _Entry(media_type, find))
        return name

    def file(self, name: str) -> tuple[Path, str] | None:
        """The path and the media type. A file that has changed since its check is checked again."""
        if (entry := self._entries.get(name)) is None:
            return None
        try:
            if entry.checked is None or _stamp(entry.checked[0]) != entry.checked[1]:
                path = entry.find()
                entry.checked = (path, _stamp(path))
        except (StouError, OSError):
            entry.checked = None
            return None
        return entry.checked[0], entry.media_type


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


PageMessage = dict[str, Any]


class RefusedError(StouError):
    """The request itself is wrong, so sending it again cannot help. The page shows the reason.

    It never shows another error's, since those may name a run's folder.
    """


@contextmanager
def shown_on_page() -> Iterator[None]:
    """Passes the message of a `StouError` on to the reviewer."""
    try:
        yield
    except StouError as error:
        raise RefusedError(str(error)) from None


class Page(ABC):
    """The server makes one call at a time."""

    script: str
    """The page's own script, in `static/`."""
    title: str
    introduction: str
    warning: str
    media_files: MediaFiles

    @abstractmethod
    def open(self, reviewer: str) -> PageMessage:
        """All that the page shows."""

    @abstractmethod
    def save(self, reviewer: str, message: PageMessage) -> PageMessage:
        """On disk before this returns."""

    @abstractmethod
    def undo(self, reviewer: str) -> PageMessage: ...
