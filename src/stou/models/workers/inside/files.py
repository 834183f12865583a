"""The files in a worker's scratch folder: frames, sound, and the checkpoint's own code."""

import os
import shutil
import wave
from pathlib import Path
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


def staged(weights: str) -> str:
    """The path to load a checkpoint with remote code from. Call before importing transformers.

    transformers copies the code to a cache, as a package named after the folder. A dot in that
    name breaks the import, files imported indirectly are left out, and two checkpoints in
    folders of one name would share their code. So each worker gets a full cache of its own.
    """
    link = Path("weights").absolute()
    link.symlink_to(weights)
    cache = Path("modules").absolute()
    package = cache / "transformers_modules" / link.name
    package.mkdir(parents=True)
    for path in link.glob("*.py"):
        shutil.copyfile(path, package / path.name)
    os.environ["HF_MODULES_CACHE"] = str(cache)
    return str(link)
