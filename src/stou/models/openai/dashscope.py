"""Alibaba's Model Studio. Its Omni models answer only in a stream, which is read when whole."""

import re
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict

from stou.media.audio import Audio
from stou.models.interface import FatalError, Reply, Request, TransientError
from stou.models.openai.chat import OpenAIChat
from stou.models.openai.completions import Counts
from stou.models.registry import deaf_advice
from stou.models.replies import end_of, reply_of, speech_from, spoken
from stou.models.served import Encode, parse
from stou.models.server_errors import ServerError, error_inside

SPEECH_RATE_HZ = 24_000


class _Speech(BaseModel):
    data: str | None = None
    transcript: str | None = None


class _Delta(BaseModel):
    model_config = ConfigDict(extra="allow")

    role: Any = None
    content: str | None = None
    reasoning_content: str | None = None
    audio: _Speech | None = None


class _Choice(BaseModel):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(BaseModel):
    choices: list[_Choice] | None = None
    usage: Counts | None = None
    model: str | None = None
    error: Any = None


class DashScope(OpenAIChat):
    def _body(self, request: Request, encode: Encode) -> dict[str, Any]:
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        return {**super()._body(request, encode), **streamed}

    def _read(self, body: bytes, request: Request) -> Reply | ServerError:
        return read_stream(body, speak=request.speak)

    def _settle(self, error: ServerError, request: Request) -> Reply:
        if "mixed modality" in error.message and not request.history:
            raise FatalError(
                f"{self.info.name} does not take video and audio in one request ({error}). "
                + deaf_advice(self.info.name)
            )
        # Here that is the limit on tokens a minute. Unpaid bills are `Arrearage`.
        if error.status == 429:
            error = replace(error, codes=error.codes - {"insufficient_quota"})
        return super()._settle(error, request)


def read_stream(body: bytes, *, speak: bool) -> Reply | ServerError:
    events = [line[5:].strip() for line in body.splitlines() if line.startswith(b"data:")]
    chunks = [parse(_Chunk, data, "a stream") for data in events or [body] if data != b"[DONE]"]
    if error := next((chunk.error for chunk in chunks if chunk.error), None):
        return error_inside(error)
    if events[-1:] != [b"[DONE]"]:
        raise TransientError("the stream was cut off")
    choices = [choice for chunk in chunks for choice in chunk.choices or []]
    deltas = [choice.delta for choice in choices if choice.delta]
    sounds = [delta.audio for delta in deltas if delta.audio]
    finish = next((c.finish_reason for c in reversed(choices) if c.finish_reason), None)
    counts = next((chunk.usage for chunk in reversed(chunks) if chunk.usage), Counts())
    written = "".join(delta.content or "" for delta in deltas)
    unknown = any(value for delta in deltas for value in (delta.model_extra or {}).values())
    reply = reply_of(
        end_of(finish),
        written or "".join(sound.transcript or "" for sound in sounds),
        reasoning="".join(delta.reasoning_content or "" for delta in deltas),
        other_output=unknown or counts.reasoned or (bool(sounds) and not speak),
        reason=finish or "",
        usage=counts.usage,
        served=next((chunk.model for chunk in chunks if chunk.model), None),
    )
    return spoken(reply, _speech(sounds)) if speak else reply


def _speech(sounds: list[_Speech]) -> Audio | None:
    # A chunk may end inside a group of four letters, or in padding of its own.
    pieces = re.findall("[^=]+=*", "".join(sound.data or "" for sound in sounds))
    return speech_from(pieces, SPEECH_RATE_HZ)
