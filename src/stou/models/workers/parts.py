"""A request's parts as files that a worker can read, and its speech read back."""

import math
from pathlib import Path

from stou.errors import MediaError
from stou.media.audio import Audio, decode_audio
from stou.media.frames import Video
from stou.models.interface import Part
from stou.models.workers.inside.messages import INPUT_RATE_HZ, Piece


def summary(part: Part) -> str:
    if isinstance(part, Video):
        return f"<{len(part.jpegs)} frames>"
    return f"<{part.duration_s:.1f} s of audio>" if isinstance(part, Audio) else part


def to_piece(part: Part, stem: Path) -> Piece:
    if isinstance(part, Video):
        paths = [Path(f"{stem}-{index}.jpg") for index in range(len(part.jpegs))]
        for path, jpeg in zip(paths, part.jpegs, strict=True):
            path.write_bytes(jpeg)
        return Piece(frame_paths=list(map(str, paths)))
    if isinstance(part, Audio):
        Path(f"{stem}.wav").write_bytes(part.resampled(INPUT_RATE_HZ).wav())
        return Piece(audio_path=f"{stem}.wav")
    return Piece(text=part)


def read_speech(path: Path) -> Audio | None:
    try:
        return decode_audio(path.read_bytes(), max_s=math.inf) if path.exists() else None
    except MediaError:
        return None
