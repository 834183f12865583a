"""Engines that speak a query: a Piper voice, or a server's `/audio/speech`."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import httpx2
import openai

from stou.errors import MediaError, StouError
from stou.media.audio import Audio, decode_audio
from stou.models.device import on_device
from stou.models.interface import ModelInfo, ModelOptions, TransientError
from stou.models.openai.client import Connection
from stou.models.openai.dialects import DIALECTS
from stou.models.piper import DEFAULT_VOICE, Piper


class Speaker(ABC):
    info: ModelInfo
    endpoint: str | None = None

    @abstractmethod
    async def speak(self, text: str) -> Audio: ...

    @abstractmethod
    def load(self) -> None: ...

    async def close(self) -> None:  # noqa: B027
        pass


def open_speaker(spec: str, speaker: str, options: ModelOptions) -> Speaker:
    provider, _, name = spec.partition("/")
    if provider == "piper" and not options.base_url:
        return _PiperSpeaker(Piper(name))
    if provider == "openai" and name:
        return _ServedSpeaker(name, speaker, options)
    raise StouError(
        f"--engine {spec!r} names no speech engine. Write piper/{DEFAULT_VOICE}, or openai/MODEL "
        "with --base-url for any compatible server."
    )


class _PiperSpeaker(Speaker):
    def __init__(self, piper: Piper) -> None:
        self._piper = piper
        # Without the revision: it is that of all Piper's voices, and changes when one is added.
        self.info = ModelInfo(piper.name, {"model": piper.name})

    def load(self) -> None:
        self._piper.load()

    async def speak(self, text: str) -> Audio:
        return await on_device("cpu", lambda: self._piper.speak(text))


class _ServedSpeaker(Speaker):
    def __init__(self, model: str, speaker: str, options: ModelOptions) -> None:
        name = f"openai/{model}"
        self._fields: dict[str, Any] = {"model": model, "voice": speaker}
        self._connection = Connection(name, DIALECTS["openai"], replace(options, speak=True))
        self.endpoint = self._connection.url
        self.info = ModelInfo(name, {"model": name, "speaker": speaker})

    def load(self) -> None:
        self._connection.verify()

    async def speak(self, text: str) -> Audio:
        async def call(client: openai.AsyncOpenAI) -> httpx2.Response:
            # WAV rather than bare samples, whose rate differs between servers and is not stated.
            response = await client.audio.speech.create(
                input=text, response_format="wav", **self._fields
            )
            raw: httpx2.Response = response.response
            return raw

        result = await self._connection.send(call)
        if not isinstance(result, bytes):
            raise self._connection.failure(result)
        try:
            return decode_audio(result)
        except MediaError as error:
            raise TransientError(f"the server's speech {error}") from None

    async def close(self) -> None:
        await self._connection.close()
