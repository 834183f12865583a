"""What a clip's index and first frame say that decoding it will show, so that calls can start."""

from fractions import Fraction

from PIL import Image

from stou.errors import MediaError
from stou.media.frames import MAX_CLIP_S, frame_is_blank, nearest
from stou.media.player import Display, check_size, open_media, video_of

# A clip with fewer pixels in all is decoded as fast as it is previewed.
LEAST_PIXELS = 10_000_000


def expected_times(data: bytes, fps: float) -> tuple[float, ...] | None:
    """The times of the frames that a sound, plain MP4 will give. None for any other clip."""
    try:
        return _times(data, fps)
    except MediaError:
        return None


def _times(data: bytes, fps: float) -> tuple[float, ...] | None:
    with open_media(data) as container:
        stream = video_of(container)
        check_size(stream.width, stream.height)
        stated = len(stream.index_entries)
        plain = container.format.name.startswith("mov") and stream is container.streams.video[0]
        if not plain or stated * stream.width * stream.height < LEAST_PIXELS:
            return None
        packets = [packet for packet in container.demux(stream) if packet.size]
        stamps = sorted(p.pts for p in packets if p.pts is not None and not p.is_discard)
        if not (stream.time_base and len(stamps) == stated) or any(p.is_corrupt for p in packets):
            return None
        first = next(iter([*stream.decode(packets[0]), *stream.decode(None)]), None)
        if first is None or first.is_corrupt or first.interlaced_frame:
            return None
        shown = (display := Display(stream)).shown(first)
        small = Image.fromarray(shown.to_ndarray(width=256, height=256, format="rgb24"))
        if display.corrected or display.doubt or frame_is_blank(small):
            return None
        times_s = [(stamp - stamps[0]) * Fraction(stream.time_base) for stamp in stamps]
    if times_s[-1] > MAX_CLIP_S:
        return None
    taken = nearest(((time_s, None) for time_s in times_s), Fraction(str(fps)))
    return tuple(round(float(time_s), 3) for time_s, _ in taken)
