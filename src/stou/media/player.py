"""Opens untrusted media, and picks its tracks and corrects its frames as a player does.

Plain frames pass through untouched, so that the calls stored for them stay valid.
"""

import io
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain, groupby

import av
from av import VideoFrame, VideoStream
from av.container import InputContainer
from av.filter import Graph
from av.sidedata.sidedata import SideDataContainer
from av.stream import Disposition

from stou.errors import MediaError

# FFmpeg goes by content, not by name, and its playlist formats would open other files and URLs.
_FORMATS = "mov,mp4,matroska,webm,avi,mpegts,flv,wav,w64,aiff,caf,flac,mp3,aac,ogg"


@contextmanager
def open_media(data: bytes) -> Iterator[InputContainer]:
    """A container over `data`; any FFmpeg failure inside the block becomes a `MediaError`."""
    try:
        with av.open(
            io.BytesIO(data),
            "r",
            container_options={"format_whitelist": _FORMATS},
            metadata_errors="replace",
        ) as container:
            yield container
    except (av.FFmpegError, OSError) as error:
        raise MediaError(f"cannot be decoded ({error.strerror}); fetch or make it again") from None


def video_of(container: InputContainer) -> VideoStream:
    """The track that a player shows: the default one, or else the largest, and no cover art."""
    tracks = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not tracks:
        raise MediaError("has no video stream; fetch or make it again")
    if not (tracks := [s for s in tracks if s.codec_context is not None]):
        raise MediaError("uses a video codec that cannot be decoded; convert it to H.264")
    return max(
        tracks, key=lambda s: (bool(s.disposition & Disposition.default), s.width * s.height)
    )


def audio_of(container: InputContainer) -> av.AudioStream | None:
    """The track that a player plays: the default one, or else the first."""
    tracks = (s for s in container.streams.audio if s.codec_context is not None)
    return max(tracks, key=lambda s: bool(s.disposition & Disposition.default), default=None)


def length_of(container: InputContainer, video: av.VideoStream) -> float:
    """Where the video ends, counted from the start of the earliest stream."""
    if video.duration:
        end = (video.start_time or 0) + video.duration
    elif container.duration:
        return container.duration / av.time_base
    else:  # a browser's or a live recording states no length
        end = max(((p.pts or 0) + (p.duration or 0) for p in container.demux(video)), default=0)
    return float(end * (video.time_base or 0)) - (container.start_time or 0) / av.time_base


MAX_PIXELS = 8192 * 4320
RENDERING = 1
"""Marks frames and cut clips that were corrected. Raise it when a correction changes."""

Step = tuple[str, str | None]
"""A filter's name and its arguments."""

# Scaling to an even width leaves pixels such as 1280:1281, which nobody sees as stretched.
_SQUARE_WITHIN = 0.01
# The numbers are ITU-T H.273's codes for transfer functions, primaries and matrices.
_PQ, _HLG = 16, 18
# BT.2100's curves, from the signal ld(0) to light, where 1 is the reference white of 203 nits.
_HDR_LIGHT = {
    _PQ: "st(0,pow(ld(0),1/78.84375));"
    "10000/203*pow(max(ld(0)-0.8359375,0)/(18.8515625-18.6875*ld(0)),1/0.15930176)",
    _HLG: "1000/203*pow("
    "if(lt(ld(0),0.5),ld(0)*ld(0)/3,(exp((ld(0)-0.55991073)/0.17883277)+0.28466892)/12),1.2)",
}
_WIDE_PRIMARIES = {9: "bt2020", 11: "smpte431", 12: "smpte432"}
_OTHER_TRANSFERS = {8, 9, 10, 17}  # linear, two logarithmic ones, and digital cinema's
_KNOWN_MATRICES = {0, 1, 2, 4, 5, 6, 7, 9}
_CROP_ELEMENTS = (b"\x54\xcc", b"\x54\xdd", b"\x54\xbb", b"\x54\xaa")  # left, right, top, bottom
_DOLBY_PROFILE_5 = re.compile(rb"dvcC\x41\xed\x98..[\x0a\x0b]", re.DOTALL)
_COLOURS = "so its colours are wrong; export it as SDR"


