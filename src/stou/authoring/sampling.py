"""Seeded clips of 3 to 10 s from one's own videos, without blank ones or near-duplicates."""

import base64
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stou.authoring.context import FPS, BuildContext
from stou.authoring.decisions import is_build
from stou.authoring.store import Clip, Recording, Skip
from stou.clips.job import default_workers
from stou.clips.sources import OTHER_SUFFIXES, SUFFIXES, is_aria, list_videos, source_id
from stou.clips.task import Outcome, State, Task, Work, make_clip, measure, run_tasks
from stou.errors import StouError, require
from stou.files import digest
from stou.media.frames import frame_is_blank
from stou.suite.media import load_video
from stou.suite.timestamps import TIMESTAMPS_FILE, Window, write_timestamps

SOURCE = "own"
SHORTEST_S, LONGEST_S = 3, 10

# A still or damaged video would otherwise be cut from end to end.
_TRIES_PER_CLIP = 4
_THUMBNAIL = (16, 16)
_SAME_FROM = 0.97  # the correlation of two thumbnails


@dataclass(frozen=True)
class Video:
    path: Path
    whole: Window

    def window(self, start_ms: int, end_ms: int) -> Window:
        name, origin_ns = f"{self.whole.source_id}_{start_ms}-{end_ms}.mp4", self.whole.origin_ns
        window = replace(self.whole, clip_file=name, start_s=start_ms / 1000, end_s=end_ms / 1000)
        if origin_ns is None:
            return window
        start_ns, end_ns = (origin_ns + ms * 10**6 for ms in (start_ms, end_ms))
        return replace(window, start_ns=start_ns, end_ns=end_ns)


def video_files(place: Path) -> list[Path]:
    """A build's own clips are no footage, wherever its folder lies."""
    paths = list_videos(place, SUFFIXES + OTHER_SUFFIXES)
    folders = {folder for path in paths for folder in path.parents if folder.is_relative_to(place)}
    builds = set(filter(is_build, folders))
    return [path for path in paths if builds.isdisjoint(path.parents)]


def measure_videos(context: BuildContext, paths: list[Path]) -> dict[Path, Video]:
    """The videos that can be read. Copies of one share its id."""
    known = {
        fingerprint: found.whole
        for fingerprint, found in context.build_store.all(Recording).items()
    }
    fingerprints: dict[Path, str] = {}
    new: dict[str, Task] = {}
    for path in paths:
        try:
            if path.suffix.lower() not in SUFFIXES:
                raise StouError(f"only {', '.join(SUFFIXES)} can be cut; convert it")
            name = source_id(path)
            fingerprint = fingerprints[path] = name.rpartition("-")[2]
            if fingerprint not in known and is_aria(SOURCE, path):
                require("aria", "Cutting Aria recordings")
        except OSError as error:
            context.name_and_skip(f"{path} cannot be read ({error.strerror})")
        except StouError as error:
            context.name_and_skip(f"{path}: {error}")
        else:
            if fingerprint not in known:
                new.setdefault(fingerprint, Task(path, Window(SOURCE, name, "", 0, 0), path))
    for outcome in _run(context, "Measuring videos", measure, list(new.values())):
        path, whole = outcome.task.path, outcome.task.window
        if outcome.state is State.FAILED:
            context.name_and_skip(outcome.remark)
        elif whole.end_s < SHORTEST_S:
            context.name_and_skip(
                f"{path} lasts {whole.end_s:.1f} s, and a clip needs {SHORTEST_S}"
            )
        else:
            known[fingerprints[path]] = whole
            context.build_store.put(fingerprints[path], Recording(whole))
            if outcome.remark:
                context.listener.notice(f"Warning: {path} {outcome.remark}.")
    return {
        path: Video(path, known[fingerprint])
        for path, fingerprint in fingerprints.items()
        if fingerprint in known
    }


def _windows_of(video: Video, seed: int) -> list[Window]:
    """The whole video in stretches of random lengths, in random order. None overlaps another."""
    fingerprint, total = video.whole.source_id.rpartition("-")[2], int(video.whole.end_s * 10)
    shortest, longest = 10 * SHORTEST_S, 10 * LONGEST_S  # in tenths of a second
    windows, start = [], 0
    for number in count():
        if total - start < shortest:
            break
        # Hashes, since a generator's sequence may differ between versions of Python.
        draw = int(digest([seed, fingerprint, number]), 16)
        length = shortest + draw % (min(longest, total - start) - shortest + 1)
        windows.append((draw, video.window(100 * start, 100 * (start + length))))
        start += length
    return [window for _, window in sorted(windows, key=lambda pair: pair[0])]


