"""Encodes MP4 in memory: a cut clip, or the sampled frames for a service that takes only files."""

import io
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import av
import numpy as np
from av.video.frame import PictureType
from numpy.typing import NDArray

from stou.media.frames import Video
from stou.media.player import Filters, Step, check_size

# Larger files buy speed; benchmarks/cutting.py weighs the two. At this preset B-frames and
# weighted prediction gain nothing on a moving camera, and CABAC slows every later decode too.
_X264 = {"preset": "superfast", "crf": "22", "x264-params": "bframes=0:weightp=0:cabac=0"}
_AAC = {"aac_coder": "fast", "b": "128k"}
_COLOUR_TAGS = ("color_range", "colorspace", "color_primaries", "color_trc")
_TURNS: dict[int, list[Step]] = {
    0: [],
    90: [("transpose", "cclock")],
    180: [("hflip", None), ("vflip", None)],
    270: [("transpose", "clock")],
}

Stereo = NDArray[np.float32]
"""Two rows of samples from -1 to 1."""


@dataclass(frozen=True)
class Cut:
    mp4: bytes
    frames: int
    frozen_s: float
    """The longest time for which one picture is repeated, because the source has no other."""


class ClipEncoder:
    """Takes one picture per tick of `fps`, then the sound."""

    def __init__(self, fps: Fraction, audio_rate_hz: int | None) -> None:
        self.frames = 0
        self._fps = fps
        self._buffer = io.BytesIO()
        self._container = av.open(self._buffer, "w", format="mp4")
        self._video = self._container.add_stream("libx264", fps, options=dict(_X264))
        # Clips are cut in parallel, and one thread gives the same bytes on every run.
        self._video.codec_context.thread_count = 1
        self._audio = None
        if audio_rate_hz:
            self._audio = self._container.add_stream("aac", audio_rate_hz, options=dict(_AAC))
        self._filters = Filters()
        self._fitting: list[Step] = []
        self._last: tuple[av.VideoFrame, av.VideoFrame] | None = None
        self._repeats = self._most_repeats = 0

    def add(self, picture: av.VideoFrame, rotation: int = 0) -> None:
        """`rotation` is the counterclockwise turn, in degrees, that makes `picture` upright."""
        if self._last and self._last[0] is picture:
            frame = self._last[1]
            self._repeats += 1
            self._most_repeats = max(self._most_repeats, self._repeats)
        else:
            frame = self._filters.apply(picture, self._steps(picture, rotation % 360))
            self._last, self._repeats = (picture, frame), 0
        if self.frames == 0:
            self._video.width, self._video.height = frame.width, frame.height
            self._video.pix_fmt = frame.format.name
            for tag in _COLOUR_TAGS:
                setattr(self._video.codec_context, tag, getattr(frame, tag))
            self._fitting = _fitting(frame)
        frame.pts, frame.time_base = self.frames, 1 / self._fps
        frame.pict_type = PictureType.NONE  # or x264 would obey the source's frame types
        self._container.mux(self._video.encode(frame))
        self.frames += 1

    def finish(self, sound: Stereo | None = None) -> Cut:
        self._container.mux(self._video.encode(None))
        if self._audio is not None and sound is not None:
            samples = av.AudioFrame.from_ndarray(sound, format="fltp", layout="stereo")
            samples.sample_rate, samples.pts = self._audio.rate, 0
            self._container.mux(self._audio.encode(samples))
            self._container.mux(self._audio.encode(None))
        self._container.close()
        return Cut(self._buffer.getvalue(), self.frames, float(self._most_repeats / self._fps))

    def _steps(self, picture: av.VideoFrame, rotation: int) -> list[Step]:
        check_size(picture.width, picture.height)
        # 4:2:0, which every player takes, needs even sizes. Cropping a line blurs nothing.
        steps: list[Step] = [("crop", f"{picture.width & ~1}:{picture.height & ~1}:0:0")]
        if picture.format.is_rgb:
            steps += [("scale", "out_color_matrix=bt601:out_range=tv"), ("format", "yuv420p")]
        angle = f"{-rotation}*PI/180"
        tilt = f"{angle}:bitand(rotw({angle}),-2):bitand(roth({angle}),-2)"
        steps += _TURNS.get(rotation, [("rotate", tilt)])
        return steps + (self._fitting or [("format", "yuv420p|yuvj420p")])


def _fitting(first: av.VideoFrame) -> list[Step]:
    """Ego4D videos are joined from parts, which need not match in size or in colour coding."""
    size = f"{first.width}:{first.height}"
    colours = f"out_color_matrix={int(first.colorspace)}:out_range={int(first.color_range)}"
    return [
        ("scale", f"{size}:{colours}:force_original_aspect_ratio=decrease:force_divisible_by=2"),
        ("format", first.format.name),
        ("pad", f"{size}:-1:-1"),
    ]


class SoundTrack:
    """Lays blocks of samples on a timeline by their timestamps; what none covers is silence."""

    def __init__(self, length_s: Fraction, rate_hz: int) -> None:
        self.samples: Stereo = np.zeros((2, max(1, round(length_s * rate_hz))), np.float32)
        self._rate_hz = rate_hz
        self._next: int | None = None

    def place(self, at_s: float, block: Stereo) -> None:
        start = round(at_s * self._rate_hz)
        # Timestamps jitter, and following them to the sample would put a click between blocks.
        if self._next is not None and abs(start - self._next) < self._rate_hz // 200:
            start = self._next
        self._next = start + block.shape[1]
        first, last = max(start, 0), min(self._next, self.samples.shape[1])
        if first < last:
            self.samples[:, first:last] = block[:, first - start : last - start]


@lru_cache(maxsize=8)
def slideshow(video: Video) -> bytes:
    """Holds our frames and no sound, so however a provider samples it, it finds only those."""
    images = video.images()
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        rate = Fraction(str(video.id.fps))
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast", "crf": "18"})
        width, height = images[0].width & ~1, images[0].height & ~1  # 4:2:0 needs even sizes
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        # BT.601, as the frames are converted. Many decoders take an untagged HD video for BT.709.
        stream.codec_context.colorspace = 6
        for image in images:
            picture = av.VideoFrame.from_image(image.crop((0, 0, width, height)))  # type: ignore[no-untyped-call]
            container.mux(stream.encode(picture))
        container.mux(stream.encode(None))
    return buffer.getvalue()
