"""Cuts every wanted clip that is not already there and good."""

import os
from collections import Counter
from contextlib import closing
from itertools import chain

from stou.clips.sources import SOURCES, SourceDirs, recording_path
from stou.clips.task import Outcome, State, Task, make_clip
from stou.clips.wanted import Wanted
from stou.clips.workers import run_tasks
from stou.errors import StouError
from stou.extras import require
from stou.listener import Listener

_MOST_DEFAULT_WORKERS = 16


def cut_clips(
    wanted: Wanted, folders: SourceDirs, workers: int | None, listener: Listener
) -> list[Outcome]:
    """Outcomes by path. Clips whose source has no folder are only checked."""
    for name, folder in folders.items():
        if not folder.is_dir():
            raise StouError(f"{SOURCES[name].flag} {folder} is not a folder. Check the path.")
    tasks = [Task(path, w, recording_path(w, folders)) for path, w in wanted.clips.items()]
    if folders:
        _check_set_up(tasks, wanted)
    # By recording, so that a worker opens each one once and reads it forwards.
    tasks.sort(key=lambda task: (task.window.source, task.window.source_id, task.window.start_s))
    absent = {task for task in tasks if task.recording is None and not task.path.exists()}
    work = [task for task in tasks if task not in absent]
    stage = "Cutting clips" if folders else "Checking clips"
    outcomes: list[Outcome] = []
    counts: Counter[State] = Counter()
    if work:
        listener.progress(stage, 0, len(work))
    with closing(run_tasks(make_clip, work, workers or _default_workers())) as running:
        for outcome in running:
            outcomes.append(outcome)
            counts[outcome.state] += 1
            detail = ", ".join(f"{counts[s]:,} {s.name.lower()}" for s in State if counts[s])
            listener.progress(stage, len(outcomes), len(work), detail)
    skipped = (Outcome(task, State.SKIPPED) for task in absent)
    return sorted(chain(outcomes, skipped), key=lambda outcome: outcome.task.path)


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
    if aria := {s.flag for task in to_cut if (s := SOURCES[task.window.source]).aria}:
        require("aria", f"Cutting Aria recordings ({', '.join(sorted(aria))})")
    for folder in {task.path.parent for task in to_cut}:
        nearest = next(p for p in [folder, *folder.absolute().parents] if os.path.lexists(p))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise StouError(
                f"Cannot write clips to {wanted.folder}: {nearest} is not a writable folder. "
                "Name another place with --clips-dir."
            )


def _default_workers() -> int:
    # A cluster job may use only some of its machine's cores.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_DEFAULT_WORKERS)
