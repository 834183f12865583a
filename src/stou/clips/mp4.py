"""Cuts a window from an MP4 recording, seeking to it and decoding nothing else."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from stou.errors import MediaError
from stou.media.audio import alike_runs
from stou.media.encoder import ClipEncoder, Cut, SoundTrack, Stereo
from stou.media.player import RENDERING, Display, audio_of, length_of, video_of

MAX_OVERRUN_S = 1
"""How far a window may reach past its recording before that counts as the wrong recording."""

_AUDIO_RATE_HZ = 48_000
_MAX_FPS = 240
_MOVIEPY_EPSILON = Fraction(1, 100_000)
_AGAIN = "download it again"

_Timed = tuple[Fraction, av.VideoFrame]


@dataclass(frozen=True)
class Corrections:
    """What a recording needs in order to look as it does in a player."""

    rendering: int = 0
    """Not 0 if it needs more than a rotation by right angles and its first sound track."""
    doubt: str = ""


def cut_mp4(file: Path | io.RawIOBase, start_s: float, end_s: float) -> Cut:
    """A clip at the recording's rate that starts on the frame that moviepy 2.2.1 would pick."""
    with open_mp4(file) as container:
        return _cut(container, Fraction(str(start_s)), Fraction(str(end_s)))


def mp4_length_s(path: Path) -> float:
    """Where its video ends, on the clock that `cut_mp4` goes by."""
    with open_mp4(path) as container:
        return length_of(container, video_of(container))


def mp4_corrections(file: Path | io.RawIOBase) -> Corrections:
    """Goes by the first frame. A damaged start tells nothing, and leaves later windows usable."""
    with suppress(MediaError, OSError), open_mp4(file) as container:
        video, audio = video_of(container), audio_of(container)
        display = Display(video)
        for frame in map(display.shown, display.deinterlaced(container.decode(video))):
            other_sound = audio is not None and audio is not container.streams.audio[0]
            corrected = display.corrected or frame.rotation % 90 or other_sound
            return Corrections(RENDERING if corrected else 0, display.doubt)
    return Corrections()


@contextmanager
def open_mp4(file: Path | io.RawIOBase) -> Iterator[InputContainer]:
    try:
        # FFmpeg goes by content, and a playlist named .mp4 would have it open other files.
        with av.open(
            str(file.absolute()) if isinstance(file, Path) else file,
            "r",
            container_options={"format_whitelist": "mov,mp4,matroska,webm"},
            metadata_errors="replace",
        ) as container:
            yield container
    except av.FFmpegError as error:
        raise MediaError(f"cannot be decoded ({error.strerror}); {_AGAIN}") from None


def _cut(container: InputContainer, start_s: Fraction, end_s: Fraction) -> Cut:
    video, audio = video_of(container), audio_of(container)
    video.codec_context.thread_count = 1
    display = Display(video)
    fps = _frame_rate(video)
    # moviepy counts from the start of the earliest stream, and rounds down to a whole frame.
    zero_s = Fraction(container.start_time or 0, av.time_base)
    first_s = zero_s + math.floor(start_s * fps + _MOVIEPY_EPSILON) / fps
    video_end_s = _seconds(video, (video.start_time or 0) + (video.duration or 0))
    if video.duration and (first_s >= video_end_s or zero_s + end_s > video_end_s + MAX_OVERRUN_S):
        raise MediaError(
            f"ends at {float(video_end_s - zero_s):.2f} s, but the clip runs from "
            f"{float(start_s)} to {float(end_s)} s; check that it is the whole recording"
        )

    frames = _decode_from(container, video, display, first_s)
    first_s, frames = _from_first(frames, video, first_s, fps)
    shown = lru_cache(maxsize=1)(display.shown)  # the encoder knows a repeat by its identity
    count = max(1, round((end_s - start_s) * fps))
    encoder = ClipEncoder(fps, _AUDIO_RATE_HZ if audio else None)
    for frame in _on_ticks(frames, first_s, fps, count):
        if frame.is_corrupt:
            raise MediaError(f"has damaged frames after {float(start_s)} s; {_AGAIN}")
        encoder.add(shown(frame), frame.rotation)
    reached_s = first_s + encoder.frames / fps
    # A download that was cut off still declares its full length.
    cut_off = encoder.frames < count and reached_s + 3 / fps < video_end_s
    if cut_off or (count - encoder.frames) / fps > MAX_OVERRUN_S + 1 / fps:
        raise MediaError(f"is cut off at {float(reached_s - zero_s):.2f} s; {_AGAIN}")
    return encoder.finish(_sound(container, audio, first_s, reached_s) if audio else None)