class Display:
    """Corrects one stream's interlacing, colours and shape. Callers apply `frame.rotation`."""

    def __init__(self, stream: VideoStream) -> None:
        self.corrected = False
        """Whether any frame so far needed a correction."""
        self.doubt = ""
        """What is known to stay wrong, worded to follow the file's name."""
        self._pixel_aspect = stream.sample_aspect_ratio or Fraction(1)
        header = _matroska_header(stream)
        self._margins = [_number_in(header, element) for element in _CROP_ELEMENTS]
        if _DOLBY_PROFILE_5.search(header):
            self.doubt = f"is Dolby Vision profile 5, {_COLOURS}"
        if {name.lower(): tag for name, tag in stream.metadata.items()}.get("alpha_mode") == "1":
            self.doubt = "has a transparency layer that is not applied; export it without one"
        self._filters = Filters()

    def deinterlaced(self, frames: Iterable[VideoFrame]) -> Iterator[VideoFrame]:
        """Takes every decoded frame, since the filter draws on each one's neighbours."""
        for source, run in groupby(frames, lambda frame: frame.interlaced_frame and _source(frame)):
            if not source:
                yield from run
                continue
            self.corrected = True
            graph = _graph(str(source), [("bwdif", "mode=send_frame"), ("settb", "2*intb")])
            for frame in chain(run, [None]):
                graph.vpush(frame)
                with suppress(BlockingIOError, EOFError):
                    while True:
                        yield graph.vpull()

    def shown(self, frame: VideoFrame) -> VideoFrame:
        # Not `frame.side_data`, whose reference cycle keeps the picture until a full collection.
        side_data = {kind.name: bytes(note) for kind, note in SideDataContainer(frame).items()}  # type: ignore[call-arg]
        self.doubt = self.doubt or _doubt(frame, side_data)
        steps = [*_colour_steps(frame), *self._shape_steps(frame, side_data)]
        self.corrected |= bool(steps)
        return self._filters.apply(frame, steps) if steps else frame

    def _shape_steps(self, frame: VideoFrame, side_data: dict[str, bytes]) -> Iterator[Step]:
        left, right, top, bottom = self._margins
        width, height = frame.width, frame.height
        if any(self._margins) and left + right < width and top + bottom < height:
            width, height = width - left - right, height - top - bottom
            yield "crop", f"iw-{left + right}:ih-{top + bottom}:{left}:{top}"
        if abs(self._pixel_aspect - 1) > _SQUARE_WITHIN:
            width = max(2, 2 * round(width * self._pixel_aspect / 2))
            check_size(width, height)
            yield "scale", f"{width}:ih"
        if matrix := side_data.get("DISPLAYMATRIX"):
            a, b, _, c, d = struct.unpack_from("5i", matrix)
            # `rotation` tells where the top edge points, so a mirror leaves only up and down.
            if a * d < b * c:
                yield "vflip", None


class Filters:
    """Keeps its graph for as long as the steps and the kind of frame stay the same."""

    def __init__(self) -> None:
        self._last: tuple[str, list[Step], Graph] | None = None

    def apply(self, frame: VideoFrame, steps: list[Step]) -> VideoFrame:
        source = _source(frame)
        if not self._last or self._last[:2] != (source, steps):
            self._last = source, steps, _graph(source, steps)
        self._last[2].vpush(frame)
        return self._last[2].vpull()


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise MediaError(f"is {width}x{height}, larger than 8K; scale it down")


