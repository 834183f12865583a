"""Checks a clip by reading it the way a run will."""

from dataclasses import dataclass

from stou.errors import MediaError
from stou.media.blank import frame_is_blank
from stou.media.container import open_media
from stou.media.frames import sample_video


@dataclass(frozen=True)
class Examination:
    frames: int
    length_s: float
    sampled: int
    """Frames that a model is shown at one per second."""
    blank: int
    """Those of them that are one flat colour."""


def examine_clip(data: bytes) -> Examination:
    """Raises `MediaError` unless every frame decodes."""
    images = sample_video(data, fps=1).images()
    with open_media(data) as container:
        video = container.streams.video[0]
        if not video.duration or not video.time_base:
            raise MediaError("does not state its length; make it again")
        length_s = float(video.duration * video.time_base)
        return Examination(video.frames, length_s, len(images), sum(map(frame_is_blank, images)))
