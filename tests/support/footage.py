"""Small videos and sounds as cameras, phones and editors write them."""

import io
import struct
from fractions import Fraction

import av
import numpy as np

RED, GREEN, BLUE, GREY = (200, 32, 32), (32, 160, 32), (32, 32, 200), (128, 128, 128)
CORNERS = [RED, GREEN, BLUE, GREY]
PQ, HLG = 16, 18
# From BT.709's primaries to BT.2020's (ITU-R BT.2087) and to Display P3's, by H.273 code.
GAMUTS = {
    9: [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]],
    12: [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]],
}
_MATRICES = {1: "ITU709", 6: "ITU601", 9: "BT2020"}


def quarters(width=96, height=64, colours=CORNERS):
    tiles = np.array(colours, float).reshape(2, 2, -1)
    return tiles[np.arange(height) * 2 // height][:, np.arange(width) * 2 // width]


def corners(image):
    pixels = np.asarray(image, int)
    height, width, _ = pixels.shape
    return np.array([pixels[y * height // 4, x * width // 4] for y in (1, 3) for x in (1, 3)])


def coded(rgb, transfer=2, primaries=2, matrix=2, full=False, form="yuv420p"):
    """A frame that a player shows as `rgb`, where 255 is the reference white."""
    light = (rgb / 255) ** 2.2 @ np.array(GAMUTS.get(primaries, np.eye(3))).T
    signal = light ** (1 / 2.2)
    if transfer == PQ:
        power = (light * 203 / 10_000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    if transfer == HLG:
        light *= 203 / 1000
        scene = light * (light @ [0.2627, 0.6780, 0.0593])[..., None] ** (-0.2 / 1.2)
        high = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), high)
    frame = av.VideoFrame.from_ndarray((signal.clip(0, 1) * 65535).astype("<u2"), "rgb48le")
    frame = frame.reformat(
        format=form, dst_colorspace=_MATRICES.get(matrix), dst_color_range=2 if full else 1
    )
    frame.color_trc, frame.color_primaries, frame.colorspace = transfer, primaries, matrix
    return frame


def add_video(container, frames, codec="libx264", fps=5, options=None, prepare=None):
    """Returns the packets, to be muxed once every stream is added."""
    stream = container.add_stream(codec, fps, options=options or {})
    stream.width, stream.height = frames[0].width, frames[0].height
    stream.pix_fmt, stream.codec_context.thread_count = frames[0].format.name, 1
    for tag in ("color_range", "colorspace", "color_primaries", "color_trc"):
        setattr(stream.codec_context, tag, getattr(frames[0], tag))
    if prepare:
        prepare(stream)

    def packets():
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, Fraction(1, fps)
            yield from stream.encode(frame)
        yield from stream.encode(None)

    return packets()


def film(frames, form="mp4", muxing=None, **how):
    """One frame stands for two seconds of it."""
    frames = frames if isinstance(frames, list) else [frames] * 10
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=form, options=muxing) as container:
        for packet in add_video(container, frames, **how):
            container.mux(packet)
    return buffer.getvalue()


def joined(*parts):
    """One track from parts that were encoded apart, each with its parameters in the stream."""
    films = [film(part, "mpegts", options={"bf": "0"}) for part in parts]
    buffer, count = io.BytesIO(), 0
    with av.open(buffer, "w", format="mp4") as copy:
        for data in films:
            with av.open(io.BytesIO(data)) as source:
                if not copy.streams:
                    stream = copy.add_stream_from_template(source.streams.video[0])
                for packet in source.demux():
                    if packet.size:
                        packet.stream, packet.pts, packet.dts = stream, *[count * 18_000] * 2
                        copy.mux(packet)
                        count += 1
    return buffer.getvalue()


def box(name, body):
    return struct.pack(">I4s", 8 + len(body), name) + body


def with_box(mp4, new):
    """Adds a box to the video's description. `moov` comes last, so no frame's offset moves."""
    data, at = bytearray(mp4), mp4.rindex(b"moov")
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        at = data.index(name, at)
        (size,) = struct.unpack_from(">I", data, at - 4)
        struct.pack_into(">I", data, at - 4, size + len(new))
    return bytes(data[: at - 4 + size] + new + data[at - 4 + size :])


def with_edit(mp4, start_s, end_s):
    """Trims as a phone does: every frame stays in the file, and its edit list hides some."""
    data, moov = bytearray(mp4), mp4.rindex(b"moov")
    (movie_hz,), (track_hz,) = (
        struct.unpack_from(">I", data, data.index(name, moov) + 16) for name in (b"mvhd", b"mdhd")
    )
    at = data.index(b"elst", moov) + 12
    (delay,) = struct.unpack_from(">i", data, at + 4)
    struct.pack_into(">Ii", data, at, (end_s - start_s) * movie_hz, delay + start_s * track_hz)
    return bytes(data)


def tone(hz=440, level=0.25, rate_hz=16_000):
    return level * np.sin(2 * np.pi * hz * np.arange(rate_hz) / rate_hz)


def wav_of(channels, kind="<i2", rate_hz=16_000):
    samples = np.array(channels).T * (32767 if kind == "<i2" else 1)
    body, width = samples.astype(kind).tobytes(), np.dtype(kind).itemsize
    step = width * len(channels)
    shape = (1 if kind == "<i2" else 3, len(channels), rate_hz, rate_hz * step, step, 8 * width)
    chunks = b"WAVEfmt " + struct.pack("<IHHIIHH", 16, *shape) + b"data"
    chunks += struct.pack("<I", len(body)) + body
    return b"RIFF" + struct.pack("<I", len(chunks)) + chunks


def add_sound(container, samples, codec="aac", rate_hz=16_000, default=None):
    stream = container.add_stream(codec, rate_hz, layout="mono")
    if default is not None:
        stream.disposition = int(default)
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = rate_hz, 0
    return (packet for part in (frame, None) for packet in stream.encode(part))


def muxed(form, *tracks):
    """Each track is a function from the container to its packets."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=form) as container:
        for packets in [track(container) for track in tracks]:
            container.mux(list(packets))
    return buffer.getvalue()
