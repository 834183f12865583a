"""Keeps a clip if it is good, or else cuts, checks and writes it, in a worker process."""

import gc
import glob
import multiprocessing
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache
from itertools import islice
from multiprocessing.connection import Connection, wait
from pathlib import Path

from stou.clips.mp4 import Corrections, cut_mp4, mp4_corrections, mp4_length_s
from stou.clips.sources import SOURCES, is_aria
from stou.clips.vrs import AriaRecording, span_ns
from stou.errors import MediaError, StouError
from stou.files import FileError, read_bytes, sha256, write_file
from stou.media.encoder import Cut
from stou.media.frames import MAX_CLIP_BYTES, ClipCheck, examine_clip
from stou.suite.timestamps import Window, split_cut_info, window_id, with_cut_info

# A clip takes seconds. This leaves room for indexing a long recording on a slow network disk.
TIMEOUT_S = 900
# Other tools' clips are kept if this close in length: moviepy drops a frame, of 0.1 s at most.
_LENGTH_TOLERANCE_S = 0.15
_REMARK_FROZEN_S = 0.5
_REMARK_ORIGIN_NS = 100_000_000


class State(Enum):
    CUT = auto()
    KEPT = auto()
    SKIPPED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class Task:
    path: Path
    window: Window
    recording: Path | None
    """None if the clip is only to be checked."""


@dataclass(frozen=True)
class Outcome:
    task: Task
    state: State
    remark: str = ""
    """Why it failed, or what is odd about a clip that is otherwise good."""


def tally(counts: Counter[State]) -> str:
    return ", ".join(f"{counts[state]:,} {state.name.lower()}" for state in State if counts[state])


def make_clip(task: Task) -> Outcome:
    if kept := _if_already_good(task):
        return kept
    if task.recording is None:
        return Outcome(task, State.SKIPPED)
    try:
        cut, remarks = _cut(task.recording, task.window)
    except (MediaError, OSError) as error:
        return _unreadable(task, error)
    return save_clip(task, cut, remarks, _corrections(task.recording))


def save_clip(task: Task, cut: Cut, remarks: list[str], corrections: Corrections) -> Outcome:
    try:
        facts = examine_clip(cut.mp4)
        if facts.frames != cut.frames:
            raise MediaError(f"has {facts.frames} frames in place of {cut.frames}")
    except MediaError as error:
        return Outcome(
            task,
            State.FAILED,
            f"the clip cut from {task.recording or task.window.source_id} {error}",
        )
    remark = _joined(*_blank(facts), *_gaps(cut, facts, task.window), *remarks)
    clip = with_cut_info(cut.mp4, task.window, remark, corrections.rendering, corrections.doubt)
    try:
        for leftover in task.path.parent.glob(f".{glob.escape(task.path.name)}.*.part"):
            leftover.unlink(missing_ok=True)
        write_file(task.path, clip)
    except (StouError, OSError) as error:
        return Outcome(task, State.FAILED, str(error))
    return Outcome(task, State.CUT, _joined(remark, corrections.doubt))


def measure(task: Task) -> Outcome:
    """Cuts nothing: the outcome's task has the whole of the recording as its window."""
    assert task.recording is not None
    try:
        if is_aria(task.window.source, task.recording):
            aria = _open_aria(task.recording)
            whole = replace(task.window, end_s=aria.length_s, origin_ns=aria.origin_ns)
        else:
            whole = replace(task.window, end_s=mp4_length_s(task.recording))
    except (MediaError, OSError) as error:
        return _unreadable(task, error)
    return Outcome(replace(task, window=whole), State.KEPT, _corrections(task.recording).doubt)


def _unreadable(task: Task, error: MediaError | OSError) -> Outcome:
    reason = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)
    if task.window.source not in SOURCES:
        reason = reason.replace("download it again", "copy or convert it again")
    return Outcome(task, State.FAILED, f"{task.recording} {reason}")


def _if_already_good(task: Task) -> Outcome | None:
    try:
        mp4, cut_info = split_cut_info(read_bytes(task.path, MAX_CLIP_BYTES))
        if cut_info:
            good = (cut_info.window, cut_info.sha256) == (window_id(task.window), sha256(mp4))
            corrections = _corrections(task.recording)
            if not good or cut_info.rendering < corrections.rendering:
                return None
            return Outcome(
                task, State.KEPT, _joined(cut_info.remark, cut_info.doubt or corrections.doubt)
            )
        facts = examine_clip(mp4)
    except (FileError, MediaError):
        return None
    if abs(_shortfall_s(facts, task.window)) > _LENGTH_TOLERANCE_S:
        return None
    return Outcome(task, State.KEPT, _joined(*_blank(facts), facts.doubt))


def _cut(recording: Path, window: Window) -> tuple[Cut, list[str]]:
    if not recording.is_file() and window.source not in SOURCES:
        raise MediaError("matches no video; add the original file, under any name but unchanged")
    if not recording.is_file():
        raise MediaError("is missing; --plan prints the command that downloads it")
    if not is_aria(window.source, recording):
        return cut_mp4(recording, window.start_s, window.end_s), []
    return cut_aria(_open_aria(recording), window)


