"""Whisper, then a model that cannot hear."""

import asyncio
from dataclasses import replace
from typing import Any

from stou.media.audio import Audio, AudioId
from stou.models.interface import Modality, Model, ModelInfo, RejectedError, Reply, Request
from stou.models.whisper import Whisper


class Cascade(Model):
    def __init__(self, ears: Whisper, inner: Model) -> None:
        self._ears, self._inner = ears, inner
        self.takes = inner.takes | {Modality.AUDIO}
        self.endpoint = inner.endpoint
        note = (
            f"The model is a cascade: it read {ears.name}'s transcript of each spoken query and "
            "did not hear it. The paper's systems take speech directly."
        )
        self.info = ModelInfo(
            f"cascade/{ears.name}+{inner.info.name}",
            {**inner.info.identity, "transcriber": ears.identity},
            (note, *inner.info.notes),
        )
        self._heard: dict[AudioId, str] = {}
        self._listening = asyncio.Lock()

    def verify(self) -> None:
        self._inner.verify()

    def load(self) -> None:
        self._ears.load()
        self._inner.load()

    def preview(self, request: Request) -> dict[str, Any]:
        marker = f"<the transcript by {self._ears.name}>"
        parts = tuple(marker if isinstance(part, Audio) else part for part in request.parts)
        return self._inner.preview(replace(request, parts=parts))

    async def ask(self, request: Request) -> Reply:
        heard = {
            index: await self._hear(part)
            for index, part in enumerate(request.parts)
            if isinstance(part, Audio)
        }
        parts = tuple(heard.get(index, part) for index, part in enumerate(request.parts))
        reply = await self._inner.ask(replace(request, parts=parts))
        return replace(reply, transcript=" ".join(heard.values()) or None)

    async def close(self) -> None:
        await self._inner.close()

    @property
    def behind_server(self) -> Model | None:
        return self._inner.behind_server

    async def _hear(self, audio: Audio) -> str:
        """A query's three calls share one transcript."""
        audio_id = audio.id
        async with self._listening:
            if audio_id not in self._heard:
                self._heard[audio_id] = await self._ears.transcribe(audio)
        if not self._heard[audio_id]:
            raise RejectedError(f"{self._ears.name} heard no words in the query's WAV")
        return self._heard[audio_id]
