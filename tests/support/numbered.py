"""Recordings whose every frame shows its own index, and the means to read it back from a clip."""

import io
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

BITS = 12
BEEP_HZ = 1000


def numbered_picture(index: int, width: int = 144, height: int = 64) -> np.ndarray:
    """The index as bars across the top half, over a bottom half that is red left, blue right."""
    bits = np.array([index >> bit & 1 for bit in range(BITS)])
    picture = np.empty((height, width, 3), np.uint8)
    picture[: height // 2] = (30 + 190 * bits[np.arange(width) * BITS // width])[:, None]
    picture[height // 2 :, : width // 2] = (200, 40, 40)
    picture[height // 2 :, width // 2 :] = (40, 40, 200)
    return picture


def read_number(picture: np.ndarray) -> int:
    """Fails unless the picture is upright, unmirrored and in its own colours."""
    height, width, _ = picture.shape
    corners = picture[height * 3 // 4, [width // 4, width * 3 // 4]].astype(int)
    assert np.abs(corners - [(200, 40, 40), (40, 40, 200)]).max() <= 8, corners
    bars = picture[height // 4, ((np.arange(BITS) + 0.5) * width / BITS).astype(int), 1]
    return sum(1 << bit for bit in range(BITS) if bars[bit] > 125)


def pictures_in(mp4: bytes) -> list[np.ndarray]:
    with av.open(io.BytesIO(mp4)) as container:
        frames = list(container.decode(video=0))
        assert not any(frame.rotation for frame in frames)
        return [frame.to_ndarray(format="rgb24") for frame in frames]


def numbers_in(mp4: bytes) -> list[int]:
    return [read_number(picture) for picture in pictures_in(mp4)]


def sound_in(mp4: bytes) -> tuple[np.ndarray, int] | None:
    """Samples by channel, and their rate."""
    with av.open(io.BytesIO(mp4)) as container:
        if not container.streams.audio:
            return None
        blocks = [frame.to_ndarray() for frame in container.decode(audio=0)]
        return np.concatenate(blocks, axis=1), container.streams.audio[0].rate


def onset_s(samples: np.ndarray, rate_hz: int) -> float:
    return int(np.argmax(np.abs(samples) > 0.1)) / rate_hz


def write_numbered_mp4(
    path: Path,
    indices: Iterable[int] = range(150),
    *,
    fps: Fraction | int = 30,
    codec: str = "libx264",
    size: tuple[int, int] = (144, 64),
    rotation: int = 0,
    video_start_s: float = 0,
    audio_start_s: float | None = 0,
    audio_rate_hz: int = 48_000,
    beep_s: float = 2,
    blank: Iterable[int] = (),
    options: dict[str, str] | None = None,
) -> Path:
    """Frame `i` is shown at `video_start_s + i / fps`. A beep starts at `beep_s`."""
    indices, blank = list(indices), set(blank)
    path.parent.mkdir(parents=True, exist_ok=True)
    clock = Fraction(1, 90_000)
    speed = {"deadline": "realtime", "cpu-used": "8"} if "vp9" in codec else {}
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        video = container.add_stream(codec, fps, options={"g": "24", **speed, **(options or {})})
        video.width, video.height = size[::-1] if rotation % 180 else size
        video.pix_fmt = "yuv444p" if size[0] % 2 and codec == "libx264" else "yuv420p"
        video.codec_context.time_base = clock
        video.codec_context.thread_count = 1
        if rotation:
            video.set_display_rotation(rotation)
        if audio_start_s is not None:
            audio = container.add_stream("aac", audio_rate_hz, layout="mono")
            audio.options = {"aac_coder": "fast"}
            end_s = video_start_s + float((indices[-1] + 1) / fps)
            times_s = np.arange(audio_start_s, end_s, 1 / audio_rate_hz)
            beep = 0.5 * np.sin(2 * np.pi * BEEP_HZ * times_s) * (times_s >= beep_s)
            sound = av.AudioFrame.from_ndarray(beep[None].astype(np.float32), "fltp", "mono")
            sound.sample_rate, sound.time_base = audio_rate_hz, Fraction(1, audio_rate_hz)
            sound.pts = round(audio_start_s * audio_rate_hz)
            container.mux([*audio.encode(sound), *audio.encode(None)])
        for index in indices:
            picture = numbered_picture(index, *size) * (index not in blank)
            stored = np.ascontiguousarray(np.rot90(picture, -rotation // 90))
            frame = av.VideoFrame.from_ndarray(stored, "rgb24")
            frame.time_base, frame.pts = clock, round((video_start_s + index / fps) / clock)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
    return path
