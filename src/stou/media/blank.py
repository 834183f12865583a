"""Finds frames with nothing in them, which is what Ego4D leaves where it has redacted a stretch."""

import numpy as np
from PIL import Image

from stou.media.frames import Video

# Averaging into tiles hides codec noise, yet keeps a lamp in a dark room.
_TILES = (64, 64)
_MAX_SPREAD = 4  # of 255


def frame_is_blank(image: Image.Image) -> bool:
    """Whether the frame is one flat colour, whichever it is."""
    tiles = np.asarray(image.resize(_TILES, Image.Resampling.BOX))
    return bool(np.ptp(tiles, axis=(0, 1)).max() <= _MAX_SPREAD)


def is_blank(video: Video) -> bool:
    """Whether every frame that a model would be shown is blank."""
    return all(frame_is_blank(image) for image in video.images())
