"""The one frame sampler. Back ends receive these frames and never sample again."""

import gc
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TypeVar

import av
import numpy as np
from av import VideoFrame, VideoStream
from av.container import InputContainer
from PIL import Image, ImageOps

from stou.errors import MediaError
from stou.files import sha256
from stou.media.player import RENDERING, Display, check_size, length_of, open_media, video_of

MAX_CLIP_BYTES = 512 * 2**20
MAX_CLIP_S = 120
JPEG_QUALITY = 90
# Raise this with any change to the frames that a clip gives, or to what is found out about it: the
# cache and each run keep both.
SAMPLER_VERSION = 2

_Frame = TypeVar("_Frame")


@dataclass(frozen=True, slots=True)
class VideoId:
    """What determines the frames that a model sees, without the frames."""

    sha256: str
    fps: float
    rendering: int = 0
    """Not 0 if the frames needed correcting, so that replies to uncorrected ones are not reused."""

    @property
    def of_file(self) -> "VideoId":
        """As far as it is known without decoding."""
        return replace(self, rendering=0)


@dataclass(frozen=True)
class Video:
    id: VideoId
    jpegs: tuple[bytes, ...]
    times_s: tuple[float, ...]
    doubt: str = ""
    """How the frames differ from what a player shows, if that cannot be mended."""

    def images(self) -> list[Image.Image]:
        return [Image.open(io.BytesIO(jpeg)).convert("RGB") for jpeg in self.jpegs]


def sample_video(data: bytes, fps: float) -> Video:
    """What a player shows nearest to each of 0, 1/fps, 2/fps... seconds, up to the last frame.

    The whole clip is decoded, so damage anywhere in it is found. No frame is taken twice: a clip
    shorter than one step gives just its first frame.
    """
    video = _sample(data, fps)
    if video.id.rendering:
        gc.collect()  # PyAV's filter graphs are reference cycles, and each holds several pictures
    return video


def _sample(data: bytes, fps: float) -> Video:
    jpegs, times_s, size = [], [], None
    with open_media(data) as container:
        stream = video_of(container)
        display = Display(stream)
        display.corrected = stream is not container.streams.video[0]
        frames = display.deinterlaced(_decoded(container, stream, display))
        for time_s, frame in nearest(_timed(frames), Fraction(str(fps))):
            image = _upright(display.shown(frame))
            size = size or image.size
            if image.size != size:  # a player keeps its window, and models take one size per video
                image, display.corrected = ImageOps.pad(image, size), True
            jpegs.append(encode_jpeg(image))
            times_s.append(round(float(time_s), 3))
    if not jpegs:
        raise MediaError("holds no video frames; make it again")
    video_id = VideoId(sha256(data), float(fps), RENDERING if display.corrected else 0)
    return Video(video_id, tuple(jpegs), tuple(times_s), display.doubt)


def _upright(frame: VideoFrame) -> Image.Image:
    image = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image


def encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()


def _decoded(
    container: InputContainer, stream: VideoStream, display: Display
) -> Iterator[VideoFrame]:
    check_size(stream.width, stream.height)
    if stream.duration and stream.time_base:
        _check_length(stream.duration * stream.time_base)
    kind = container.format.name.partition(",")[0]
    packets, end_s = 0, 0.0
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:
            end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        if packet.size:  # AVI numbers its frames, and stores none for a repeated picture
            packets = (packet.dts or 0) + 1 if kind == "avi" else packets + 1
        for frame in stream.decode(packet):
            if frame.is_corrupt:
                raise MediaError("has damaged frames; make it again")
            yield frame
    # A file cut off between two frames decodes without complaint. An MP4's index, unlike its count
    # of frames, covers its fragments and leaves out what its edit list hides.
    stated = len(stream.index_entries) if kind == "mov" else stream.frames
    if packets < stated:
        raise MediaError(f"is cut off after {packets} of {stated} frames; make it again")
    if kind == "matroska" and end_s + 1 < (stated_s := (container.duration or 0) / av.time_base):
        display.doubt = f"ends at {end_s:.1f} of its {stated_s:.1f} s, so it may be cut off"


def _timed(frames: Iterator[VideoFrame]) -> Iterator[tuple[Fraction, VideoFrame]]:
    first: Fraction | None = None
    for frame in frames:
        if frame.pts is None or not frame.time_base:
            raise MediaError("has frames without timestamps; convert it to MP4")
        time_s = frame.pts * Fraction(frame.time_base)
        first = time_s if first is None else first
        _check_length(time_s - first)
        yield time_s - first, frame


def _check_length(length_s: Fraction) -> None:
    if length_s > MAX_CLIP_S:
        raise MediaError(f"is longer than {MAX_CLIP_S} s; STOU clips last 3 to 10 s, so cut it")


def nearest(
    frames: Iterator[tuple[Fraction, _Frame]], fps: Fraction
) -> Iterator[tuple[Fraction, _Frame]]:
    """Of frames with their times, the one closest to each tick."""
    tick = Fraction(0)
    previous = taken = None
    for current in frames:
        while current[0] >= tick:
            closest = previous if previous and tick - previous[0] < current[0] - tick else current
            if closest is not taken:
                taken = closest
                yield closest
            tick += 1 / fps
        previous = current


# Averaging into tiles hides codec noise, yet keeps a lamp in a dark room.
_TILES = (64, 64)
_MAX_SPREAD = 4  # of 255


def frame_is_blank(image: Image.Image) -> bool:
    """Whether the frame is one flat colour, whichever it is."""
    tiles = np.asarray(image.resize(_TILES, Image.Resampling.BOX))
    return bool(np.ptp(tiles, axis=(0, 1)).max() <= _MAX_SPREAD)


def is_blank(video: Video) -> bool:
    """Whether every frame that a model would be shown is blank."""
    return all(frame_is_blank(image) for image in video.images())


@dataclass(frozen=True)
class ClipCheck:
    frames: int
    length_s: float
    sampled: int
    """Frames that a model is shown at one per second."""
    blank: int
    """Those of them that are one flat colour."""
    doubt: str = ""


def examine_clip(data: bytes) -> ClipCheck:
    """Raises `MediaError` unless every frame decodes."""
    sampled = sample_video(data, fps=1)
    blank = sum(map(frame_is_blank, sampled.images()))
    with open_media(data) as container:
        video = video_of(container)
        stated_s = float((video.duration or 0) * (video.time_base or 0))
        length_s = stated_s or length_of(container, video)
        return ClipCheck(video.frames, length_s, len(sampled.jpegs), blank, sampled.doubt)