def _frame_rate(video: av.VideoStream) -> Fraction:
    """The rate at which frames come. The average is lower wherever some are missing."""
    for rate in (video.guessed_rate, video.average_rate):
        if rate and 0 < rate <= _MAX_FPS:
            return Fraction(rate)
    raise MediaError(f"declares no frame rate up to {_MAX_FPS} per second; {_AGAIN}")


def _seconds(stream: av.VideoStream | av.AudioStream, ticks: int) -> Fraction:
    return ticks * Fraction(stream.time_base or 0)


def _decode_from(
    container: InputContainer, video: av.VideoStream, display: Display, time_s: Fraction
) -> Iterator[_Timed]:
    """Frames from one at or before `time_s`, if there is one."""
    beginning = video.start_time or 0
    back_s = 0
    while True:
        target = max(beginning, math.floor((time_s - back_s) / _seconds(video, 1)))
        container.seek(target, stream=video)
        decoded = display.deinterlaced(container.decode(video))
        frames = ((_seconds(video, f.pts), f) for f in decoded if f.pts is not None)
        first = next(frames, None)
        if first is None:
            raise MediaError(f"is cut off before {float(time_s):.2f} s; {_AGAIN}")
        if first[0] <= time_s or target == beginning:
            return chain([first], frames)
        # The index holds decoding times, so a seek can land on a keyframe that is shown later.
        back_s = 4 * back_s or 1


def _from_first(
    frames: Iterator[_Timed], video: av.VideoStream, time_s: Fraction, fps: Fraction
) -> tuple[Fraction, Iterator[_Timed]]:
    """The time at which the clip starts, and the frames from its first on."""
    earliest_s = time_s - _MOVIEPY_EPSILON - min(_seconds(video, 1), 1 / fps) / 2
    before: list[_Timed] = []
    for timed in frames:
        if timed[0] >= time_s + 1 / fps:  # a gap in the recording, or video that starts late
            return time_s, chain(before, [timed], frames)
        if timed[0] >= earliest_s:
            return timed[0], chain([timed], frames)
        before = [timed]
    raise MediaError(f"is cut off before {float(time_s):.2f} s; {_AGAIN}")


def _on_ticks(
    frames: Iterator[_Timed], first_s: Fraction, fps: Fraction, count: int
) -> Iterator[av.VideoFrame]:
    """What is on screen at each of `count` ticks, or at fewer if the recording ends."""
    shown: av.VideoFrame | None = None
    ticks = 0
    for time_s, frame in frames:
        due = min(count, math.floor((time_s - first_s) * fps + Fraction(1, 2)))
        for _ in range(ticks, due):
            yield shown or frame
        shown, ticks = frame, max(ticks, due)
        if ticks == count:
            return
    if shown is not None:
        yield shown


def _sound(
    container: InputContainer, audio: av.AudioStream, start_s: Fraction, end_s: Fraction
) -> Stereo:
    track = SoundTrack(end_s - start_s, _AUDIO_RATE_HZ)
    for frames in alike_runs(_audio_frames(container, audio, start_s, end_s)):
        resampler = av.AudioResampler("fltp", "stereo", _AUDIO_RATE_HZ)
        for frame in chain(frames, [None]):
            for block in resampler.resample(frame):
                at_s = (block.time or 0) - float(start_s)
                track.place(at_s, np.asarray(block.to_ndarray(), np.float32))
    return track.samples


def _audio_frames(
    container: InputContainer, audio: av.AudioStream, start_s: Fraction, end_s: Fraction
) -> Iterator[av.AudioFrame]:
    # An AAC frame overlaps the one before it, so decoding begins a little early.
    early = math.floor((start_s - Fraction(1, 4)) / _seconds(audio, 1))
    # Models are shown only the frames, so damaged sound becomes silence and costs no clip.
    with suppress(av.FFmpegError):
        container.seek(max(early, audio.start_time or 0), stream=audio)
        for frame in container.decode(audio):
            if frame.pts is None or _seconds(audio, frame.pts) > end_s:
                return
            yield frame
