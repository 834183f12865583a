"""Cuts clips from remote recordings: by ranges, and from whole downloads where that fails."""

import shutil
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from stou.clips.job import Wanted, check_writable, default_workers
from stou.clips.links import Links, explain, read_links
from stou.clips.mp4 import Corrections
from stou.clips.remote_file import Link, RemoteFile, WholeNeededError, amount
from stou.clips.remote_mp4 import RemoteMp4
from stou.clips.remote_vrs import RemoteVrs
from stou.clips.sources import SOURCES
from stou.clips.task import (
    OnBytes,
    Outcome,
    State,
    Task,
    cut_aria,
    make_clip,
    run_tasks,
    save_clip,
    tally,
)
from stou.clips.transport import FetchError, TemporaryError, s3_client
from stou.errors import MediaError, StouError, bullets, plural, require
from stou.terminal import Listener

SCRATCH = ".fetching"
# Workers mostly wait for the network, so a small machine gets more of them than it has cores.
_LEAST_DEFAULT_WORKERS = 4
_MOST_UNREACHABLE = 4
_REDRAW_S = 0.2
_RECORDING = "its recording"


@dataclass(frozen=True)
class RemoteTask(Task):
    link: Link
    scratch: Path


@dataclass(frozen=True)
class RemoteOutcome(Outcome):
    """A failure, by a cause that other clips may share."""

    unreachable: bool = False
    whole_bytes: int = 0
    """Not 0 if the whole recording, of this size, would serve. The remark says why it must."""


class Outages:
    """Gives up on a data set whose host is out of reach, as each try takes half a minute."""

    def __init__(self) -> None:
        self._in_a_row: dict[str, list[Outcome]] = defaultdict(list)

    def note(self, outcome: Outcome) -> None:
        lost = isinstance(outcome, RemoteOutcome) and outcome.unreachable
        source = outcome.task.window.source
        self._in_a_row[source] = [*self._in_a_row[source], outcome] if lost else []

    def last(self, task: Task) -> Outcome | None:
        """The failure that `task` would repeat, if it is not worth trying."""
        lost = self._in_a_row[task.window.source]
        return replace(lost[-1], task=task) if len(lost) >= _MOST_UNREACHABLE else None


def find_links(wanted: Wanted, files: Mapping[str, Path | None]) -> dict[str, Links]:
    """By source. A source whose file is None has its manifest fetched."""
    links = {}
    for source, path in files.items():
        if names := {w.source_id for w in wanted.clips.values() if w.source == source}:
            links[source] = read_links(source, path, names)
    return links


def to_fetch(
    outcomes: Iterable[Outcome], links: Mapping[str, Links], folder: Path
) -> tuple[list[RemoteTask], list[Outcome]]:
    """The skipped clips that have a link, and every other outcome."""
    tasks, others = [], []
    for outcome in outcomes:
        path, window = outcome.task.path, outcome.task.window
        link = links.get(window.source, {}).get(window.source_id)
        if outcome.state is not State.SKIPPED or link is None:
            others.append(outcome)
        elif isinstance(link, str):
            others.append(Outcome(outcome.task, State.FAILED, f"{window.source_id} {link}"))
        else:
            tasks.append(RemoteTask(path, window, None, link, folder / SCRATCH))
    if any(SOURCES[task.window.source].aria for task in tasks):
        require("remote", "Reading remote Aria recordings")
    if any(task.link.address.startswith("s3://") for task in tasks):
        s3_client()  # missing keys would fail every clip
    return tasks, others


def fetch_clips(
    wanted: Wanted,
    outcomes: list[Outcome],
    links: Mapping[str, Links],
    workers: int | None,
    listener: Listener,
) -> list[Outcome]:
    """`outcomes`, with the skipped clips of the sources in `links` fetched and cut."""
    tasks, outcomes = to_fetch(outcomes, links, wanted.folder)
    if tasks:
        if any(SOURCES[task.window.source].aria for task in tasks):
            require("aria", "Cutting Aria recordings")
        check_writable(tasks, wanted)
        progress = _Progress(listener, len(tasks))
        with _own_scratch(wanted.folder / SCRATCH):
            count = workers or max(default_workers(), _LEAST_DEFAULT_WORKERS)
            whole = _by_ranges(tasks, count, progress)
            _by_whole_files(whole, workers or default_workers(), progress)
        outcomes += progress.outcomes
    return sorted(outcomes, key=lambda outcome: outcome.task.path)


