"""Opening untrusted media with PyAV."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import av
from av.container import InputContainer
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


def video_of(container: InputContainer) -> av.VideoStream:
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
