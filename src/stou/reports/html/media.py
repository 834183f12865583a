"""Small copies of the media that a run used, and never of any other."""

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
from stou.listener import Listener
from stou.media.audio import Audio
from stou.media.frames import MAX_CLIP_BYTES, sample_video
from stou.release.layout import Layout
from stou.release.media import load_audio
from stou.store.records import Item
from stou.store.speech import load_speech

THUMBNAIL_PX = 160
MOST_FRAMES = 12
_SPEECH_HZ, _SPEECH_BITS_PER_S = 16_000, 12_000


@dataclass(frozen=True)
class Copy:
    data: str = ""
    """Base64: Opus in WebM, or WebP frames as `time:data`, with spaces between them."""
    problem: str = ""


class _ChangedError(Exception):
    pass


class Shelf:
    """Numbers each distinct clip and recording, so that the page holds it once."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._sources: list[dict[Hashable, Callable[[], str]]] = []

    def clip(self, item: Item, layouts: Sequence[Layout]) -> int:
        path = item.instance.video_path
        sources = {(layout, path): partial(_frames, item, layout) for layout in layouts}
        return self._add(item.video, sources.items())

    def query(self, item: Item, layouts: Sequence[Layout], voices: Sequence[str]) -> int:
        sources = {
            (layout, item.instance.audio_path, voice): partial(_query, item, layout, voice)
            for layout in layouts
            for voice in (*voices, None)
        }
        return self._add(item.audio, sources.items())

    def reply(self, run: Path, speech_sha256: str) -> int:
        return self._add(speech_sha256, [(run, lambda: _opus(load_speech(run, speech_sha256)))])

    def copies(self, listener: Listener) -> list[Copy]:
        copies: list[Copy] = []
        pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
        try:
            for copy in pool.map(_first_copy, (known.values() for known in self._sources)):
                copies.append(copy)
                listener.progress("Copying media", len(copies), len(self._sources))
        finally:
            pool.shutdown(cancel_futures=True)
        return copies

    def _add(self, content: Hashable, sources: Iterable[tuple[Hashable, Callable[[], str]]]) -> int:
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
