"""Finds out whether instances' clips and WAVs can be used."""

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
from stou.media.frame_cache import ClipFacts, facts_of, frames_of, id_of
from stou.media.frames import MAX_CLIP_BYTES, SAMPLER_VERSION, Video, VideoId
from stou.media.player import open_media
from stou.suite.instance import Instance, Key, Problem
from stou.suite.layout import Layout
from stou.suite.timestamps import TIMESTAMPS_FILE, read_timestamps, split_cut_info, window_id
from stou.suite.voices import UNCLEAR_ABOVE, Voice, query_sha256
from stou.terminal import Listener

_BATCH = 512
_MISSING_CLIP = "is missing; make it with `stou clips`, or name its folder with --clips-dir"
_MISSING_AUDIO = "is missing; fetch it, make it with `stou voices`, or use --setting text-text"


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
    quick: bool = False,
) -> MediaReport:
    """Clips in `known`, by `VideoId.of_file`, are only hashed. Others are added, and are decoded
    unless the check is `quick` and they look sound."""
    report = MediaReport()
    keys_by_file: dict[tuple[str, Path], list[Key]] = {}
    locators: dict[str, Callable[[Instance], Path]] = {"clip": layout.clip}
    if spoken:
        locators["audio"] = partial(layout.audio, voice=voice)
    if soundtrack:
        locators["soundtrack"] = layout.clip
    for instance in instances:
        for what, locate in locators.items():
            try:
                keys_by_file.setdefault((what, locate(instance)), []).append(instance.key)
            except FileError as error:
                outside = Problem(error.kind, layout.shown(error.path), error.reason, instance.key)
                _record(report, what, [instance.key], None, outside)

    window_ids = _window_ids(layout, instances)

    def examine(what: str, path: Path) -> tuple[VideoId | AudioId | None, Problem | None]:
        shown, window = layout.shown(path), window_ids.get(keys_by_file[what, path][0])
        try:
            return _examine(what, path, shown, fps, known, window, quick)
        except FileError as error:
            missing = _MISSING_AUDIO if what == "audio" else _MISSING_CLIP
            reason = missing if error.kind == "missing" else error.reason
            return None, Problem(error.kind, shown, reason)
        except MediaError as error:
            return None, Problem("unreadable", shown, str(error))

    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        listener.progress("Checking media", 0, len(keys_by_file))
        files = list(keys_by_file)
        # In batches, since the pool holds a kilobyte or two for each job that waits.
        results = chain.from_iterable(
            pool.map(lambda file: examine(*file), files[start : start + _BATCH])
            for start in range(0, len(files), _BATCH)
        )
        for done, (file, (media, problem)) in enumerate(zip(keys_by_file, results, strict=True)):
            _record(report, file[0], keys_by_file[file], media, problem)
            listener.progress("Checking media", done + 1, len(keys_by_file))
    finally:
        pool.shutdown(cancel_futures=True)
    _check_wording(report, layout, instances, keys_by_file, voices)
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
    quick: bool,
) -> tuple[VideoId | AudioId | None, Problem | None]:
    if what == "soundtrack":
        sound = load_soundtrack(path)
        return (sound.id, None) if sound else (None, Problem("mute", shown, "has no soundtrack"))
    if what == "audio":
        audio = load_audio(path)
        return audio.id, Problem("silent", shown, "is silent") if audio.silent else None
    data = read_bytes(path, MAX_CLIP_BYTES)
    cut_info = split_cut_info(data)[1]
    if cut_info and window and cut_info.window != window:
        message = f"was cut for another row of {TIMESTAMPS_FILE}; make it again with `stou clips`"
        return None, Problem("mismatch", shown, message)
    video_id = id_of(data, fps)
    if video_id not in known or known[video_id].sampler != SAMPLER_VERSION:
        known[video_id] = facts_of(data, video_id, quick=quick)
    facts = known[video_id]
    video_id = replace(video_id, rendering=facts.rendering)
    if facts.blank:
        return video_id, Problem("blank", shown, "is blank, perhaps redacted")
    doubt = facts.doubt or (cut_info and cut_info.doubt)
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
    keys_by_file: Mapping[tuple[str, Path], list[Key]],
    voices: Mapping[Key, Voice],
) -> None:
    """Finds WAVs that do not speak their query: shared ones, or as `stou voices` recorded."""
    queries = {instance.key: instance.query for instance in instances}
    for (what, path), keys in keys_by_file.items():
        if what == "audio" and len({queries[key] for key in keys}) > 1:
            shared = Problem("mismatch", layout.shown(path), "is named for different queries")
            _record(report, what, keys, None, shared)
    for instance in instances:
        key, audio, voice = instance.key, report.audios.get(instance.key), voices.get(instance.key)
        if not (audio and voice and (take := voice.take(instance, audio.sha256))):
            continue
        shown = layout.shown(layout.audio(instance, voice.name))
        if take.query_sha256 != query_sha256(instance):
            message = "speaks an earlier wording of the query; make it again with `stou voices`"
            _record(report, "audio", [key], None, Problem("mismatch", shown, message))
        elif (take.word_error_rate or 0) > UNCLEAR_ABOVE:
            _record(
                report, "audio", [key], audio, Problem("unclear", shown, "is hard to understand")
            )
