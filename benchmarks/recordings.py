"""Builds recordings shaped like Ego4D's and AEA's from a piece of real footage."""

from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from support.aria import AUDIO_RATE_HZ, MICROPHONES, NS, ORIGIN_NS, as_jpeg, write_vrs

LENGTH_S = 10
ARIA_FPS = 20
ARIA_SIZE = 1408

_CODECS = {
    "h264": ("libx264", {"preset": "veryfast", "crf": "20", "g": "60"}),
    "vp9": ("libvpx-vp9", {"crf": "41", "b": "0", "cpu-used": "5", "row-mt": "1", "g": "128"}),
}


def made(path: Path, write: Callable[..., Path], source: Path, *options: object) -> Path:
    """Written once, and kept for later runs."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(source, path.with_stem("unfinished"), *options).rename(path)
    return path


def write_1080p(footage: Path, path: Path, codec: str) -> Path:
    name, options = _CODECS[codec]
    with av.open(str(path), "w") as container:
        video = container.add_stream(name, 30, options=options, width=1920, height=1080)
        audio = container.add_stream("aac", AUDIO_RATE_HZ)
        for picture in _pictures(footage, 1920, 1080, 30):
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        sound = av.AudioFrame.from_ndarray(np.tile(_noise(LENGTH_S), (2, 1)), "fltp", "stereo")
        sound.sample_rate, sound.pts = AUDIO_RATE_HZ, 0
        container.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])
    return path


def write_aria(footage: Path, path: Path, length_s: int, size: int = ARIA_SIZE) -> Path:
    pictures = _pictures(footage, size, size, ARIA_FPS)
    jpegs = cycle(as_jpeg(np.rot90(picture), 90) for picture in pictures)
    times_ns = (ORIGIN_NS + index * NS // ARIA_FPS for index in range(length_s * ARIA_FPS))
    noise = _noise(length_s)[:, None]
    sound = np.broadcast_to(noise, (len(noise), MICROPHONES))
    return write_vrs(path, zip(times_ns, jpegs, strict=False), (size, size), ARIA_FPS, sound)


def _pictures(footage: Path, width: int, height: int, fps: int) -> Iterator[np.ndarray]:
    with av.open(str(footage)) as container:
        for frame in islice(container.decode(video=0), LENGTH_S * fps):
            yield frame.to_ndarray(width=width, height=height, format="rgb24")


def _noise(length_s: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(length_s * AUDIO_RATE_HZ, np.float32) / 50
