"""One clip: keep it if it is good, or else cut, check and write it."""

import glob
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

from stou.clips.mp4 import Showing, cut_mp4, mp4_length_s, mp4_showing
from stou.clips.sources import SOURCES, is_aria
from stou.clips.vrs import AriaRecording
from stou.errors import MediaError, StouError
from stou.files import FileError, read_bytes, sha256, write_file
from stou.media.encoder import Cut
from stou.media.frames import MAX_CLIP_BYTES, Examination, examine_clip
from stou.suite.timestamps import Window, split_receipt, window_id, with_receipt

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


def make_clip(task: Task) -> Outcome:
    if kept := _keep(task):
        return kept
    if task.recording is None:
        return Outcome(task, State.SKIPPED)
    try:
        cut, remarks = _cut(task.recording, task.window)
    except (MediaError, OSError) as error:
        return _unreadable(task, error)
    try:
        facts = examine_clip(cut.mp4)
        if facts.frames != cut.frames:
            raise MediaError(f"has {facts.frames} frames in place of {cut.frames}")
    except MediaError as error:
        return Outcome(task, State.FAILED, f"the clip cut from {task.recording} {error}")
    remark = _joined(*_blank(facts), *_gaps(cut, facts, task.window), *remarks)
    showing = _showing(task.recording)
    clip = with_receipt(cut.mp4, task.window, remark, showing.rendering, showing.doubt)
    try:
        for left_by_a_kill in task.path.parent.glob(f".{glob.escape(task.path.name)}.*.part"):
            left_by_a_kill.unlink(missing_ok=True)
        write_file(task.path, clip)
    except (StouError, OSError) as error:
        return Outcome(task, State.FAILED, str(error))
    return Outcome(task, State.CUT, _joined(remark, showing.doubt))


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
    return Outcome(replace(task, window=whole), State.KEPT, _showing(task.recording).doubt)


def _unreadable(task: Task, error: MediaError | OSError) -> Outcome:
    reason = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)
    if task.window.source not in SOURCES:
        reason = reason.replace("download it again", "copy or convert it again")
    return Outcome(task, State.FAILED, f"{task.recording} {reason}")


def _keep(task: Task) -> Outcome | None:
    try:
        mp4, receipt = split_receipt(read_bytes(task.path, MAX_CLIP_BYTES))
        if receipt:
            good = (receipt.window, receipt.sha256) == (window_id(task.window), sha256(mp4))
            showing = _showing(task.recording)
            if not good or receipt.rendering < showing.rendering:
                return None
            return Outcome(
                task, State.KEPT, _joined(receipt.remark, receipt.doubt or showing.doubt)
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
    aria = _open_aria(recording)
    origin_ns = aria.origin_ns if window.origin_ns is None else window.origin_ns
    start_ns, end_ns = window.start_ns, window.end_ns
    if start_ns is None or end_ns is None:
        start_ns, end_ns = (origin_ns + round(s * 1e9) for s in (window.start_s, window.end_s))
    remarks = []
    if aria.has_sound and abs(aria.origin_ns - origin_ns) > _REMARK_ORIGIN_NS:
        remarks.append(
            f"its recording starts {(aria.origin_ns - origin_ns) / 1e9:+.2f} s from "
            "time_origin_ns, so it may be another version"
        )
    return aria.cut(start_ns, end_ns), remarks


@lru_cache(maxsize=1)
def _open_aria(recording: Path) -> AriaRecording:
    return AriaRecording(recording)


@lru_cache(maxsize=1)
def _showing(recording: Path | None) -> Showing:
    if recording and recording.is_file() and recording.suffix.lower() != ".vrs":
        return mp4_showing(recording)
    return Showing()


def _joined(*remarks: str) -> str:
    return "; ".join(filter(None, remarks))


def _shortfall_s(facts: Examination, window: Window) -> float:
    return window.end_s - window.start_s - facts.length_s


def _blank(facts: Examination) -> list[str]:
    if not facts.blank:
        return []
    extent = "throughout" if facts.blank == facts.sampled else "in part"
    return [f"blank {extent} ({facts.blank} of {facts.sampled} sampled frames), probably redacted"]


def _gaps(cut: Cut, facts: Examination, window: Window) -> list[str]:
    remarks = []
    if cut.frozen_s >= _REMARK_FROZEN_S:
        remarks.append(f"frozen for {cut.frozen_s:.1f} s, where its recording has no frames")
    if (short_s := _shortfall_s(facts, window)) > _LENGTH_TOLERANCE_S:
        remarks.append(f"{short_s:.1f} s short, because its recording ends")
    return remarks
