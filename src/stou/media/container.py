"""Opening untrusted media with PyAV."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import av
from av.container import InputContainer

from stou.errors import MediaError

# FFmpeg goes by content, not by name, and its playlist formats would open other files and URLs.
_FORMATS = "mov,mp4,matroska,webm,avi,wav,flac,mp3,ogg"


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
