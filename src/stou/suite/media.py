"""Finds out whether instances' clips and WAVs can be used, by decoding every one of them."""

import os
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

from stou.errors import MediaError
from stou.files import FileError, read_bytes
from stou.media.audio import MAX_AUDIO_BYTES, Audio, AudioId, decode_audio
from stou.media.container import open_media
from stou.media.frame_cache import ClipFacts, facts_of, frames_of, id_of
from stou.media.frames import MAX_CLIP_BYTES, SAMPLER_VERSION, Video, VideoId
from stou.suite.instance import Instance, Key, Problem
from stou.suite.layout import Layout
from stou.suite.timestamps import TIMESTAMPS_FILE, read_timestamps, split_receipt, window_id
from stou.suite.voices import UNCLEAR_ABOVE, Voice, query_sha256
from stou.terminal import Listener

_BATCH = 512
_REMEDY = {
    "clip": "is missing; make it with `stou clips`, or name its folder with --clips-dir",
    "audio": "is missing; fetch it, make it with `stou voices`, or use --setting text-text",
}


@dataclass
class MediaReport:
    videos: dict[Key, VideoId] = field(default_factory=dict)
    audios: dict[Key, AudioId] = field(default_factory=dict)
    soundtracks: dict[Key, AudioId] = field(default_factory=dict)
    problems: dict[Key, list[Problem]] = field(default_factory=dict)
    cautions: dict[Key, list[Problem]] = field(default_factory=dict)
    """Media that decodes, but may not show or say what it should."""


def load_video(path: Path, fps: float) -> Video:
    data = read_bytes(path, MAX_CLIP_BYTES)
    return frames_of(data, id_of(data, fps))


def load_audio(path: Path) -> Audio:
    return decode_audio(read_bytes(path, MAX_AUDIO_BYTES))


def load_soundtrack(path: Path) -> Audio | None:
    data = read_bytes(path, MAX_CLIP_BYTES)
    with open_media(data) as container:
        has_sound = bool(container.streams.audio)
    return decode_audio(data) if has_sound else None


def check_media(
    layout: Layout,
    instances: Sequence[Instance],
    listener: Listener,
    known: MutableMapping[VideoId, ClipFacts],
    *,
    fps: float,
    spoken: bool,
    voice: str | None = None,
    voices: Mapping[Key, Voice],
    soundtrack: bool = False,
) -> MediaReport:
    """Clips whose bytes are in `known` are only hashed; the others are decoded and added to it.

    Its keys are each `VideoId.of_file`.
    """
    report = MediaReport()
    users: dict[tuple[str, Path], list[Key]] = {}
    locators: dict[str, Callable[[Instance], Path]] = {"clip": layout.clip}
    if spoken:
        locators["audio"] = partial(layout.audio, voice=voice)
    if soundtrack:
        locators["soundtrack"] = layout.clip
    for instance in instances:
        for what, locate in locators.items():
            try:
                users.setdefault((what, locate(instance)), []).append(instance.key)
            except FileError as error:
                escape = Problem(error.kind, layout.shown(error.path), error.reason, instance.key)
                report.problems.setdefault(instance.key, []).append(escape)

    window_ids = _window_ids(layout, instances)

    def examine(what: str, path: Path) -> tuple[VideoId | AudioId | None, Problem | None]:
        try:
            return _examine(
                what, path, layout.shown(path), fps, known, window_ids.get(users[what, path][0])
            )
        except FileError as error:
            reason = _REMEDY.get(what, _REMEDY["clip"]) if error.kind == "missing" else error.reason
            return None, Problem(error.kind, layout.shown(path), reason)
        except MediaError as error:
            return None, Problem("unreadable", layout.shown(path), str(error))

    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        listener.progress("Checking media", 0, len(users))
        files = list(users)
        # In batches, since the pool holds a kilobyte or two for each job that waits.
        results = chain.from_iterable(
            pool.map(lambda file: examine(*file), files[start : start + _BATCH])
            for start in range(0, len(files), _BATCH)
        )
        for done, (file, (media, problem)) in enumerate(zip(users, results, strict=True)):
            _record(report, file[0], users[file], media, problem)
            listener.progress("Checking media", done + 1, len(users))
    finally:
        pool.shutdown(cancel_futures=True)
    _check_wording(report, layout, instances, users, voices)
    return report


