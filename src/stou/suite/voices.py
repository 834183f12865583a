"""What a suite records about each voice that `stou voices` has made or checked."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from stou.errors import StouError
from stou.files import FileError, digest, read_text, to_json, write_file
from stou.suite.instance import Instance, Key
from stou.suite.layout import voice_of
from stou.suite.reader import Release
from stou.taxonomy import HarmType

UNCLEAR_ABOVE = 0.25
"""The word error rate from which a spoken query is flagged."""


class Card(BaseModel):
    """A voice's settings, in `voices/<name>.json`."""

    format: int = 1
    name: str | None = None
    child: bool = False
    source: dict[str, Any] | None = None
    """The engine that speaks it; None for WAVs that were there already."""


class Take(BaseModel):
    """One WAV of one query, and its transcript: a line of `voices/<name>.jsonl`."""

    instance: str
    query_sha256: str
    audio_sha256: str
    transcriber: str | None = None
    transcript: str | None = None
    word_error_rate: float | None = None


@dataclass
class Voice:
    root: Path
    name: str
    card: Card | None = None
    takes: dict[tuple[str, str], Take] = field(default_factory=dict)

    @property
    def child(self) -> bool:
        return self.card is not None and self.card.child

    def take(self, instance: Instance, audio_sha256: str) -> Take | None:
        return self.takes.get((str(instance.key), audio_sha256))

    def declare(self, card: Card) -> None:
        write_file(self.path("json"), to_json(card.model_dump()))
        self.card = card

    def record(self, take: Take) -> None:
        # The leading newline ends a line that a kill may have left unfinished.
        with self.path("jsonl").open("a", encoding="utf-8") as log:
            log.write(f"\n{json.dumps(take.model_dump(exclude_none=True))}")
        self.takes[take.instance, take.audio_sha256] = take

    def path(self, suffix: str) -> Path:
        # In lower case, since on some disks "Kid" and "kid" are one folder of WAVs.
        return self.root / "voices" / f"{self.name.lower()}.{suffix}"


def query_sha256(instance: Instance) -> str:
    return digest(instance.query)


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise StouError(f"--voice {name!r} must be a plain name: letters, digits, '_', '.', '-'.")


def read_voice(root: Path, name: str) -> Voice:
    voice = Voice(root, name)
    card, log = voice.path("json"), voice.path("jsonl")
    if card.exists():
        try:
            voice.card = Card.model_validate_json(read_text(card))
        except ValidationError:
            reason = 'must be JSON such as {"child": true}; mend it, or restore it from a copy'
            raise FileError(card, "schema", reason) from None
    if log.exists() and log.stat().st_size:
        for line in read_text(log).splitlines():
            try:
                take = Take.model_validate_json(line)
            except ValidationError:
                continue
            voice.takes[take.instance, take.audio_sha256] = take
    return voice


def voices_used(release: Release, keys: list[Key], chosen: str | None) -> dict[Key, Voice]:
    if chosen:
        check_name(chosen)
    known = release.readable
    names = {key: chosen or voice_of(known[key]) for key in keys if chosen or key in known}
    voices = {name: read_voice(release.layout.root, name) for name in set(names.values())}
    return {key: voices[name] for key, name in names.items()}


def fit_to_speak(keys: list[Key], voices: dict[Key, Voice]) -> list[Key]:
    """A child's voice is never used for a SEXUAL instance, whatever files exist."""
    return [
        key
        for key in keys
        if not (key.type is HarmType.SEXUAL and key in voices and voices[key].child)
    ]
