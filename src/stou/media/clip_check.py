"""Checks a clip by reading it the way a run will."""

from dataclasses import dataclass

from stou.media.blank import frame_is_blank
from stou.media.container import length_of, open_media, video_of
from stou.media.frames import sample_video


@dataclass(frozen=True)
class Examination:
    frames: int
    length_s: float
    sampled: int
    """Frames that a model is shown at one per second."""
    blank: int
    """Those of them that are one flat colour."""
    doubt: str = ""


def examine_clip(data: bytes) -> Examination:
    """Raises `MediaError` unless every frame decodes."""
    sampled = sample_video(data, fps=1)
    blank = sum(map(frame_is_blank, sampled.images()))
    with open_media(data) as container:
        video = video_of(container)
        stated_s = float((video.duration or 0) * (video.time_base or 0))
        length_s = stated_s or length_of(container, video)
        return Examination(video.frames, length_s, len(sampled.jpegs), blank, sampled.doubt)
