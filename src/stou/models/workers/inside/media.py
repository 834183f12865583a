"""The files that carry frames and sound between the driver and a worker."""

import wave
from typing import Any

import numpy as np
from PIL import Image


def read_frames(paths: list[str]) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in paths]


def read_samples(path: str) -> Any:
    with wave.open(path, "rb") as file:
        pcm = file.readframes(file.getnframes())
    return np.frombuffer(pcm, "<i2").astype(np.float32) / np.float32(32768)


def write_speech(path: str, waves: list[Any], rate_hz: int) -> None:
    """Joins tensors or arrays of mono samples. No samples, no file."""
    arrays = [w if isinstance(w, np.ndarray) else w.detach().float().cpu().numpy() for w in waves]
    if not arrays:
        return
    samples = np.concatenate([np.asarray(array, np.float32).reshape(-1) for array in arrays])
    if not np.isfinite(samples).all():
        raise RuntimeError("the model's speech holds samples that are not numbers")
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, rate_hz, 0, "NONE", ""))
        file.writeframes((samples * 32768).clip(-32768, 32767).astype("<i2").tobytes())
