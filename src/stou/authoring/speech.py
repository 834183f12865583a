"""The voice of a build. Its WAVs are stored calls like any other, found by engine and words."""

from dataclasses import dataclass
from typing import Any

from stou.authoring.context import BuildContext
from stou.calls.roles import model_options
from stou.errors import StouError
from stou.models.interface import Model
from stou.models.piper import DEFAULT_VOICE
from stou.models.registry import open_speaker
from stou.protocol.questions import Question
from stou.suite.schema import PAPER_VOICE
from stou.suite.voices import Voice, check_name


@dataclass(frozen=True)
class Speech:
    context: BuildContext
    voice: str
    engine: Model

    def is_stored(self, text: str) -> bool:
        return self.context.calls.store.answer(_question(text).key(self.engine.info)) is not None

    async def sha256(self, text: str) -> str:
        reply = await self.context.calls.ask(self.engine, _question(text))
        assert reply.speech_sha256 is not None
        return reply.speech_sha256


def open_speech(context: BuildContext, existing: list[Voice]) -> Speech:
    """`existing` are the voices of a suite that gets twins, whose Piper voice they take."""
    options = context.options
    engine, name = options.engine, options.voice
    if engine is None:
        spoken = ((str(engine_of(voice).get("model")), voice.name) for voice in existing)
        piper = (pair for pair in spoken if pair[0].startswith("piper/"))
        engine, known = next(piper, (f"piper/{DEFAULT_VOICE}", None))
        name = name or known
    if name is None:
        name = (
            engine.split("-")[1] if engine.startswith("piper/") and "-" in engine else PAPER_VOICE
        )
    check_name(name)
    settings = model_options(options, "engine", options.engine_base_url)
    if engine.startswith("piper/") and options.engine_base_url:
        raise StouError(
            "Piper runs here and takes no --engine-base-url. Add --engine openai/MODEL."
        )
    speaker = context.calls.caller.roles.models["engine"] = open_speaker(engine, name, settings)
    return Speech(context, name, speaker)


def engine_of(voice: Voice) -> dict[str, Any]:
    return (voice.card and voice.card.source) or {}


def _question(text: str) -> Question:
    return Question(None, (text,), speak=True)
