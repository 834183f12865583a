"""Reads and resamples audio, and finds the silence in it."""

import io
import math
import struct
import wave
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import chain, groupby

import av
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stou.errors import MediaError
from stou.files import sha256
from stou.media.player import audio_of, open_media

MAX_AUDIO_BYTES = 128 * 2**20
MAX_AUDIO_S = 120

# What writers put in a WAV's size fields when they stream it and cannot go back.
_UNKNOWN_SIZES = {0, 0x7FFFFFFF, 0x7FFFF000, 0x80000000, 0xFFFFFFFF}
_SILENT_PEAK = 33  # -60 dB of full scale
_MAX_SAMPLES = 2**27
# Lossy codecs overshoot full scale a little, and clipping that is not heard.
_TOO_LOUD = 1.25
_LOST_BELOW = 1 / 20  # of the loudest channel; one channel of 7.1 keeps a ninth in the mix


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
    finite = _finite(samples).reshape(-1)
    level = _level(finite)
    scaled = finite * (32768 / level if level > _TOO_LOUD else 32768)
    return Audio(scaled.clip(-32768, 32767).astype("<i2").tobytes(), rate_hz)


def decode_audio(data: bytes, rate_hz: int | None = None, max_s: float = MAX_AUDIO_S) -> Audio:
    """Any sample format and channel count, mixed to mono at `rate_hz` or the file's own rate."""
    _check_wav_size(data)
    plain = _plain_wav(data)
    if plain and rate_hz in (None, plain.rate_hz) and plain.duration_s <= max_s:
        return plain
    pcm = bytearray()
    with open_media(data) as container:
        if not (stream := audio_of(container)):
            raise MediaError("has no audio that can be decoded; fetch or make it again")
        rate_hz = rate_hz or stream.rate
        for frames in alike_runs(_within(container.decode(stream), max_s)):
            pcm += _mono(list(frames), rate_hz)
    if not pcm:
        raise MediaError("holds no samples; fetch or make it again")
    return Audio(bytes(pcm), rate_hz)


def alike_runs(frames: Iterable[av.AudioFrame]) -> Iterator[Iterator[av.AudioFrame]]:
    """Parts of a joined file can differ in rate and channels, and a resampler takes one kind."""
    return (run for _, run in groupby(frames, lambda f: (f.rate, f.layout.name, f.format.name)))


def _within(frames: Iterable[av.AudioFrame], max_s: float) -> Iterator[av.AudioFrame]:
    length_s, samples = Fraction(0), 0
    for frame in frames:
        length_s += Fraction(frame.samples, frame.rate)
        samples += frame.samples * frame.layout.nb_channels
        if length_s > max_s:
            raise MediaError(f"is longer than {max_s:g} s; check that it is the right file")
        if samples > _MAX_SAMPLES:
            raise MediaError(f"holds more than {_MAX_SAMPLES:,} samples; convert it to mono")
        yield frame


def _mono(frames: list[av.AudioFrame], rate_hz: int) -> bytes:
    """FFmpeg's mix, unless that would cancel, leave out or clip what the channels hold."""
    count = frames[0].layout.nb_channels
    if count == 1 and frames[0].format.name == "s16":
        return _converted(frames, "s16", "mono", rate_hz)
    channels = _finite(np.frombuffer(_converted(frames, "flt"), np.float32)).reshape(-1, count).T
    if not channels.size:
        return b""
    levels = np.array([channel.std() for channel in channels])
    loudest = channels[levels.argmax()]
    signs = np.array([-1 if 2 * (loudest + c).std() < (loudest - c).std() else 1 for c in channels])
    if signs.min() > 0 and _level(loudest) <= _TOO_LOUD:
        with suppress(av.FFmpegError):  # it has no mix for a microphone array
            mix = Audio(_converted(frames, "s16", "mono", rate_hz), rate_hz)
            if count == 1 or mix.samples().std() >= _LOST_BELOW * levels.max():
                return mix.pcm
    weights = (signs * levels / (levels.sum() or 1)).astype(np.float32)
    return from_samples(weights @ channels, frames[0].rate).resampled(rate_hz).pcm


def _converted(
    frames: list[av.AudioFrame], form: str, layout: str | None = None, rate_hz: int | None = None
) -> bytes:
    resampler = av.AudioResampler(form, layout, rate_hz)
    parts = chain.from_iterable(map(resampler.resample, [*frames, None]))
    return b"".join(part.to_ndarray().tobytes() for part in parts)


def _finite(samples: ArrayLike) -> NDArray[np.float32]:
    return np.nan_to_num(np.asarray(samples, np.float32)).clip(-(2**31), 2**31)


def _level(samples: NDArray[np.float32]) -> float:
    """The peak, ignoring the loudest thousandth of the samples, which may be clicks."""
    return float(np.quantile(np.abs(samples), 0.999)) if samples.size else 0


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


# For finding silence, the level is measured in steps of this length.
_STEP_S = 0.02
_MARGIN_S = 0.4
_QUIET_DB = -60
# Below the loudest moment. A recording's noise floor lies under this, and soft syllables over it.
_RANGE_DB = 40
_LEAST_SOUND_S = 0.1
_LEAST_VARIATION_DB = 6


def without_silence(audio: Audio) -> Audio:
    """Each sound with a margin around it; no samples at all if there is hardly any sound."""
    from scipy.ndimage import maximum_filter1d  # slow to import, and seldom needed

    levels_db, step = _levels_db(audio)
    loud = levels_db > max(_QUIET_DB, levels_db.max(initial=-99) - _RANGE_DB)
    if loud.sum() * _STEP_S < _LEAST_SOUND_S:
        return Audio(b"", audio.rate_hz)
    kept = maximum_filter1d(loud, 2 * round(_MARGIN_S / _STEP_S) + 1)
    samples = np.frombuffer(audio.pcm, "<i2")
    mask = np.pad(np.repeat(kept, step), (0, len(samples) % step), "edge")
    return Audio(samples[mask].tobytes(), audio.rate_hz)


def is_steady(audio: Audio) -> bool:
    """Hiss and hum keep one level, and speech never does."""
    levels_db, _ = _levels_db(audio)
    return (
        not len(levels_db)
        or float(levels_db.max() - np.quantile(levels_db, 0.05)) < _LEAST_VARIATION_DB
    )


def _levels_db(audio: Audio) -> tuple[NDArray[np.float32], int]:
    step = max(1, round(audio.rate_hz * _STEP_S))
    samples = audio.samples()
    steps = samples[: len(samples) // step * step].reshape(-1, step)
    return 20 * np.log10(steps.std(axis=1) + np.float32(1e-6)), step
