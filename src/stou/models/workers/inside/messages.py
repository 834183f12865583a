"""What the driver and a worker say to each other. Media travels as files in a scratch folder."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

INPUT_RATE_HZ = 16_000
SPEECH_CUT_SHORT = "speech_cut_short"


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
    """One part of the user's turn; just one field is set."""

    text: str = ""
    frame_paths: list[str] = field(default_factory=list)
    audio_path: str = ""


@dataclass
class Call:
    system: str
    pieces: list[Piece]
    max_tokens: int
    temperature: float | None
    extra: dict[str, Any]
    speech_path: str
    """Where the spoken reply goes, as a WAV. Empty if none is wanted."""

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
