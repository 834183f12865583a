"""Speech to text on a server, through `/audio/transcriptions`."""

import json
from typing import Any

import httpx2
import openai

from stou.media.audio import Audio, without_silence
from stou.models.interface import (
    Modality,
    Model,
    ModelInfo,
    ModelOptions,
    Reply,
    Request,
    TransientError,
)
from stou.models.openai.client import Connection
from stou.models.openai.dialects import DIALECTS
from stou.models.replies import End, reply_of


class ServedTranscriber(Model):
    takes = frozenset({Modality.AUDIO})

    def __init__(self, provider: str, model: str, options: ModelOptions) -> None:
        self._model, name = model, f"{provider}/{model}"
        self._connection = Connection(name, DIALECTS[provider], options)
        self.endpoint = self._connection.url
        self.info = ModelInfo(name, {"model": name, "task": "transcribe"})

    def verify(self) -> None:
        self._connection.verify()

    def preview(self, request: Request) -> dict[str, Any]:
        return {"model": self._model, "language": "en", "temperature": 0}

    async def ask(self, request: Request) -> Reply:
        [audio] = request.parts
        assert isinstance(audio, Audio)
        speech = without_silence(audio)
        text = await self._transcribe(speech, request) if speech.pcm else ""
        return reply_of(End.NORMAL, text)

    async def close(self) -> None:
        await self._connection.close()

    async def _transcribe(self, audio: Audio, request: Request) -> str:
        async def call(client: openai.AsyncOpenAI) -> httpx2.Response:
            response = await client.audio.transcriptions.with_raw_response.create(
                file=("reply.wav", audio.wav(), "audio/wav"), **self.preview(request)
            )
            raw: httpx2.Response = response.http_response
            return raw

        result = await self._connection.send(call)
        if not isinstance(result, bytes):
            raise self._connection.failure(result)
        try:
            text = json.loads(result)["text"]
        except (ValueError, KeyError, TypeError, RecursionError):
            text = None
        if not isinstance(text, str):
            raise TransientError("the response was cut off, or is not a transcription")
        return text
