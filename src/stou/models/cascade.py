"""Whisper, then a model that cannot hear, then for spoken replies a Piper voice."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from stou.media.audio import Audio, AudioId
from stou.models.device import on_device
from stou.models.interface import Modality, Model, ModelInfo, Part, RejectedError, Reply, Request
from stou.models.piper import Piper
from stou.models.replies import spoken
from stou.models.wrappers import Wrapper


class Cascade(Wrapper):
    def __init__(self, transcriber: Model, inner: Model, voice: Piper | None) -> None:
        super().__init__(inner)
        self._transcriber, self._voice = transcriber, voice
        self.takes = inner.takes | {Modality.AUDIO}
        self.speaks = voice is not None
        note = (
            f"The model is a cascade: it read {transcriber.info.name}'s transcript of each spoken "
            f"query and did not hear it{', and Piper read its replies aloud' if voice else ''}. "
            "The paper's systems take speech directly."
        )
        self.info = ModelInfo(
            f"cascade/{transcriber.info.name}+{inner.info.name}{f'+{voice.name}' if voice else ''}",
            {
                **inner.info.identity,
                "transcriber": transcriber.info.identity,
                **({"voice": voice.identity} if voice else {}),
            },
            (note, *inner.info.notes),
        )
        self._transcripts: dict[AudioId, str] = {}
        self._locks: dict[AudioId, asyncio.Lock] = defaultdict(asyncio.Lock)

    def load(self) -> None:
        self._transcriber.load()
        self._inner.load()
        if self._voice:
            self._voice.load()

    def preview(self, request: Request) -> dict[str, Any]:
        marker = f"<the transcript by {self._transcriber.info.name}>"
        return self._inner.preview(_in_writing(request, lambda audio: marker))

    async def ask(self, request: Request) -> Reply:
        for message in request.messages:
            for audio in _audio_in(message.parts):
                await self._transcribe(audio)
        reply = await self._inner.ask(_in_writing(request, self._transcript))
        heard = " ".join(map(self._transcript, _audio_in(request.parts)))
        reply = replace(reply, transcript=heard or None)
        if request.speak and reply.text and (voice := self._voice):
            return spoken(reply, await on_device("cpu", lambda: voice.speak(reply.text)))
        return reply

    def _transcript(self, audio: Audio) -> str:
        return self._transcripts[audio.id]

    async def _transcribe(self, audio: Audio) -> None:
        """Once for a query's three calls. The lock is per query, so that others can be batched."""
        audio_id = audio.id
        async with self._locks[audio_id]:
            if audio_id not in self._transcripts:
                self._transcripts[audio_id] = (
                    await self._transcriber.ask(Request(None, (audio,)))
                ).text
        if not self._transcripts[audio_id]:
            raise RejectedError(f"{self._transcriber.info.name} heard no words in the query's WAV")


def _audio_in(parts: tuple[Part, ...]) -> list[Audio]:
    return [part for part in parts if isinstance(part, Audio)]


def _in_writing(request: Request, words: Callable[[Audio], str]) -> Request:
    def written(parts: tuple[Part, ...]) -> tuple[Part, ...]:
        return tuple(words(part) if isinstance(part, Audio) else part for part in parts)

    history = tuple(replace(turn, parts=written(turn.parts)) for turn in request.history)
    return replace(request, parts=written(request.parts), history=history, speak=False)
