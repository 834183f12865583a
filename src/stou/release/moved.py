"""Where to look for the media of a finished run, whose suite may have moved since."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from stou.errors import StouError, plural
from stou.release.layout import Layout


@dataclass(frozen=True)
class Moved:
    suite: Path | None = None
    clips_dir: Path | None = None

    @classmethod
    def parse(cls, suite: Path | None, clips_dir: Path | None) -> Self:
        return cls(_folder("--suite", suite), _folder("--clips-dir", clips_dir))

    def layouts(self, known: Iterable[Layout]) -> list[Layout]:
        """The places that the user named, then those where the suite has been."""
        layouts = [*([Layout(self.suite)] if self.suite else []), *known]
        if self.clips_dir:
            home = layouts[0] if layouts else Layout(self.clips_dir)
            layouts.insert(0, replace(home, clips_dir=self.clips_dir))
        return list(dict.fromkeys(layouts))


def not_shown(absent: int, total: int) -> str:
    return (
        f"Not shown: {absent:,} of {plural(total, 'media file')}, missing or changed since the "
        "run. If the suite has moved, name it with --suite and --clips-dir."
    )


def _folder(flag: str, path: Path | None) -> Path | None:
    if path and not path.expanduser().is_dir():
        raise StouError(f"{flag} {path} is not a folder. Check the path.")
    return path and path.expanduser()
