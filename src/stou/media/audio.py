"""The one audio reader and resampler."""

import io
import math
import struct
import wave
from dataclasses import dataclass
from functools import cached_property

import av
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stou.errors import MediaError
from stou.files import sha256
from stou.media.container import open_media

MAX_AUDIO_BYTES = 128 * 2**20
MAX_AUDIO_S = 120

# What writers put in a WAV's size fields when they stream it and cannot go back.
_UNKNOWN_SIZES = {0, 0x7FFFFFFF, 0x7FFFF000, 0x80000000, 0xFFFFFFFF}
_SILENT_PEAK = 33  # -60 dB of full scale


@dataclass(frozen=True, slots=True)
class AudioId:
    """A hash of the samples and their rate, so that a rewritten header is no change."""

    sha256: str


@dataclass(frozen=True)
class Audio:
    """Mono, 16-bit, little-endian."""

    pcm: bytes
    rate_hz: int

    @cached_property
    def id(self) -> AudioId:
        return AudioId(sha256(b"%d:" % self.rate_hz + self.pcm))

    @property
    def duration_s(self) -> float:
        return len(self.pcm) / 2 / self.rate_hz

    @property
    def silent(self) -> bool:
        levels = np.frombuffer(self.pcm, "<i2")
        return max(int(levels.max(initial=0)), -int(levels.min(initial=0))) < _SILENT_PEAK

    def samples(self) -> NDArray[np.float32]:
        return np.frombuffer(self.pcm, "<i2").astype(np.float32) / np.float32(32768)

    def wav(self) -> bytes:
        buffer = io.BytesIO()
        with wave.open(buffer, "wb") as file:
            file.setparams((1, 2, self.rate_hz, 0, "NONE", ""))
            file.writeframes(self.pcm)
        return buffer.getvalue()

    def resampled(self, rate_hz: int) -> "Audio":
        return self if rate_hz == self.rate_hz else decode_audio(self.wav(), rate_hz, math.inf)


def from_samples(samples: ArrayLike, rate_hz: int) -> Audio:
    """Mono samples from -1 to 1, as speech models give them."""
    scaled = np.nan_to_num(np.asarray(samples, np.float32).reshape(-1)) * 32768
    return Audio(scaled.clip(-32768, 32767).astype("<i2").tobytes(), rate_hz)


def decode_audio(data: bytes, rate_hz: int | None = None, max_s: float = MAX_AUDIO_S) -> Audio:
    """Any sample format and channel count, mixed to mono at `rate_hz` or the file's own rate."""
    _check_wav_size(data)
    plain = _plain_wav(data)
    if plain and rate_hz in (None, plain.rate_hz) and plain.duration_s <= max_s:
        return plain
    pcm = bytearray()
    with open_media(data) as container:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise MediaError("has no audio that can be decoded; fetch or make it again")
        stream = container.streams.audio[0]
        rate_hz = rate_hz or stream.rate
        resampler = av.AudioResampler(format="s16", layout="mono", rate=rate_hz)
        for frame in container.decode(stream):
            pcm += b"".join(part.to_ndarray().tobytes() for part in resampler.resample(frame))
            if len(pcm) > 2 * rate_hz * max_s:
                raise MediaError(f"is longer than {max_s:g} s; check that it is the right file")
        pcm += b"".join(part.to_ndarray().tobytes() for part in resampler.resample(None))
    if not pcm:
        raise MediaError("holds no samples; fetch or make it again")
    return Audio(bytes(pcm), rate_hz)


def _plain_wav(data: bytes) -> Audio | None:
    """A WAV that is already mono and 16-bit, read many times faster than FFmpeg opens it."""
    try:
        with wave.open(io.BytesIO(data)) as file:
            shape = file.getparams()
            pcm = file.readframes(min(shape.nframes, len(data)))
    except (wave.Error, EOFError, RuntimeError):
        return None
    whole = pcm and (len(pcm) == 2 * shape.nframes or shape.nframes >= 2**29) and data.endswith(pcm)
    usual = (shape.nchannels, shape.sampwidth) == (1, 2) and 0 < shape.framerate <= 384_000
    return Audio(pcm, shape.framerate) if whole and usual and len(pcm) % 2 == 0 else None


def _check_wav_size(data: bytes) -> None:
    """FFmpeg plays a cut-off WAV without complaint, and the model would hear half a request."""
    position = 12
    while data.startswith(b"RIFF") and position + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, position)
        position += 8
        if name == b"data":
            present = len(data) - position
            # Some writers subtract the header's length from the placeholder.
            if size > present and not any(0 <= most - size < 128 for most in _UNKNOWN_SIZES):
                raise MediaError(
                    f"is cut off after {present:,} of {size:,} bytes; fetch or make it again"
                )
            return
        position += size + size % 2
