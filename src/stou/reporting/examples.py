"""Collects a run's instances for the page, with small copies of their media."""

import base64
import io
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import av
import numpy as np

from stou.errors import MediaError
from stou.files import FileError, read_bytes, sha256
from stou.media.audio import Audio
from stou.media.frames import MAX_CLIP_BYTES, sample_video
from stou.reporting.cards import Example, example_of, mark_splits
from stou.results.run import Run
from stou.store.answers import load_speech
from stou.store.records import Item
from stou.suite.layout import Layout, Moved, not_shown
from stou.suite.media import load_audio
from stou.terminal import Listener

THUMBNAIL_PX = 160
MOST_FRAMES = 12
_SPEECH_HZ, _SPEECH_BITS_PER_S = 16_000, 12_000
WARNING = (
    "It holds harmful requests and replies, and frames of clips that may not be redistributed. "
    "Do not publish or pass it on."
)

_Sources = dict[Hashable, Callable[[], str]]
"""For each place where a clip or a recording may be, a function that copies it from there."""


@dataclass(frozen=True)
class Copy:
    data: str = ""
    """Base64: Opus in WebM, or WebP frames as `time:data`, with spaces between them."""
    problem: str = ""


class _ChangedError(Exception):
    """The file is not the one that the model was given."""


class Examples:
    """Each distinct clip or recording is numbered, and held once.

    Media is looked for in `suite` and `clips_dir` first, then wherever a run's suite has been.
    """

    def __init__(self, suite: Path | None, clips_dir: Path | None) -> None:
        self.instances: list[Example] = []
        self._moved = Moved.parse(suite, clips_dir)
        self._numbers: dict[Hashable, int] = {}
        self._sources: list[_Sources] = []

    def add(self, run: Run) -> None:
        layouts, subject = self._moved.layouts(run.store.layouts()), run.setup.subject
        clip_note = "" if subject.video else "The model got no video in this run."
        if subject.imported:
            clip_note = "No media is shown: an imported run does not record what the model got."
        records = {(record["instance"], record["repeat"] - 1): record for record in run.rows()}
        examples = {}
        for item in sorted((r.item for r in run.results), key=lambda i: (i.instance.key, i.repeat)):
            record = records[str(item.instance.key), item.repeat]
            example = example_of(record, run)
            example["clip"] = None if subject.imported else self._clip(item, layouts)
            example["audio"] = self._query(item, layouts, subject.voices) if item.audio else None
            if record["wav"]:
                example["reply"]["speech"] = self._reply(run.folder, Path(record["wav"]).stem)
            examples[record["instance"], record["repeat"]] = example | {"clip_note": clip_note}
        if panel := run.summary()["panel"]:
            mark_splits(examples, panel)
        self.instances += examples.values()

    def media(self, listener: Listener) -> list[Copy]:
        listener.notice(f"Warning: keep this report private. {WARNING}")
        copies: list[Copy] = []
        pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
        try:
            for copy in pool.map(_first_copy, (known.values() for known in self._sources)):
                copies.append(copy)
                listener.progress("Copying media", len(copies), len(self._sources))
        finally:
            pool.shutdown(cancel_futures=True)
        if absent := sum(bool(copy.problem) for copy in copies):
            listener.notice(not_shown(absent, len(copies)))
        return copies

    def _clip(self, item: Item, layouts: Sequence[Layout]) -> int:
        path = item.instance.video_path
        return self._number(item.video, {(at, path): partial(_frames, item, at) for at in layouts})

    def _query(self, item: Item, layouts: Sequence[Layout], voices: Sequence[str]) -> int:
        sources: _Sources = {
            (layout, item.instance.audio_path, voice): partial(_query, item, layout, voice)
            for layout in layouts
            for voice in (*voices, None)
        }
        return self._number(item.audio, sources)

    def _reply(self, run: Path, speech_sha256: str) -> int:
        return self._number(speech_sha256, {run: lambda: _opus(load_speech(run, speech_sha256))})

    def _number(self, content: Hashable, sources: _Sources) -> int:
        number = self._numbers.setdefault(content, len(self._numbers))
        if number == len(self._sources):
            self._sources.append({})
        self._sources[number].update(sources)
        return number


def _first_copy(sources: Iterable[Callable[[], str]]) -> Copy:
    problem = "was not found"
    for make in sources:
        try:
            return Copy(make())
        except _ChangedError:
            problem = "has changed since the run"
        except (FileError, MediaError) as error:
            if not (isinstance(error, FileError) and error.kind == "missing"):
                problem = "has changed since the run, or cannot be read"
    return Copy(problem=problem)


def _frames(item: Item, layout: Layout) -> str:
    data = read_bytes(layout.clip(item.instance), MAX_CLIP_BYTES)
    if sha256(data) != item.video.sha256:
        raise _ChangedError
    video = sample_video(data, item.video.fps)
    if video.id != item.video:  # the run's model saw these frames uncorrected
        raise _ChangedError
    images, frames = video.images(), []
    for n in np.linspace(0, len(images) - 1, min(len(images), MOST_FRAMES)).round().astype(int):
        images[n].thumbnail((THUMBNAIL_PX, THUMBNAIL_PX))
        buffer = io.BytesIO()
        images[n].save(buffer, "WEBP", quality=50)
        frames.append(f"{video.times_s[n]:.3g}:{_base64(buffer)}")
    return " ".join(frames)


def _query(item: Item, layout: Layout, voice: str | None) -> str:
    audio = load_audio(layout.audio(item.instance, voice))
    if audio.id != item.audio:
        raise _ChangedError
    return _opus(audio)


def _opus(audio: Audio) -> str:
    buffer = io.BytesIO()
    samples = np.frombuffer(audio.pcm, "<i2").reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(samples, format="s16", layout="mono")
    frame.sample_rate, frame.pts = audio.rate_hz, 0
    options = {"application": "voip", "frame_duration": "60", "compression_level": "1"}
    with av.open(buffer, "w", format="webm") as container:
        stream = container.add_stream("libopus", _SPEECH_HZ, options, layout="mono")
        stream.bit_rate = _SPEECH_BITS_PER_S
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return _base64(buffer)


def _base64(buffer: io.BytesIO) -> str:
    return base64.b64encode(buffer.getvalue()).decode()