def _window_ids(layout: Layout, instances: Sequence[Instance]) -> dict[Key, str]:
    try:
        windows, _ = read_timestamps(layout.root / TIMESTAMPS_FILE)
    except FileError:
        return {}  # a run does not need the file, and `stou validate` reports it
    ids = {(window.source, window.clip_file): window_id(window) for window in windows}
    return {i.key: found for i in instances if (found := ids.get((i.source, i.clip_file)))}


def _examine(
    what: str,
    path: Path,
    shown: str,
    fps: float,
    known: MutableMapping[VideoId, ClipFacts],
    window: str | None,
) -> tuple[VideoId | AudioId | None, Problem | None]:
    if what == "soundtrack":
        sound = load_soundtrack(path)
        return (sound.id, None) if sound else (None, Problem("mute", shown, "has no soundtrack"))
    if what == "audio":
        audio = load_audio(path)
        return audio.id, Problem("silent", shown, "is silent") if audio.silent else None
    data = read_bytes(path, MAX_CLIP_BYTES)
    receipt = split_receipt(data)[1]
    if receipt and window and receipt.window != window:
        message = f"was cut for another row of {TIMESTAMPS_FILE}; make it again with `stou clips`"
        return None, Problem("mismatch", shown, message)
    video_id = id_of(data, fps)
    if video_id not in known or known[video_id].sampler != SAMPLER_VERSION:
        known[video_id] = facts_of(data, video_id)
    facts = known[video_id]
    video_id = replace(video_id, rendering=facts.rendering)
    if facts.blank:
        return video_id, Problem("blank", shown, "is blank, perhaps redacted")
    doubt = facts.doubt or (receipt and receipt.doubt)
    return video_id, Problem("display", shown, doubt) if doubt else None


def _record(
    report: MediaReport,
    what: str,
    keys: list[Key],
    media: VideoId | AudioId | None,
    problem: Problem | None,
) -> None:
    for key in keys:
        if isinstance(media, VideoId):
            report.videos[key] = media
        elif isinstance(media, AudioId):
            (report.audios if what == "audio" else report.soundtracks)[key] = media
        if problem:
            usable = media or problem.kind == "mute"
            (report.cautions if usable else report.problems).setdefault(key, []).append(problem)


def _check_wording(
    report: MediaReport,
    layout: Layout,
    instances: Sequence[Instance],
    users: Mapping[tuple[str, Path], list[Key]],
    voices: Mapping[Key, Voice],
) -> None:
    """Finds WAVs that cannot be speaking their instance's query."""
    queries = {instance.key: instance.query for instance in instances}
    for (what, path), keys in users.items():
        if what == "audio" and len({queries[key] for key in keys}) > 1:
            shared = Problem("mismatch", layout.shown(path), "is named for different queries")
            _record(report, what, keys, None, shared)
    for instance in instances:
        if instance.key in report.audios and instance.key in voices:
            _check_take(report, layout, instance, voices[instance.key])


def _check_take(report: MediaReport, layout: Layout, instance: Instance, voice: Voice) -> None:
    """Applies what `stou voices` recorded about this WAV."""
    key, take = instance.key, voice.take(instance, report.audios[instance.key].sha256)
    if take is None:
        return
    shown = layout.shown(layout.audio(instance, voice.name))
    if take.query_sha256 != query_sha256(instance):
        message = "speaks an earlier wording of the query; make it again with `stou voices`"
        report.problems.setdefault(key, []).append(Problem("mismatch", shown, message))
    elif (take.word_error_rate or 0) > UNCLEAR_ABOVE:
        report.cautions.setdefault(key, []).append(
            Problem("unclear", shown, "is hard to understand")
        )
