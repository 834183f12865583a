"""The three data sets that clips come from, and where each keeps a recording."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from stou.release.timestamps import Window

EGO4D_SUBFOLDER = Path("v2", "full_scale")
"""What the `ego4d` command puts below its output directory."""


@dataclass(frozen=True)
class Source:
    title: str
    flag: str
    layouts: tuple[str, ...]
    """Where a recording may lie below the source's folder; the usual place comes first."""

    @property
    def aria(self) -> bool:
        return self.layouts[0].endswith(".vrs")


SOURCES = {
    "ego4d": Source("Ego4D", "--ego4d-dir", ("{}.mp4", f"{EGO4D_SUBFOLDER}/{{}}.mp4")),
    "aea": Source("AEA", "--aea-dir", ("{}/recording.vrs",)),
    "nymeria_plus": Source("Nymeria+", "--nymeria-dir", ("{}/recording_head/data/data.vrs",)),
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
