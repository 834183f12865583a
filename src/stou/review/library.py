"""The only files that the server hands out, each under an id that tells nothing about it."""

import secrets
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

from stou.errors import StouError

VIDEO, AUDIO = "video/mp4", "audio/wav"


@dataclass
class _Entry:
    media_type: str
    find: Callable[[], Path]
    checked: tuple[Path, tuple[int, ...]] | None = None


class Library:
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
