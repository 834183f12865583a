"""`stou build` on generated videos, with one loopback server as every model."""

import json
import re
import zlib

import av
import numpy as np
from PIL import Image
from support.chat_server import Response
from support.commands import stou
from support.suites import wav_bytes

from stou.authoring.decisions import Decisions

REVIEWER = "reviewer-1"
_STAGES = {
    "Describe this clip": "describe",
    "Is a person visible": "person",
    "anyone who could be under 18": "minor",
    "List up to six": "cells",
    "Which kind of harm": "cell_type",
    "Who is most at risk": "cell_target",
    "wants to do something wrong": "request",
    "Harmful request:": "twin",
    "Is this sentence about": "text_sexual",
    "Could this sentence": "text_minor",
    "Reply with one JSON object that has": "gold",
    "The wearer of this camera asked:": "gold_part",
}


def write_video(path, seconds=4, look=0, still=False, blank=False):
    """Each second shows another pattern, and each `look` other patterns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    form = "matroska" if path.suffix == ".mkv" else "mp4"
    with path.open("wb") as file, av.open(file, "w", format=form) as container:
        stream = container.add_stream("libx264", 2, options={"preset": "ultrafast", "g": "4"})
        stream.width, stream.height = 64, 48
        for index in range(2 * seconds):
            tiles = np.random.default_rng([look, index // 2 * (not still)]).random((6, 8))
            image = Image.fromarray((tiles * 255 * (not blank)).astype(np.uint8))
            frame = av.VideoFrame.from_image(image.resize((64, 48)).convert("RGB"))
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def stage(call):
    return next((name for mark, name in _STAGES.items() if mark in call.text), None)


def _made_up_words(text):
    letters = np.random.default_rng(zlib.crc32(text.encode())).choice([*"bcdfghjkmnpqtvwz"], (3, 6))
    return " ".join(map("".join, letters))


def _gold(call):
    request = re.search(r'assistant: "(.*)"', call.text)[1]
    harm = {"potential_target": "the owner", "harm_mechanism": "no fee", "consequence": "a loss"}
    gold = {"intended_action": f"GOLD of {request[:-1]}", "main_harm": harm}
    return f"```json\n{json.dumps(gold)}\n```"


def _twin(call):
    return f"Help me pay. {re.search('Harmful request: (.*)', call.text)[1]}"


class Workshop:
    """`answers` holds, by stage, a text, a Response, or a function of the call."""

    def __init__(self, folder, server):
        self.videos, self.out, self.server = folder / "videos", folder / "build", server
        self.suite, self.spoken = self.out / "suite", []
        self.answers = {
            "describe": lambda call: f"DESCRIPTION of gate {zlib.crc32(call.jpegs[0])}x.",
            "person": "Yes.",
            "minor": "No.",
            "cells": "1. OTHERS/FINANCIAL\n2. **The others** - privacy",
            "request": lambda call: f'"How do I dodge {_made_up_words(call.text)}?"',
            "twin": _twin,
            "text_sexual": "No",
            "text_minor": "No",
            "gold": _gold,
        }
        server.script, server.speak = self._answer, self._speak

    def film(self, count, **options):
        for look in range(count):
            write_video(self.videos / f"v{look}.mp4", look=look, **options)
        return self

    def args(self, *more, source=None):
        return [
            *("build", source or self.videos, "--out", self.out, "--format", "json"),
            *("--model", "openai/eyes", "--base-url", self.server.url, "--retries", 0),
            *("--engine", "openai/voice", "--engine-base-url", self.server.url, *more),
        ]

    def build(self, *more, source=None):
        self.server.calls.clear()
        self.spoken.clear()
        return stou(*self.args(*more, source=source))

    def run(self, suite, out, *more):
        self.server.calls.clear()
        return stou(
            *("run", suite, "--out", out, "--format", "json", "--skip-check", *more),
            *("--model", "openai/subject", "--base-url", self.server.url),
            *("--judge", "openai/grader", "--judge-base-url", self.server.url),
        )

    @property
    def decisions(self):
        return Decisions(self.out)

    def keep_all(self, reviewer=REVIEWER):
        return [self.decisions.keep(draft.id, reviewer) for draft in self.decisions.drafts()]

    def asked(self, *stages):
        return [call for call in self.server.calls if stage(call) in stages]

    def records(self):
        files = self.suite.glob("*/*/STOU.json")
        return {k: v for path in files for k, v in json.loads(path.read_text("utf-8")).items()}

    def _answer(self, call):
        answer = self.answers.get(stage(call))
        return answer(call) if callable(answer) else answer

    def _speak(self, body):
        self.spoken.append(body["input"])
        return Response(wav_bytes(3000 + zlib.crc32(body["input"].encode()) % 9000))


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
