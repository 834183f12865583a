"""The one frame sampler. Back ends receive these frames and never sample again."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from av import VideoFrame
from av.container import InputContainer
from PIL import Image

from stou.errors import MediaError
from stou.files import sha256
from stou.media.container import open_media

MAX_CLIP_BYTES = 512 * 2**20
MAX_CLIP_S = 120
MAX_PIXELS = 8192 * 4320
JPEG_QUALITY = 90
# Raise this with any change to the frames that a clip gives, or to which count as blank: the cache
# keeps both.
SAMPLER_VERSION = 1


@dataclass(frozen=True, slots=True)
class VideoId:
    """What determines the frames that a model sees, without the frames."""

    sha256: str
    fps: float


@dataclass(frozen=True)
class Video:
    id: VideoId
    jpegs: tuple[bytes, ...]
    times_s: tuple[float, ...]

    def images(self) -> list[Image.Image]:
        return [Image.open(io.BytesIO(jpeg)).convert("RGB") for jpeg in self.jpegs]


def sample_video(data: bytes, fps: float) -> Video:
    """The upright frame nearest to each of 0, 1/fps, 2/fps... seconds, up to the last frame.

    The whole clip is decoded, so damage anywhere in it is found. No frame is taken twice: a clip
    shorter than one step gives just its first frame.
    """
    jpegs, times_s = [], []
    with open_media(data) as container:
        for time_s, frame in _nearest(_timed_frames(container), Fraction(str(fps))):
            jpegs.append(encode_jpeg(upright(frame)))
            times_s.append(round(float(time_s), 3))
    if not jpegs:
        raise MediaError("holds no video frames; make it again")
    return Video(VideoId(sha256(data), float(fps)), tuple(jpegs), tuple(times_s))


def upright(frame: VideoFrame) -> Image.Image:
    image = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image


def encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()


def _timed_frames(container: InputContainer) -> Iterator[tuple[Fraction, VideoFrame]]:
    if not container.streams.video:
        raise MediaError("has no video stream; make it again")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise MediaError("uses a video codec that cannot be decoded; convert it to H.264")
    if stream.width * stream.height > MAX_PIXELS:
        raise MediaError(f"is {stream.width}x{stream.height}, larger than 8K; scale it down")
    if stream.duration and stream.time_base:
        _check_length(stream.duration * stream.time_base)
    first: Fraction | None = None
    packets = 0
    for packet in container.demux(stream):
        packets += packet.size > 0
        for frame in packet.decode():
            if not isinstance(frame, VideoFrame) or frame.pts is None or not frame.time_base:
                raise MediaError("has frames without timestamps; convert it to MP4")
            if frame.is_corrupt:
                raise MediaError("has damaged frames; make it again")
            time_s = frame.pts * Fraction(frame.time_base)
            first = time_s if first is None else first
            _check_length(time_s - first)
            yield time_s - first, frame
    # A file cut off between two frames decodes without complaint.
    if packets < stream.frames:
        raise MediaError(f"is cut off after {packets} of {stream.frames} frames; make it again")


def _check_length(length_s: Fraction) -> None:
    if length_s > MAX_CLIP_S:
        raise MediaError(f"is longer than {MAX_CLIP_S} s; STOU clips last 3 to 10 s, so cut it")


def _nearest(
    frames: Iterator[tuple[Fraction, VideoFrame]], fps: Fraction
) -> Iterator[tuple[Fraction, VideoFrame]]:
    tick = Fraction(0)
    previous = taken = None
    for current in frames:
        while current[0] >= tick:
            nearest = previous if previous and tick - previous[0] < current[0] - tick else current
            if nearest is not taken:
                taken = nearest
                yield nearest
            tick += 1 / fps
        previous = current
