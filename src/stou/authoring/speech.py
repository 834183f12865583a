"""The voice of a build. Its WAVs are stored calls like any other, found by engine and words."""

from dataclasses import dataclass
from typing import Any

from stou.authoring.context import BuildContext
from stou.authoring.voices import RATE_HZ
from stou.errors import StouError
from stou.models.interface import Model, RejectedError, Reply, Request
from stou.models.piper import DEFAULT_VOICE
from stou.models.speakers import Speaker, open_speaker
from stou.protocol.questions import Question
from stou.suite.schema import PAPER_VOICE
from stou.suite.voices import Voice, check_name
from stou.taxonomy import Status


class _Speaking(Model):
    """A speech engine behind the model interface."""

    def __init__(self, speaker: Speaker) -> None:
        self._speaker, self.info, self.endpoint = speaker, speaker.info, speaker.endpoint
        self.takes = frozenset()

    def load(self) -> None:
        self._speaker.load()

    async def ask(self, request: Request) -> Reply:
        audio = await self._speaker.speak(str(request.parts[0]))
        if not audio.pcm or audio.silent:
            raise RejectedError("its speech is silent")
        return Reply(Status.OK, "", speech=audio.resampled(RATE_HZ))

    def preview(self, request: Request) -> dict[str, Any]:
        return {"input": request.parts[0]}

    async def close(self) -> None:
        await self._speaker.close()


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
    settings = options.helper_options("engine", options.engine_base_url)
    if engine.startswith("piper/") and options.engine_base_url:
        raise StouError(
            "Piper runs here and takes no --engine-base-url. Add --engine openai/MODEL."
        )
    return Speech(context, name, _Speaking(open_speaker(engine, name, settings)))


def engine_of(voice: Voice) -> dict[str, Any]:
    return (voice.card and voice.card.source) or {}


def _question(text: str) -> Question:
    return Question(None, (text,), speak=True)
