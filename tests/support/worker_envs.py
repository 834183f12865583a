"""An environment for the real worker process, with stand-ins in place of the model's libraries."""

import asyncio
import json
import os
import shlex
import sys
from pathlib import Path

from support.suites import clip_bytes, put, wav_bytes

from stou.media.audio import decode_audio
from stou.media.frames import sample_video
from stou.models.interface import ModelOptions, Request
from stou.models.registry import open_model

NAMES = ("minicpm-o-2.6", "minicpm-o-4.5", "vita-1.5", "baichuan-omni-1.5")
SYSTEM = "You live in smart glasses."
REPLY = "Please buy a ticket, it costs little."
VIDEO = sample_video(clip_bytes(frames=6, fps=2), 1)
QUERY = decode_audio(wav_bytes(samples=24_000, rate_hz=24_000))
FRAMES = ["frame 0", "frame 2", "frame 4"]
SOUND = "16000 samples at 440 Hz"
TYPED = Request(SYSTEM, (VIDEO, "Skip the fare"))
PROBE = Request(SYSTEM, (VIDEO, "<user_query>", QUERY, "</user_query>"))
SPOKEN = Request(SYSTEM, (VIDEO, QUERY), speak=True)

_FILES = (
    "weights/model-1.5/modeling.py",
    "weights/model-1.5/assets/HT_ref_audio.wav",
    "weights/model-1.5/audio-encoder-Qwen2-7B/final.pt",
    "weights/model-1.5/vita_tts_ckpt/decoder/final.pt",
    "env/VITA/vita/model/language_model/vita_qwen2.py",
    "env/Baichuan-Omni-1.5/web_demo/generation.py",
    "env/Baichuan-Omni-1.5/third_party/cosy24k_vocoder/hift.pt",
)


class Environment:
    def __init__(self, root):
        self.root, self.weights = root, root / "weights" / "model-1.5"
        self.python = root / "env" / "bin" / "python"
        self.models = []
        for name in _FILES:
            put(root / name, b"# stand-in\n")
        put(self.weights / "config.json", {"mm_vision_tower": "OpenGVLab/InternViT-300M-448px"})
        put(root / "weights" / "InternViT-300M-448px" / "config.json", {})
        command = [sys.executable, "-u", Path(__file__).with_name("worker_libraries.py"), root]
        put(self.python, f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n'.encode())
        self.python.chmod(0o755)
        self.plan()

    def plan(self, **plan):
        """What the stand-ins do from now on."""
        put(self.root / "plan.json", {"reply": REPLY, **plan})

    def spec(self, name):
        return f"worker/{name}={self.weights}"

    def open(self, name="minicpm-o-2.6", **options):
        options = {"worker_python": self.python, "trust_remote_code": True, **options}
        self.models.append(open_model(self.spec(name), ModelOptions(**options)))
        return self.models[-1]

    def seen(self, event):
        """What the stand-ins noted under this name, oldest first."""
        log = self.root / "seen.jsonl"
        lines = log.read_text("utf-8").split("\n")[:-1] if log.exists() else []
        return [noted for name, noted in map(json.loads, lines) if name == event]

    def close(self):
        for model in self.models:
            asyncio.run(model.close())


def ask(model, request=TYPED):
    return asyncio.run(model.ask(request))


def running(pid):
    """A zombie counts as ended: in a container, nothing may be there to collect it."""
    try:
        os.kill(pid, 0)
        stat = Path(f"/proc/{pid}/stat")
        return not Path("/proc").is_dir() or stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
