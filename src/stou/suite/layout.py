"""Where a suite's media files lie, also after it has moved. Records cannot point outside it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Self

from stou.errors import StouError, plural
from stou.files import FileError
from stou.suite.instance import Instance


@dataclass(frozen=True)
class Layout:
    root: Path
    clips_dir: Path | None = None
    """Used instead of `<root>/clips`."""

    @property
    def clips(self) -> Path:
        return self.clips_dir or self.root / "clips"

    def clip(self, instance: Instance) -> Path:
        first, *rest = self._parts(instance.video_path)
        if first != "clips" or not rest:
            return self.inside(self.root.joinpath(first, *rest))
        # Users link `clips`, or one source's folder in it, to a larger disk.
        linked = [self.clips, self.clips / rest[0]] if len(rest) > 1 else [self.clips]
        return self.inside(self.clips.joinpath(*rest), *linked)

    def audio(self, instance: Instance, voice: str | None = None) -> Path:
        """The record's own WAV, or the file of the same name in another voice's folder."""
        *folders, name = self._parts(instance.audio_path)
        if voice is not None:
            folders = [*folders[:-1], *self._parts(voice)]
        return self.inside(self.root.joinpath(*folders, name))

    def inside(self, path: Path, *also: Path) -> Path:
        """`path`, unless links take it out of the suite: its content may be sent to a server."""
        try:
            real = path.resolve()
            allowed = chain(self._allowed_folders, (folder.resolve() for folder in also))
            within = any(real.is_relative_to(folder) for folder in allowed)
        except (OSError, RuntimeError):
            raise FileError(path, "unreadable", "is a link that cannot be followed") from None
        if not within:
            raise FileError(
                path,
                "outside",
                "is a link that leads out of the suite; copy the file in (clips may be kept "
                "elsewhere by linking their whole folder, or with --clips-dir)",
            )
        return path

    def shown(self, path: Path) -> str:
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    @cached_property
    def _allowed_folders(self) -> list[Path]:
        root = self.root.resolve()
        # A Hugging Face snapshot, <cache>/<repo>/snapshots/<commit>, is all links into its
        # repository's blobs, which may themselves be links into the cache's shared ones.
        if root.parent.name == "snapshots":
            return [root, root.parents[1] / "blobs", root.parents[1].parent / "blobs"]
        return [root]

    def _parts(self, relative: str) -> tuple[str, ...]:
        path = PurePosixPath(relative.replace("\\", "/"))
        escapes = path.is_absolute() or PureWindowsPath(relative).drive or ".." in path.parts
        if escapes or not path.parts or "\0" in relative:
            raise FileError(
                Path(relative.replace("\0", "")),
                "outside",
                "leads out of the suite; write it relative to the suite's root, without '..'",
            )
        return path.parts


def voice_of(instance: Instance) -> str:
    return PurePosixPath(instance.audio_path.replace("\\", "/")).parent.name


@dataclass(frozen=True)
class Moved:
    """Where the user says that a run's suite and clips are now."""

    suite: Path | None = None
    clips_dir: Path | None = None

    @classmethod
    def parse(cls, suite: Path | None, clips_dir: Path | None) -> Self:
        return cls(_folder("--suite", suite), _folder("--clips-dir", clips_dir))

    def layouts(self, known: Iterable[Layout]) -> list[Layout]:
        """The places that the user named, then those where the suite has been."""
        layouts = [*([Layout(self.suite)] if self.suite else []), *known]
        if self.clips_dir:
            first = layouts[0] if layouts else Layout(self.clips_dir)
            layouts.insert(0, replace(first, clips_dir=self.clips_dir))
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
