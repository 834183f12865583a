"""Where recordings are found: in the three data sets, or among one's own videos."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stou.files import sha256, visible_files
from stou.suite.timestamps import Window

EGO4D_SUBFOLDER = Path("v2", "full_scale")
"""What the `ego4d` command puts below its output directory."""


@dataclass(frozen=True)
class Source:
    title: str
    flag: str
    layouts: tuple[str, ...]
    """Where a recording may lie below the source's folder; the usual place comes first."""
    links_flag: str
    page: str
    """Where access is granted."""
    typical_recording_bytes: int
    typical_clip_bytes: int
    """Fetched by ranges. Both sizes are estimates; docs/reference/clips.md gives their basis."""

    @property
    def aria(self) -> bool:
        return self.layouts[0].endswith(".vrs")

    @property
    def renewal(self) -> str:
        if self.aria:
            return f"links last 14 days, so save a new file of them from {self.page}"
        return (
            f"Ego4D's keys last 14 days, so request new ones at {self.page} and store them in "
            "~/.aws/credentials (a manifest's signed links need renewing too)"
        )


SOURCES = {
    "ego4d": Source(
        "Ego4D",
        "--ego4d-dir",
        ("{}.mp4", f"{EGO4D_SUBFOLDER}/{{}}.mp4"),
        "--ego4d-manifest",
        "https://ego4d-data.org/docs/start-here/",
        typical_recording_bytes=700_000_000,
        typical_clip_bytes=10_000_000,
    ),
    "aea": Source(
        "AEA",
        "--aea-dir",
        ("{}/recording.vrs",),
        "--aea-links",
        "https://www.projectaria.com/datasets/aea/",
        typical_recording_bytes=2_200_000_000,
        typical_clip_bytes=70_000_000,
    ),
    "nymeria_plus": Source(
        "Nymeria+",
        "--nymeria-dir",
        ("{}/recording_head/data/data.vrs",),
        "--nymeria-links",
        "https://explorer.projectaria.com/nymeria_plus",
        typical_recording_bytes=17_000_000_000,
        typical_clip_bytes=100_000_000,
    ),
}

SourceDirs = Mapping[str, Path]
"""The folders that the user named, by `source_dataset`."""


def is_aria(source: str, recording: Path) -> bool:
    return SOURCES[source].aria if source in SOURCES else recording.suffix.lower() == ".vrs"


def flag_of(source: str) -> str:
    """The flag that says where its recordings are."""
    return SOURCES[source].flag if source in SOURCES else "--videos-dir"


def recording_path(window: Window, folders: SourceDirs) -> Path | None:
    """Where the recording is, or else where it should be. None if no folder is named for it."""
    if window.source not in folders:
        return None
    layouts = SOURCES[window.source].layouts
    paths = [folders[window.source] / layout.format(window.source_id) for layout in layouts]
    return next((path for path in paths if path.is_file()), paths[0])


def downloaded(path: Path | None) -> bool:
    return path is not None and path.is_file() and path.stat().st_size > 0


SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".vrs")
OTHER_SUFFIXES = (".avi", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".flv", ".3gp")
"""Video formats that cannot be cut. Such files are reported instead of ignored."""

_SAMPLE_BYTES = 2**18
_FINGERPRINT_CHARS = 10
_MOST_NAME_CHARS = 40


def list_videos(place: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """One file, or those at any depth in a folder, but for hidden ones."""
    if not place.is_dir():
        return [place]
    return sorted(path for path in visible_files(place) if path.suffix.lower() in suffixes)


def fingerprint(path: Path) -> str:
    """From its size and five stretches of it, since a recording can run to many gigabytes."""
    if not path.is_file():
        raise OSError(0, "not a regular file")
    size = path.stat().st_size
    samples = [str(size).encode()]
    with path.open("rb") as file:
        for quarter in range(5):
            file.seek(max(0, size - _SAMPLE_BYTES) * quarter // 4)
            samples.append(file.read(_SAMPLE_BYTES))
    return sha256(b"".join(samples))[:_FINGERPRINT_CHARS]


def source_id(path: Path) -> str:
    """Its name in characters that every disk and spreadsheet takes, then its fingerprint."""
    # Aria's tools give every recording the same name, in a folder of its own.
    stem = path.absolute().parent.name if path.stem == "recording" else path.stem
    letters = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode().lower()
    name = "-".join(re.findall(r"[a-z0-9]+", letters))[:_MOST_NAME_CHARS].rstrip("-")
    return f"{name or 'video'}-{fingerprint(path)}"


def find_videos(source_ids: Iterable[str], place: Path) -> dict[str, Path]:
    """By the fingerprint that ends an id; for a hand-written id, by the one file of that name."""
    by_fingerprint: dict[str, Path] = {}
    by_name = defaultdict(list)
    for path in list_videos(place):
        with suppress(OSError):
            by_fingerprint.setdefault(fingerprint(path), path)
            by_name[path.stem].append(path)
            by_name[path.name].append(path)
    found = {}
    for name in source_ids:
        if path_of := by_fingerprint.get(name.rpartition("-")[2]):
            found[name] = path_of
        elif len(by_name[name]) == 1:
            found[name] = by_name[name][0]
    return found