def _colour_steps(frame: VideoFrame) -> Iterator[Step]:
    if frame.colorspace not in _KNOWN_MATRICES:  # or FFmpeg would refuse to convert it
        yield "setparams", "colorspace=bt709"
    if any(part.is_alpha for part in frame.format.components) and _has_transparency(frame):
        yield from [("format", "gbrap"), ("premultiply", "inplace=1"), ("format", "gbrp")]
    light = _HDR_LIGHT.get(frame.color_trc)
    unstated = "bt2020" if light and frame.color_primaries != 1 else None
    primaries = _WIDE_PRIMARIES.get(frame.color_primaries, unstated)
    if light:
        # `scale` can do this too, but it first spends 7 s or more on a table for each clip.
        # Light up to half of white stays as it is, and all above it is eased into the other half.
        curve = (
            f"'st(0,clipval/maxval);st(1,({light}));"
            "maxval*pow(if(lt(ld(1),0.5),ld(1),1-0.25/ld(1)),1/2.2)+0.5'"
        )
        yield from [("format", "gbrp12le"), ("lutrgb", f"r={curve}:g={curve}:b={curve}")]
    if light or primaries:
        yield "crop", "bitand(iw,-2):bitand(ih,-2):0:0"  # `colorspace` takes only even sizes
        yield from [("scale", "out_color_matrix=bt709:out_range=tv"), ("format", "yuv444p10le")]
        if frame.color_trc == _HLG:
            # Its power of 1.2 is meant for brightness, and on each channel it deepens colours too.
            yield "hue", "s=0.85"
        source = f"iprimaries={primaries or 'bt709'}:itrc=gamma22"
        yield "colorspace", f"{source}:all=bt709:trc=gamma22:range=tv:format=yuv444p"
        yield "setparams", "color_trc=bt709"


def _has_transparency(frame: VideoFrame) -> bool:
    return bool(frame.to_ndarray(format="rgba")[..., 3].min() < 255)


def _doubt(frame: VideoFrame, side_data: dict[str, bytes]) -> str:
    # Each entry starts with its kind. Projection 4 is flat, and layouts 0 and 8 hold one view.
    if "SPHERICAL" in side_data and struct.unpack_from("i", side_data["SPHERICAL"])[0] != 4:
        return "is 360° or fisheye video, of which a player shows a part; export a flat view"
    if "STEREO3D" in side_data and struct.unpack_from("i", side_data["STEREO3D"])[0] not in (0, 8):
        return "is 3D video, and both eyes' views are sent; export one of them"
    if frame.color_trc in _OTHER_TRANSFERS or frame.colorspace not in {3, *_KNOWN_MATRICES}:
        return f"has a rare colour encoding, {_COLOURS}"
    if "ICC_PROFILE" in side_data:
        return "has an ICC profile, which is not applied; export it as Rec. 709"
    return ""


def _matroska_header(stream: VideoStream) -> bytes:
    """PyAV hides a container's crop and Dolby Vision record, but FFmpeg copies them into this."""
    buffer = io.BytesIO()
    no_random_bytes = {"fflags": "bitexact", "write_crc32": "0"}
    with (
        suppress(av.FFmpegError, ValueError),  # a codec that Matroska cannot hold
        av.open(buffer, "w", format="matroska", options=no_random_bytes) as copy,
    ):
        copy.add_stream_from_template(stream, opaque=True)
        copy.start_encoding()
    return buffer.getvalue().replace(stream.codec_context.extradata or b"", b"")


def _number_in(header: bytes, element: bytes) -> int:
    found = re.search(element + rb"(?:\x81(.)|\x82(..))", header, re.DOTALL)
    return int.from_bytes(found[1] or found[2]) if found else 0


def _source(frame: VideoFrame) -> str:
    return (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:"
        f"time_base={frame.time_base or 1}:"
        f"colorspace={int(frame.colorspace)}:range={int(frame.color_range)}"
    )


def _graph(source: str, steps: list[Step]) -> Graph:
    graph = Graph()
    graph.threads = 1
    nodes = [graph.add(*step) for step in [("buffer", source), *steps, ("buffersink", None)]]
    graph.link_nodes(*nodes).configure()
    return graph
