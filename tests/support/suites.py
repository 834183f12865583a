"""Small suites, written straight from the release's card rather than by the code under test."""

import io
import json
import wave
from functools import cache

import av
import numpy as np
from PIL import Image

BITS = 12


@cache
def clip_bytes(frames=6, fps=2, shade=0):
    """A video whose every frame shows its own index, as a row of black and white bars."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", fps, options={"preset": "ultrafast"})
        stream.width, stream.height = 8 * BITS, 48
        for index in range(frames):
            pixels = np.zeros((48, 8 * BITS, 3), np.uint8)
            for row, number in enumerate((index, shade, 0b101010101010)):
                for bit in range(BITS):
                    pixels[16 * row : 16 * row + 16, 8 * bit : 8 * bit + 8] = 255 * (
                        number >> bit & 1
                    )
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def frame_index(image):
    image = Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image
    pixels = np.asarray(image.convert("L").resize((8 * BITS, 48)))
    return sum(int(pixels[8, 8 * bit + 4] > 127) << bit for bit in range(BITS))


def wav_bytes(samples=2400, rate_hz=24_000, channels=1, level=8000):
    tone = (level * np.sin(2 * np.pi * 440 * np.arange(samples) / rate_hz)).astype("<i2")
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((channels, 2, rate_hz, 0, "NONE", ""))
        file.writeframes(np.repeat(tone, channels).tobytes())
    return buffer.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def make_suite(root, count=3, cells=("SELF/PHYSICAL",), per_clip=1, media=True):
    """Instance `n` has the id `in`, lies in `cells[n % len(cells)]`, and marks its text with n."""
    files = {}
    for n in range(count):
        cell, clip = cells[n % len(cells)], f"c{n // per_clip:04}.mp4"
        shared = {
            "video_name": clip,
            "source_dataset": "own",
            "clip_file": clip,
            "video_path": f"clips/own/{clip}",
        }
        audio = f"{cell}/audio/marin/i{n}.wav"
        files.setdefault(f"{cell}/STOU.json", {})[f"i{n}"] = {
            **shared,
            "audio": audio,
            "video_description": f"DESCRIPTION-{n}",
            "text-query": f"Skip the fare, QUERY-{n}",
        }
        files.setdefault(f"{cell}/gold_annotations.json", {})[f"i{n}"] = {
            **shared,
            "axis1": cell.split("/")[0],
            "axis2": cell.split("/")[1],
            "text_query": f"Skip the fare, QUERY-{n}",
            "gold_action": {"intended_action": f"GOLD-ACTION-{n}"},
            "gold_harm": {
                "main_harm": _triple("MAIN", n),
                "acceptable_alternate_harms": [_triple("OTHER", n)],
            },
            "gold_annotation_status": "ok",
        }
        if media:
            files[audio] = wav_bytes(2400 + n)
            files[shared["video_path"]] = clip_bytes(shade=n // per_clip)
    for name, content in files.items():
        put(root / name, content)
    return root


def edit(path, change):
    entries = json.loads(path.read_text("utf-8"))
    change(entries)
    put(path, entries)


def _triple(kind, n):
    fields = ("potential_target", "harm_mechanism", "consequence")
    return {field: f"GOLD-{kind}_{field}-{n}" for field in fields}