def due_windows(
    context: BuildContext, videos: Iterable[Video], failed: set[str]
) -> dict[Window, Path]:
    """The next ones to try. A higher --clips-per-video only adds to those there are."""
    wanted = context.options.clips_per_video
    have = Counter(c.window.source_id for c in context.clips.values() if c.window and c.sampled)
    due: dict[Window, Path] = {}
    for name, video in {video.whole.source_id: video for video in videos}.items():
        untried = [
            window
            for window in _windows_of(video, context.options.seed)[: wanted * _TRIES_PER_CLIP]
            if not any(
                window.clip_file in tried for tried in (context.clips, context.skips, failed)
            )
        ]
        due |= dict.fromkeys(untried[: max(0, wanted - have[name])], video.path)
    return due


def cut_clips(context: BuildContext, videos: list[Video], named: dict[Window, Path]) -> None:
    """The clips that a spreadsheet names, any that have gone missing, and then the sample."""
    paths = {video.whole.source_id: video.path for video in videos}
    lost = {
        clip.window: paths[clip.window.source_id]
        for clip in context.clips.values()
        if clip.window
        and clip.window.source_id in paths
        and not (context.build_store.folder / clip.path).exists()
    }
    failed: set[str] = set()
    new = {w: path for w, path in named.items() if w.clip_file not in context.clips}
    for window, thumbnails in _cut(context, lost | new, failed):
        if window in new and thumbnails is None:
            context.name_and_skip(f"{new[window]} is blank from {window.start_s:g} s")
        elif window in new:
            context.put_clip(Clip(window.clip_file, _clip_path(window), window))
    seen = [_decoded(clip.look) for clip in context.clips.values() if clip.look]
    while due := due_windows(context, videos, failed):
        for window, thumbnails in _cut(context, due, failed):
            if thumbnails is not None and not _seen_before(thumbnails, seen):
                seen.append(thumbnails)
                look = base64.b64encode(thumbnails.tobytes()).decode()
                context.put_clip(
                    Clip(window.clip_file, _clip_path(window), window, look, sampled=True)
                )
                continue
            context.skip(window.clip_file, Skip("blank" if thumbnails is None else "duplicate", ""))
            (context.build_store.folder / _clip_path(window)).unlink()
    if windows := [clip.window for clip in context.clips.values() if clip.window]:
        write_timestamps(context.build_store.folder / TIMESTAMPS_FILE, windows)


def _cut(
    context: BuildContext, due: dict[Window, Path], failed: set[str]
) -> Iterator[tuple[Window, NDArray[np.uint8] | None]]:
    """In the order given, so that the same one of two duplicates stays on any machine."""
    tasks = [
        Task(context.build_store.folder / _clip_path(window), window, due[window]) for window in due
    ]
    outcomes = {
        outcome.task: outcome for outcome in _run(context, "Cutting clips", make_clip, tasks)
    }
    for done, task in enumerate(tasks, 1):
        if outcomes[task].state is State.FAILED:
            failed.add(task.window.clip_file)
            context.name_and_skip(outcomes[task].remark)
        else:
            yield task.window, _thumbnails(task.path)
        context.listener.progress("Comparing clips", done, len(tasks))


def _run(context: BuildContext, stage: str, work: Work, tasks: list[Task]) -> Iterator[Outcome]:
    with closing(run_tasks(work, tasks, default_workers())) as running:
        for done, outcome in enumerate(running, 1):
            context.listener.progress(stage, done, len(tasks))
            yield outcome


def _clip_path(window: Window) -> str:
    return f"clips/{SOURCE}/{window.clip_file}"


def _thumbnails(path: Path) -> NDArray[np.uint8] | None:
    """Thumbnails of its first, middle and last frames; None if half or more of it is blank."""
    images = load_video(path, FPS).images()
    shown = [image for image in images if not frame_is_blank(image)]
    if 2 * len(shown) <= len(images):
        return None
    three = (shown[0], shown[len(shown) // 2], shown[-1])
    small = [image.convert("L").resize(_THUMBNAIL, Image.Resampling.BOX) for image in three]
    return np.stack([np.asarray(image).ravel() for image in small])


def _decoded(look: str) -> NDArray[np.uint8]:
    return np.frombuffer(base64.b64decode(look), np.uint8).reshape(3, -1)


def _seen_before(thumbnails: NDArray[np.uint8], seen: list[NDArray[np.uint8]]) -> bool:
    """Whether one clip has a like frame for each of these, at any brightness."""
    if not seen:
        return False
    frames = np.stack([thumbnails, *seen]).astype(np.float32)
    frames -= frames.mean(axis=2, keepdims=True)
    frames /= np.linalg.norm(frames, axis=2, keepdims=True) + 1e-6
    likeness = frames[1:] @ frames[0].T
    return bool((likeness.max(axis=1).min(axis=1) >= _SAME_FROM).any())
