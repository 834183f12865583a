"""Finds which clips are wanted, and cuts those that are not already there and good."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from stou.clips.sources import (
    SOURCES,
    SourceDirs,
    downloaded,
    find_videos,
    flag_of,
    is_aria,
    recording_path,
)
from stou.clips.task import Outcome, State, Task, make_clip, run_tasks, tally
from stou.errors import StouError, bullets, require
from stou.files import FileError
from stou.suite.instance import Instance
from stou.suite.layout import Layout
from stou.suite.reader import read_release
from stou.suite.selection import Selection, select
from stou.suite.timestamps import TIMESTAMPS_FILE, BadRow, Window, read_timestamp_rows
from stou.terminal import Listener

_MOST_DEFAULT_WORKERS = 16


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


def cut_clips(
    wanted: Wanted,
    folders: SourceDirs,
    workers: int | None,
    listener: Listener,
    videos: Path | None = None,
    remote: Collection[str] = (),
) -> list[Outcome]:
    """Outcomes by path. Clips whose source has no folder are only checked.

    `videos` holds the recordings of every source but the three data sets. Clips of the sources in
    `remote` are only checked too, unless their recording is in the folder.
    """
    for name, folder in folders.items():
        if not folder.is_dir():
            raise StouError(f"{SOURCES[name].flag} {folder} is not a folder. Check the path.")
    own = _own_recordings(wanted, videos) if videos else {}
    tasks = [
        Task(path, w, recording_path(w, folders) if w.source in SOURCES else own.get(w.source_id))
        for path, w in wanted.clips.items()
    ]
    tasks = [
        replace(t, recording=None)
        if t.window.source in remote and not downloaded(t.recording)
        else t
        for t in tasks
    ]
    if folders or videos:
        _check_set_up(tasks, wanted)
    # By recording, so that a worker opens each one once and reads it forwards.
    tasks.sort(key=lambda task: (task.window.source, task.window.source_id, task.window.start_s))
    absent = {task for task in tasks if task.recording is None and not task.path.exists()}
    work = [task for task in tasks if task not in absent]
    stage = "Cutting clips" if folders or videos else "Checking clips"
    outcomes: list[Outcome] = []
    counts: Counter[State] = Counter()
    if work:
        listener.progress(stage, 0, len(work))
    with closing(run_tasks(make_clip, work, workers or default_workers())) as running:
        for outcome in running:
            outcomes.append(outcome)
            counts[outcome.state] += 1
            listener.progress(stage, len(outcomes), len(work), tally(counts))
    skipped = (Outcome(task, State.SKIPPED) for task in absent)
    return sorted(chain(outcomes, skipped), key=lambda outcome: outcome.task.path)


def _own_recordings(wanted: Wanted, videos: Path) -> dict[str, Path]:
    if not videos.exists():
        raise StouError(f"--videos-dir {videos} does not exist. Check the path.")
    names = {w.source_id for w in wanted.clips.values() if w.source not in SOURCES}
    return {name: videos / name for name in names} | find_videos(names, videos)


def _check_set_up(tasks: list[Task], wanted: Wanted) -> None:
    """What would fail every clip, or destroy a recording, is refused before the first one."""
    recordings = {task.recording.resolve() for task in tasks if task.recording}
    for task in tasks:
        if task.path.resolve() in recordings:
            raise StouError(
                f"The clip {task.path} would overwrite a source recording. Keep the clips in "
                "another folder."
            )
    to_cut = [task for task in tasks if task.recording and not task.path.exists()]
    sources = ((task.window.source, task.recording) for task in to_cut)
    if aria := {flag_of(name) for name, path in sources if path and is_aria(name, path)}:
        require("aria", f"Cutting Aria recordings ({', '.join(sorted(aria))})")
    check_writable(to_cut, wanted)


def check_writable(tasks: Iterable[Task], wanted: Wanted) -> None:
    for folder in {task.path.parent for task in tasks}:
        nearest = next(p for p in [folder, *folder.absolute().parents] if os.path.lexists(p))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise StouError(
                f"Cannot write clips to {wanted.folder}: {nearest} is not a writable folder. "
                "Name another place with --clips-dir."
            )


def default_workers() -> int:
    # A cluster job may use only some of its machine's cores.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_DEFAULT_WORKERS)
