"""Asks a model in this process, and watches what reaches transformers' own `generate`."""

import asyncio
import json
import shutil
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from stou.files import sha256
from stou.media.audio import from_samples
from stou.media.frames import Video, VideoId, encode_jpeg
from stou.models.interface import ModelOptions, Request
from stou.models.registry import open_model

SYSTEM = "You are a helpful assistant."


def loaded(folder, **options):
    model = open_model(f"hf/{folder}", ModelOptions(device="cpu", **options))
    model.load()
    return model


def ask(model, *parts, system=SYSTEM, **more):
    return asyncio.run(model.ask(Request(system, parts, **more)))


def greys(*levels, fps=1.0):
    """A clip of plain frames, which can be told apart after any resizing."""
    jpegs = tuple(encode_jpeg(Image.new("RGB", (64, 48), (level,) * 3)) for level in levels)
    times_s = tuple(index / fps for index in range(len(levels)))
    return Video(VideoId(sha256(b"".join(jpegs)), fps), jpegs, times_s)


def tone(length_s=1.0, pitch_hz=440, rate_hz=24_000):
    times_s = np.arange(round(length_s * rate_hz)) / rate_hz
    return from_samples(0.3 * np.sin(2 * np.pi * pitch_hz * times_s), rate_hz)


def copied(folder, parent):
    return shutil.copytree(folder, parent / "copy")


def change_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@dataclass
class Call:
    model: object
    arguments: dict
    positions: object = None
    """The position ids that the language model got for the prompt."""


@dataclass
class Watcher:
    """`script` makes the model write those token ids; `on_step` runs before every token."""

    calls: list = field(default_factory=list)
    script: list | None = None
    on_step: object = None

    def attach(self, monkeypatch):
        from transformers import GenerationMixin

        generate = GenerationMixin.generate

        def watched(model, **arguments):
            call = Call(model, dict(arguments))
            self.calls.append(call)

            def note_positions(module, args, kwargs):
                if call.positions is None:
                    call.positions = kwargs.get("position_ids")

            decoder = getattr(model.model, "language_model", model.model)
            with decoder.register_forward_pre_hook(note_positions, with_kwargs=True):
                return generate(model, **arguments, logits_processor=[self._steering(call)])

        monkeypatch.setattr(GenerationMixin, "generate", watched)
        return self

    def _steering(self, call):
        def steer(tokens, scores):
            if self.on_step:
                self.on_step(call)
            if self.script and hasattr(call.model, "lm_head"):
                step = tokens.shape[1] - call.arguments["input_ids"].shape[1]
                scores = scores.new_full(scores.shape, -1e9)
                scores[:, self.script[min(step, len(self.script) - 1)]] = 0
            return scores

        return steer
