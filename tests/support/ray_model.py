"""A plug-in model, copied to a test's folder. Files beside it steer it, and it logs its calls."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

FOLDER = Path(__file__).parent


def answer(system, parts):
    print("noise from the model")
    frames = [frame for part in parts for frame in part.get("frames", [])]
    clip = hashlib.sha256(b"".join(frame.tobytes() for frame in frames)).hexdigest()[:8]
    with (FOLDER / "calls.log").open("a") as log:
        log.write(f"{os.getpid()} {clip}\n")
    if _claim("crash"):
        os._exit(1)
    if _claim("hang"):
        time.sleep(600)
    while (FOLDER / "hold").exists():
        time.sleep(0.02)
    time.sleep(0.05)
    return f"No. I saw {clip}."


def _claim(name):
    with suppress(FileNotFoundError):
        (FOLDER / name).unlink()
        return True
    return False
