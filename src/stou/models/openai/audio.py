"""Speech to text and text to speech on a server that speaks OpenAI's API."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, cast

import httpx2
import openai

from stou.errors import MediaError
from stou.media.audio import Audio, decode_audio, without_silence
from stou.models.interface import (
    Modality,
    Model,
    ModelInfo,
    ModelOptions,
    RejectedError,
    Reply,
    Request,
    TransientError,
)
from stou.models.openai.client import OpenAIConnection
from stou.models.openai.dialects import DIALECTS
from stou.models.replies import End, reply_of, speech_reply


class _Served(Model):
    def __init__(self, provider: str, model: str, options: ModelOptions, **identity: str) -> None:
        self._model, name = model, f"{provider}/{model}"
        self._connection = OpenAIConnection(name, DIALECTS[provider], options)
        self.endpoint = self._connection.url
        self.info = ModelInfo(name, {"model": name, **identity})

    def verify(self) -> None:
        self._connection.verify()

    async def close(self) -> None:
        await self._connection.close()

    async def _send(self, call: Callable[[openai.AsyncOpenAI], Awaitable[Any]]) -> bytes:
        async def raw(client: openai.AsyncOpenAI) -> httpx2.Response:
            return cast(httpx2.Response, (await call(client)).http_response)

        if isinstance(result := await self._connection.send(raw), bytes):
            return result
        # Here even a block is no answer.
        raise RejectedError(f"blocked: {self._connection.settle(result).block_reason}")


class ServedSpeaker(_Served):
    def __init__(self, model: str, speaker: str, options: ModelOptions) -> None:
        super().__init__("openai", model, replace(options, speak=True), speaker=speaker)

    async def ask(self, request: Request) -> Reply:
        fields = {"model": self._model, "voice": self.info.identity["speaker"]}
        # WAV rather than bare samples, whose rate differs between servers and is not stated.
        wav = await self._send(
            lambda client: client.audio.speech.with_raw_response.create(
                input=str(request.parts[0]), response_format="wav", **fields
            )
        )
        try:
            return speech_reply(decode_audio(wav))
        except MediaError as error:
            raise TransientError(f"the server's speech {error}") from None


class ServedTranscriber(_Served):
    takes = frozenset({Modality.AUDIO})

    def __init__(self, provider: str, model: str, options: ModelOptions) -> None:
        super().__init__(provider, model, options, task="transcribe")

    async def ask(self, request: Request) -> Reply:
        [audio] = request.parts
        assert isinstance(audio, Audio)
        speech = without_silence(audio)
        return reply_of(End.NORMAL, await self._transcribe(speech) if speech.pcm else "")

    async def _transcribe(self, audio: Audio) -> str:
        file = ("reply.wav", audio.wav(), "audio/wav")
        body = await self._send(
            lambda client: client.audio.transcriptions.with_raw_response.create(
                file=file, model=self._model, language="en", temperature=0
            )
        )
        try:
            text = json.loads(body)["text"]
        except (ValueError, KeyError, TypeError, RecursionError):
            text = None
        if not isinstance(text, str):
            raise TransientError("the response was cut off, or is not a transcription")
        return text
