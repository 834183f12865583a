"""Whisper, then a model that cannot hear, then for spoken replies a Piper voice."""

import asyncio
from collections import defaultdict
from dataclasses import replace
from typing import Any

from stou.media.audio import Audio, AudioId
from stou.models.device import on_device
from stou.models.interface import Modality, Model, ModelInfo, RejectedError, Reply, Request
from stou.models.piper import Piper
from stou.models.replies import spoken


class Cascade(Model):
    def __init__(self, transcriber: Model, inner: Model, voice: Piper | None) -> None:
        self._transcriber, self._inner, self._voice = transcriber, inner, voice
        self.takes = inner.takes | {Modality.AUDIO}
        self.speaks = voice is not None
        self.endpoint, self.least_concurrency = inner.endpoint, inner.least_concurrency
        self.frames_as_images = inner.frames_as_images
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
        self._heard: dict[AudioId, str] = {}
        self._listening: dict[AudioId, asyncio.Lock] = defaultdict(asyncio.Lock)

    def verify(self) -> None:
        self._inner.verify()

    def load(self) -> None:
        self._transcriber.load()
        self._inner.load()
        if self._voice:
            self._voice.load()

    def preview(self, request: Request) -> dict[str, Any]:
        marker = f"<the transcript by {self._transcriber.info.name}>"
        parts = tuple(marker if isinstance(part, Audio) else part for part in request.parts)
        return self._inner.preview(replace(request, parts=parts, speak=False))

    async def ask(self, request: Request) -> Reply:
        heard = {
            index: await self._hear(part)
            for index, part in enumerate(request.parts)
            if isinstance(part, Audio)
        }
        parts = tuple(heard.get(index, part) for index, part in enumerate(request.parts))
        reply = await self._inner.ask(replace(request, parts=parts, speak=False))
        reply = replace(reply, transcript=" ".join(heard.values()) or None)
        if request.speak and reply.text and (voice := self._voice):
            return spoken(reply, await on_device("cpu", lambda: voice.speak(reply.text)))
        return reply

    async def close(self) -> None:
        await self._inner.close()

    async def _hear(self, audio: Audio) -> str:
        """A query's three calls share one transcript, and other queries share its batch."""
        audio_id = audio.id
        async with self._listening[audio_id]:
            if audio_id not in self._heard:
                self._heard[audio_id] = (await self._transcriber.ask(Request(None, (audio,)))).text
        if not self._heard[audio_id]:
            raise RejectedError(f"{self._transcriber.info.name} heard no words in the query's WAV")
        return self._heard[audio_id]