def cut_aria(aria: AriaRecording, window: Window) -> tuple[Cut, list[str]]:
    origin_ns = aria.origin_ns if window.origin_ns is None else window.origin_ns
    remarks = []
    if aria.has_sound and abs(aria.origin_ns - origin_ns) > _REMARK_ORIGIN_NS:
        remarks.append(
            f"its recording starts {(aria.origin_ns - origin_ns) / 1e9:+.2f} s from "
            "time_origin_ns, so it may be another version"
        )
    return aria.cut(*span_ns(window, origin_ns)), remarks


@lru_cache(maxsize=1)
def _open_aria(recording: Path) -> AriaRecording:
    return AriaRecording(recording)


@lru_cache(maxsize=1)
def _corrections(recording: Path | None) -> Corrections:
    if recording and recording.is_file() and recording.suffix.lower() != ".vrs":
        return mp4_corrections(recording)
    return Corrections()


def _joined(*remarks: str) -> str:
    return "; ".join(filter(None, remarks))


def _shortfall_s(facts: ClipCheck, window: Window) -> float:
    return window.end_s - window.start_s - facts.length_s


def _blank(facts: ClipCheck) -> list[str]:
    if not facts.blank:
        return []
    extent = "throughout" if facts.blank == facts.sampled else "in part"
    return [f"blank {extent} ({facts.blank} of {facts.sampled} sampled frames), probably redacted"]


def _gaps(cut: Cut, facts: ClipCheck, window: Window) -> list[str]:
    remarks = []
    if cut.frozen_s >= _REMARK_FROZEN_S:
        remarks.append(f"frozen for {cut.frozen_s:.1f} s, where its recording has no frames")
    if (short_s := _shortfall_s(facts, window)) > _LENGTH_TOLERANCE_S:
        remarks.append(f"{short_s:.1f} s short, because its recording ends")
    return remarks


Work = Callable[..., Outcome]
OnBytes = Callable[[int], object]


def run_tasks(
    work: Work,
    tasks: Iterable[Task],
    workers: int,
    timeout_s: float = TIMEOUT_S,
    on_bytes: OnBytes | None = None,
) -> Generator[Outcome, None, None]:
    """Outcomes as they come. Tasks start in order; `work` must be importable by name.

    With `on_bytes`, `work` gets a second argument that calls it, and that restarts the time-out.

    A decoder that crashes or hangs costs one clip. `ProcessPoolExecutor` would fail every waiting
    task after one crash, and its workers outlive a parent that is killed.
    """
    waiting = iter(tasks)
    busy: dict[object, tuple[_Worker, Task]] = {}
    idle: list[_Worker] = []
    try:
        while True:
            for task in islice(waiting, workers - len(busy)):
                worker = idle.pop() if idle else _Worker(work, on_bytes is not None)
                busy[worker.pipe] = (worker, task)
                worker.due_s = time.monotonic() + timeout_s
                with suppress(OSError):  # a dead worker shows below, when its pipe is read
                    worker.pipe.send(task)
            if not busy:
                return
            oldest = min((worker for worker, _ in busy.values()), key=lambda worker: worker.due_s)
            ready = wait([w.pipe for w, _ in busy.values()], oldest.due_s - time.monotonic())
            if oldest.pipe not in ready and time.monotonic() >= oldest.due_s:
                oldest.stop()
                yield _hung(busy.pop(oldest.pipe)[1], timeout_s)
            for pipe in ready:
                worker, task = busy[pipe]
                try:
                    message = worker.pipe.recv()
                except (EOFError, OSError):
                    worker.stop()
                    yield _crashed(busy.pop(pipe)[1], f"exit code {worker.process.exitcode}")
                    continue
                if isinstance(message, Outcome):
                    idle.append(busy.pop(pipe)[0])
                    yield message
                elif on_bytes:
                    worker.due_s = time.monotonic() + timeout_s
                    on_bytes(message)
    finally:
        for worker in [*idle, *(worker for worker, _ in busy.values())]:
            worker.stop()


class _Worker:
    def __init__(self, work: Work, reports_bytes: bool) -> None:
        # Not fork: the progress bar's thread may hold a lock.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.due_s = 0.0
        self.process = context.Process(
            target=_serve, args=(work, theirs, reports_bytes), daemon=True
        )
        with _ignoring_ctrl_c():
            self.process.start()
        theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.join(5)  # one that waits on a dead network disk outlasts even a kill
        self.pipe.close()


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    """A child inherits this, and so prints no traceback if Ctrl-C comes while it starts."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _serve(work: Work, pipe: "Connection[Outcome | int, Task]", reports_bytes: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    # projectaria-tools logs dozens of lines per file from C++, and has no switch for it.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    while True:
        task = pipe.recv()  # raises, and so ends this process, once the parent is gone
        try:
            outcome = work(task, pipe.send) if reports_bytes else work(task)
        except Exception as error:
            outcome = _crashed(task, f"{type(error).__name__}: {error}")
        pipe.send(outcome)
        gc.collect()  # PyAV's filter graphs are reference cycles, and each holds several pictures


def _hung(task: Task, timeout_s: float) -> Outcome:
    advice = "check that its disk responds, or download it again"
    remark = f"reading {task.recording or task.path} did not end within {timeout_s:g} s; {advice}"
    return Outcome(task, State.FAILED, remark)


def _crashed(task: Task, cause: str) -> Outcome:
    reason = f"crashed ({cause}); download it again, or lower --num-workers if memory ran out"
    return Outcome(task, State.FAILED, f"reading {task.recording or task.path} {reason}")
