"""Cuts every wanted clip that is not already there and good."""

import os
from collections import Counter
from contextlib import closing
from itertools import chain
from pathlib import Path

from stou.clips.footage import find_videos
from stou.clips.sources import SOURCES, SourceDirs, flag_of, is_aria, recording_path
from stou.clips.task import Outcome, State, Task, make_clip
from stou.clips.wanted import Wanted
from stou.clips.workers import run_tasks
from stou.errors import StouError
from stou.extras import require
from stou.listener import Listener

_MOST_DEFAULT_WORKERS = 16


def cut_clips(
    wanted: Wanted,
    folders: SourceDirs,
    workers: int | None,
    listener: Listener,
    videos: Path | None = None,
) -> list[Outcome]:
    """Outcomes by path. Clips whose source has no folder are only checked.

    `videos` holds the recordings of every source but the three data sets.
    """
    for name, folder in folders.items():
        if not folder.is_dir():
            raise StouError(f"{SOURCES[name].flag} {folder} is not a folder. Check the path.")
    own = _own_recordings(wanted, videos) if videos else {}
    tasks = [
        Task(path, w, recording_path(w, folders) if w.source in SOURCES else own.get(w.source_id))
        for path, w in wanted.clips.items()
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
            detail = ", ".join(f"{counts[s]:,} {s.name.lower()}" for s in State if counts[s])
            listener.progress(stage, len(outcomes), len(work), detail)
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
    for folder in {task.path.parent for task in to_cut}:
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