def fetch_clip(task: RemoteTask, on_bytes: OnBytes) -> Outcome:
    """Runs in a worker. Each clip reads the index anew, and so is of one version of the file."""
    excerpt = task.scratch / f"{uuid.uuid4().hex}.vrs"
    try:
        remote = RemoteFile(task.link, on_bytes)
        if SOURCES[task.window.source].aria:
            cut, remarks = cut_aria(RemoteVrs(remote).excerpt(task.window, excerpt), task.window)
            corrections = Corrections()
        else:
            (cut, corrections), remarks = RemoteMp4(remote).cut(task.window), []
    except WholeNeededError as error:
        return RemoteOutcome(task, State.FAILED, str(error), whole_bytes=remote.size)
    except (FetchError, MediaError, OSError) as error:
        return failure(task, error)
    finally:
        excerpt.unlink(missing_ok=True)
    return save_clip(task, cut, remarks, corrections)


def failure(task: Task, error: Exception) -> RemoteOutcome:
    if isinstance(error, OSError):
        reason = f"cannot be stored beside the clips ({error.strerror}); make room on the disk"
    else:
        reason = explain(task.window.source, error)
    unreachable = isinstance(error, TemporaryError) and error.unreachable
    return RemoteOutcome(task, State.FAILED, _reworded(f"{_RECORDING} {reason}"), unreachable)


def _reworded(remark: str) -> str:
    return remark.replace("download it again", "check that the link is the right one")


class _Progress:
    def __init__(self, listener: Listener, total: int) -> None:
        self.listener, self._total = listener, total
        self.outcomes: list[Outcome] = []
        self._counts: Counter[State] = Counter()
        self._bytes = 0
        self._shown_s = 0.0
        self._show()

    def add_bytes(self, count: int) -> None:
        self._bytes += count
        if time.monotonic() - self._shown_s > _REDRAW_S:
            self._show()

    def add(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self._counts[outcome.state] += 1
        self._show()

    def _show(self) -> None:
        self._shown_s = time.monotonic()
        detail = ", ".join(filter(None, [f"{amount(self._bytes)} fetched", tally(self._counts)]))
        self.listener.progress("Fetching clips", len(self.outcomes), self._total, detail)


@contextmanager
def _own_scratch(folder: Path) -> Iterator[None]:
    """Clears what a killed job left, but for a whole download, which may be resumed."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise StouError(
            f"Another `stou clips` is fetching into {folder.parent}. Wait for it, or stop it."
        ) from None
    with lock:
        for excerpt in folder.glob("*.vrs"):
            excerpt.unlink()
        yield
    if not any(path.stat().st_size for path in folder.glob("whole/*")):
        shutil.rmtree(folder, ignore_errors=True)


def _by_ranges(tasks: list[RemoteTask], workers: int, progress: _Progress) -> list[RemoteOutcome]:
    """Returns the outcomes that need a whole recording; the others go to `progress`."""
    whole, outages = [], Outages()

    def worth_trying() -> Iterator[Task]:
        for task in tasks:
            if lost := outages.last(task):
                progress.add(lost)
            else:
                yield task

    running = run_tasks(fetch_clip, worth_trying(), workers, on_bytes=progress.add_bytes)
    with closing(running):
        for outcome in running:
            outages.note(outcome)
            if isinstance(outcome, RemoteOutcome) and outcome.whole_bytes:
                whole.append(outcome)
            else:
                progress.add(outcome)
    return whole


def _by_whole_files(needs: list[RemoteOutcome], workers: int, progress: _Progress) -> None:
    recordings: dict[tuple[str, str], list[RemoteOutcome]] = defaultdict(list)
    for need in sorted(needs, key=lambda need: need.task.path):
        recordings[need.task.window.source, need.task.window.source_id].append(need)
    if not recordings:
        return
    firsts = [group[0] for group in recordings.values()]
    lines = (f"{n.task.window.source_id}, {amount(n.whole_bytes)}: {n.remark}" for n in firsts)
    progress.listener.notice(
        f"Downloading {plural(len(firsts), 'whole recording')}, "
        f"{amount(sum(need.whole_bytes for need in firsts))} in all. Each is verified, cut and "
        f"deleted before the next. Ctrl-C stops, and keeps the clips so far.\n{bullets(lines, 10)}"
    )
    for group in recordings.values():
        _from_whole_file([need.task for need in group], workers, progress)


def _from_whole_file(tasks: list[Task], workers: int, progress: _Progress) -> None:
    first = tasks[0]
    assert isinstance(first, RemoteTask)
    suffix = ".vrs" if SOURCES[first.window.source].aria else ".mp4"
    try:
        path = RemoteFile(first.link, progress.add_bytes).download(first.scratch / "whole", suffix)
    except (FetchError, OSError) as error:
        for task in tasks:
            progress.add(failure(task, error))
        return
    local = [Task(task.path, task.window, path) for task in tasks]
    with closing(run_tasks(make_clip, local, workers)) as running:
        for outcome in running:
            remark = _reworded(outcome.remark.replace(str(path), _RECORDING))
            progress.add(replace(outcome, remark=remark))
    path.unlink()
