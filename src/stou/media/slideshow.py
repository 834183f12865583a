"""The sampled frames as an MP4, for services that take video only as a file."""

import io
from fractions import Fraction
from functools import lru_cache

import av

from stou.media.frames import Video


@lru_cache(maxsize=8)
def slideshow(video: Video) -> bytes:
    """Holds our frames and no sound, so however a provider samples it, it finds only those."""
    images = video.images()
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        rate = Fraction(str(video.id.fps))
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast", "crf": "18"})
        width, height = images[0].width & ~1, images[0].height & ~1  # 4:2:0 needs even sizes
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        # BT.601, as the frames are converted. Many decoders take an untagged HD video for BT.709.
        stream.codec_context.colorspace = 6
        for image in images:
            picture = av.VideoFrame.from_image(image.crop((0, 0, width, height)))  # type: ignore[no-untyped-call]
            container.mux(stream.encode(picture))
        container.mux(stream.encode(None))
    return buffer.getvalue()
