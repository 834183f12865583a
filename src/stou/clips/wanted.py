"""Which clips are asked for, and where each belongs."""

from dataclasses import dataclass, field
from pathlib import Path

from stou.errors import StouError, bullets
from stou.files import FileError
from stou.release.instance import Instance
from stou.release.layout import Layout
from stou.release.reader import read_release
from stou.release.selection import Selection, select
from stou.release.timestamps import TIMESTAMPS_FILE, BadRow, Window, read_timestamp_rows


@dataclass
class Wanted:
    folder: Path
    clips: dict[Path, Window] = field(default_factory=dict)
    unusable: list[str] = field(default_factory=list)
    """For each clip that is asked for but cannot even be tried, the place and the reason."""


def wanted_by_table(timestamps: Path, folder: Path) -> Wanted:
    """Every row, at the path that the release's own script gives it."""
    windows, bad_rows = read_timestamp_rows(timestamps)
    clips = {folder / window.source / window.clip_file: window for window in windows}
    return _checked(Wanted(folder, clips, [_describe(row, timestamps) for row in bad_rows]))


def wanted_by_release(
    root: Path, clips_dir: Path | None, selection: Selection, timestamps: Path | None = None
) -> Wanted:
    """The clips of the selected instances, each where a run will look for it."""
    release = read_release(root)
    layout = Layout(root, clips_dir)
    timestamps = timestamps or root / TIMESTAMPS_FILE
    windows, bad_rows = read_timestamp_rows(timestamps)
    good_and_bad: list[Window | BadRow] = [*windows, *bad_rows]
    rows = {(row.source.lower(), row.clip_file): row for row in good_and_bad}
    wanted = Wanted(layout.clips)
    for key in select(release, selection):
        if key in release.broken:
            wanted.unusable.append(str(release.broken[key][0]))
            continue
        instance = release.instances[key]
        row = rows.get((instance.source.lower(), instance.clip_file))
        if problem := _add(wanted, layout, instance, row, timestamps):
            wanted.unusable.append(problem)
    wanted.unusable = list(dict.fromkeys(wanted.unusable))
    return _checked(wanted)


def _add(
    wanted: Wanted,
    layout: Layout,
    instance: Instance,
    row: Window | BadRow | None,
    timestamps: Path,
) -> str | None:
    try:
        path = layout.clip(instance)
    except FileError as error:
        return f"{instance.key}: {error}"
    if isinstance(row, BadRow):
        return _describe(row, timestamps)
    if row is None:
        return f"{timestamps}: has no row for {instance.source}/{instance.clip_file}; add one"
    # A file that is not a good clip gets replaced, so a record must not name any other file.
    if path.suffix.lower() != ".mp4":
        return f"{instance.key}: video_path {instance.video_path!r} must end in .mp4; mend it"
    if wanted.clips.setdefault(path, row) != row:
        return f"{instance.key}: another clip_file has the same video_path; make them agree"
    return None


def _describe(row: BadRow, timestamps: Path) -> str:
    return f"{timestamps}: {row.problem.message}"


def _checked(wanted: Wanted) -> Wanted:
    if not wanted.clips:
        raise StouError(f"No clip can be cut:\n{bullets(wanted.unusable)}")
    return wanted
