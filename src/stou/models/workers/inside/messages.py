"""The messages between stou (the driver) and a worker, and the worker's loop that answers them."""

from __future__ import annotations

import json
import re
import socket
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from importlib import import_module
from typing import Any

INPUT_RATE_HZ = 16_000
SPEECH_CUT_SHORT = "speech_cut_short"
PAST_CONTEXT = "past_context"
BAICHUAN_POSITIONS = 8192
BAICHUAN_VOICE = "邻家女声"

_ADAPTERS = {
    "vita-1.5": (".vita", "Vita"),
    "baichuan-omni-1.5": (".baichuan", "Baichuan"),
    "minicpm-o-2.6": (".minicpm", "MiniCpm26"),
    "minicpm-o-4.5": (".minicpm", "MiniCpm45"),
}


class UnfitError(Exception):
    """The model would not receive this request whole."""


@dataclass
class Setup:
    system: str
    weights: str
    vision_weights: str
    code: str
    speak: bool


@dataclass
class Piece:
    """One part of a message; just one field is set."""

    text: str = ""
    frame_paths: list[str] = field(default_factory=list)
    audio_path: str = ""


@dataclass
class Said:
    role: str
    """Either user or assistant."""
    pieces: list[Piece]


@dataclass
class Call:
    system: str
    conversation: list[Said]
    max_tokens: int
    temperature: float | None
    extra: dict[str, Any]
    speech_path: str
    """Where the spoken reply goes, as a WAV. Empty if none is wanted."""

    @property
    def pieces(self) -> list[Piece]:
        return [piece for said in self.conversation for piece in said.pieces]

    def decoding(self) -> dict[str, Any]:
        """The temperature as arguments for transformers' `generate`."""
        if self.temperature is None:
            return {}
        if self.temperature == 0:
            return {"do_sample": False}
        return {"do_sample": True, "temperature": self.temperature}

    def refuse_markup(self, pattern: str) -> None:
        """These models find media and turns by searching the prompt, our text included."""
        for text in (self.system, *(piece.text for piece in self.pieces)):
            if found := re.search(pattern, text):
                raise UnfitError(f"the text holds {found[0]}, which this model takes for markup")


@dataclass
class Answer:
    text: str
    cut_off: bool
    input_tokens: int
    output_tokens: int
    marks: list[str] = field(default_factory=list)


def serve(descriptor: int) -> None:
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    lines = channel.makefile("rb")

    def send(message: dict[str, Any]) -> None:
        channel.sendall(json.dumps(message).encode() + b"\n")

    try:
        answer = _load(Setup(**json.loads(lines.readline())))
    except Exception as error:
        send(_failure(error))
        return
    send({})
    for line in lines:
        fields = json.loads(line)
        fields["conversation"] = [
            Said(said["role"], [Piece(**piece) for piece in said["pieces"]])
            for said in fields["conversation"]
        ]
        try:
            result = asdict(answer(Call(**fields)))
        except Exception as error:
            result = _failure(error)
        send(result)


def _load(setup: Setup) -> Callable[[Call], Answer]:
    module, name = _ADAPTERS[setup.system]
    answer: Callable[[Call], Answer] = getattr(import_module(module, __package__), name)(
        setup
    ).answer
    return answer


def _failure(error: Exception) -> dict[str, str]:
    if isinstance(error, UnfitError):
        return {"kind": "unfit", "error": str(error)}
    place = traceback.extract_tb(error.__traceback__)[-1]
    file = place.filename.rpartition("/")[2]
    kind = "other"
    if isinstance(error, ImportError):
        kind = "import"
    elif any(word in str(error).lower() for word in ("cuda", "cudnn", "cublas")):
        kind = "gpu"
    return {"kind": kind, "error": f"{type(error).__name__} at {file}:{place.lineno}: {error}"}
