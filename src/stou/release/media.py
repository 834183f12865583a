"""Finds out whether instances' clips and WAVs can be used, by decoding every one of them."""

import os
from collections.abc import Callable, MutableMapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from stou.errors import MediaError
from stou.files import FileError, read_bytes, sha256
from stou.listener import Listener
from stou.media.audio import MAX_AUDIO_BYTES, Audio, AudioId, decode_audio
from stou.media.blank import is_blank
from stou.media.frames import MAX_CLIP_BYTES, Video, VideoId, sample_video
from stou.release.instance import Instance, Key, Problem
from stou.release.layout import Layout

_REMEDY = {
    "clip": "is missing; make it with `stou clips`, or name its folder with --clips-dir",
    "audio": "is missing; fetch it again, or choose another --voice",
}


@dataclass(frozen=True)
class ClipFacts:
    times_s: tuple[float, ...]
    blank: bool


@dataclass
class MediaReport:
    videos: dict[Key, VideoId] = field(default_factory=dict)
    audios: dict[Key, AudioId] = field(default_factory=dict)
    problems: dict[Key, list[Problem]] = field(default_factory=dict)
    cautions: dict[Key, list[Problem]] = field(default_factory=dict)
    """Media that decodes but shows or says nothing."""


def load_video(path: Path, fps: float) -> Video:
    return sample_video(read_bytes(path, MAX_CLIP_BYTES), fps)


def load_audio(path: Path) -> Audio:
    return decode_audio(read_bytes(path, MAX_AUDIO_BYTES))


def check_media(
    layout: Layout,
    instances: Sequence[Instance],
    listener: Listener,
    known: MutableMapping[VideoId, ClipFacts],
    *,
    fps: float,
    spoken: bool,
    voice: str | None = None,
) -> MediaReport:
    """Clips whose bytes are in `known` are only hashed; the others are decoded and added to it."""
    report = MediaReport()
    users: dict[tuple[str, Path], list[Key]] = {}
    locators: dict[str, Callable[[Instance], Path]] = {"clip": layout.clip}
    if spoken:
        locators["audio"] = partial(layout.audio, voice=voice)
    for instance in instances:
        for what, locate in locators.items():
            try:
                users.setdefault((what, locate(instance)), []).append(instance.key)
            except FileError as error:
                escape = Problem(error.kind, layout.shown(error.path), error.reason, instance.key)
                report.problems.setdefault(instance.key, []).append(escape)

    def examine(what: str, path: Path) -> tuple[VideoId | AudioId | None, Problem | None]:
        try:
            return _examine(what, path, layout.shown(path), fps, known)
        except FileError as error:
            reason = _REMEDY[what] if error.kind == "missing" else error.reason
            return None, Problem(error.kind, layout.shown(path), reason)
        except MediaError as error:
            return None, Problem("unreadable", layout.shown(path), str(error))

    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        listener.progress("Checking media", 0, len(users))
        results = pool.map(lambda file: examine(*file), users)
        for done, (keys, (media, problem)) in enumerate(zip(users.values(), results, strict=True)):
            _record(report, keys, media, problem)
            listener.progress("Checking media", done + 1, len(users))
    finally:
        pool.shutdown(cancel_futures=True)
    return report


def _examine(
    what: str, path: Path, shown: str, fps: float, known: MutableMapping[VideoId, ClipFacts]
) -> tuple[VideoId | AudioId, Problem | None]:
    if what == "audio":
        audio = load_audio(path)
        return audio.id, Problem("silent", shown, "is silent") if audio.silent else None
    data = read_bytes(path, MAX_CLIP_BYTES)
    video_id = VideoId(sha256(data), float(fps))
    if video_id not in known:
        video = sample_video(data, fps)
        known[video_id] = ClipFacts(video.times_s, is_blank(video))
    blank = known[video_id].blank
    return video_id, Problem("blank", shown, "is blank, perhaps redacted") if blank else None


def _record(
    report: MediaReport, keys: list[Key], media: VideoId | AudioId | None, problem: Problem | None
) -> None:
    for key in keys:
        if isinstance(media, VideoId):
            report.videos[key] = media
        elif isinstance(media, AudioId):
            report.audios[key] = media
        if problem:
            (report.cautions if media else report.problems).setdefault(key, []).append(problem)
