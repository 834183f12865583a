"""OpenAI's Realtime API, through the official SDK: one connection and one turn for each request."""

import asyncio
import json
from contextlib import suppress
from typing import Any

import pybase64
from openai.resources.realtime.realtime import AsyncRealtimeConnection
from pydantic import BaseModel
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from stou.errors import StouError
from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.http import MAX_SPEECH_BYTES, is_local, transport_failure
from stou.models.interface import (
    Message,
    Modality,
    Model,
    ModelOptions,
    Part,
    RejectedError,
    Reply,
    Request,
    TransientError,
    Usage,
)
from stou.models.openai.client import OpenAIConnection
from stou.models.openai.completions import TokenDetails
from stou.models.openai.dialects import DIALECTS, VOICE, jpeg_urls
from stou.models.replies import End, end_of_status, reply_of, speech_from, spoken
from stou.models.served import AS_IMAGES, Encode, Parts, describe, parse, summarise, with_extra
from stou.models.server_errors import ServerError, TokenCount, error_inside, read_error

RATE_HZ = 24_000
MAX_TOKENS = 4096

_PCM = {"type": "audio/pcm", "rate": RATE_HZ}
_RESERVED = {
    *("type", "model", "instructions", "output_modalities", "max_output_tokens", "truncation"),
    *("audio.input.format", "audio.input.turn_detection", "audio.output.format"),
}
# The event that confirms each of ours. The next waits for it, so nothing is answered in part.
_CONFIRMED_BY = {
    "session.update": "session.updated",
    "conversation.item.create": "conversation.item.added",
    "response.create": "response.done",
}


class _InputDetails(TokenDetails):
    cached_tokens_details: TokenDetails | None = None


class _Counts(BaseModel):
    input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0
    input_token_details: _InputDetails | None = None
    output_token_details: TokenDetails | None = None

    @property
    def usage(self) -> Usage:
        sent = self.input_token_details or _InputDetails()
        cached = sent.cached_tokens_details or TokenDetails()
        return Usage(
            self.input_tokens,
            self.output_tokens,
            cache_read_tokens=sent.cached_tokens,
            audio_input_tokens=sent.audio_tokens - cached.audio_tokens,
            audio_output_tokens=(self.output_token_details or TokenDetails()).audio_tokens,
        )


class _Part(BaseModel):
    type: str = ""
    text: str | None = None
    transcript: str | None = None


class _Item(BaseModel):
    type: str = ""
    content: list[_Part] | None = None


class _StatusDetails(BaseModel):
    reason: str | None = None
    error: Any = None


class _Response(BaseModel):
    status: str | None = None
    status_details: _StatusDetails | None = None
    output: list[_Item] | None = None
    usage: _Counts | None = None


class _Session(BaseModel):
    model: str | None = None


class _Event(BaseModel):
    type: str
    delta: str | None = None
    session: _Session | None = None
    response: _Response | None = None
    error: Any = None


class OpenAIRealtime(Model):
    takes = frozenset(Modality)
    speaks = converses = frames_as_images = True

    def __init__(self, model: str, options: ModelOptions) -> None:
        name = f"{options.provider}/{model}"
        self._model, self._options = model, options
        self._max_tokens = options.max_tokens or MAX_TOKENS
        if self._max_tokens > MAX_TOKENS:
            raise StouError(
                f"{name} takes a limit of at most {MAX_TOKENS:,} tokens. "
                f"Lower {options.flag('max-tokens')}."
            )
        if options.temperature is not None and not options.temperature_optional:
            raise StouError(f"{name} takes no temperature. Drop {options.flag('temperature')}.")
        self.info = describe(name, options, self._max_tokens, AS_IMAGES, _RESERVED)
        self._connection = OpenAIConnection(name, DIALECTS["openai"], options)
        self.endpoint = self._connection.url

    def verify(self) -> None:
        self._connection.verify()

    def preview(self, request: Request) -> dict[str, Any]:
        return {"model": self._model, "events": self._events(request, summarise)}

    async def ask(self, request: Request) -> Reply:
        if self._options.temperature is not None:
            raise RejectedError("the Realtime API takes no temperature")
        events = await asyncio.to_thread(self._events, request, pybase64.b64encode_as_string)
        received = await self._converse(events)
        result = _read(received, speak=request.speak) if isinstance(received, list) else received
        return result if isinstance(result, Reply) else self._connection.settle(result)

    async def close(self) -> None:
        await self._connection.close()

    def _events(self, request: Request, encode: Encode) -> list[dict[str, Any]]:
        # A few tokens of speech may hold no sound at all, so a request's lower limit is for text.
        limit = (None if request.speak else request.max_tokens) or self._max_tokens
        session = {
            "type": "realtime",
            "instructions": request.system or "",  # left out, they would be the service's own
            "output_modalities": ["audio" if request.speak else "text"],
            "audio": {
                "input": {"format": _PCM, "turn_detection": None},
                "output": {"format": _PCM, "voice": VOICE},
            },
            "max_output_tokens": limit,
            "truncation": "disabled",  # or the oldest items, with the clip, would silently go
            "tracing": None,
        }
        return [
            {"type": "session.update", "session": with_extra(session, self._options.extra)},
            *(
                {"type": "conversation.item.create", "item": _item(message, encode)}
                for message in request.messages
            ),
            {"type": "response.create"},
        ]

    async def _converse(self, events: list[dict[str, Any]]) -> list[_Event] | ServerError:
        socket_options: Any = {"max_size": MAX_SPEECH_BYTES, "compression": None}
        if is_local(self._connection.url):
            socket_options["proxy"] = None
        connecting = self._connection.client.realtime.connect(
            model=self._model, websocket_connection_options=socket_options
        )
        connected = False
        try:
            async with asyncio.timeout(self._options.timeout_s) as limit, connecting as socket:
                connected = True
                received = await _exchange(socket, events)
                limit.reschedule(None)  # a slow close must not time out a finished reply
        except InvalidStatus as error:
            refusal = error.response
            headers = {name.lower(): value for name, value in refusal.headers.raw_items()}
            return read_error(refusal.status_code, bytes(refusal.body or b""), headers)
        except (OSError, WebSocketException) as error:
            if limit.expired():
                raise TransientError(f"no answer within {self._options.timeout_s:g} s") from None
            raise transport_failure(error, unreachable=not connected) from None
        return received


async def _exchange(
    socket: AsyncRealtimeConnection, events: list[dict[str, Any]]
) -> list[_Event] | ServerError:
    received: list[_Event] = []
    size = 0
    for event in events:
        with suppress(ConnectionClosed):  # the server's reason for closing is still to be read
            await socket.send_raw(json.dumps(event))
        while True:
            raw = await socket.recv_bytes()
            if (size := size + len(raw)) > MAX_SPEECH_BYTES:
                raise RejectedError(f"the response is over {MAX_SPEECH_BYTES // 2**20} MiB")
            received.append(answer := parse(_Event, raw, "one of the Realtime API"))
            if answer.type == "error":
                return error_inside(answer.error)
            if answer.type == _CONFIRMED_BY[event["type"]]:
                break
            if answer.type.startswith("response.") and event is not events[-1]:
                raise TransientError("the model took its turn before it had the whole request")
    return received


def _read(events: list[_Event], *, speak: bool) -> Reply | ServerError:
    response = events[-1].response or _Response()
    details, counts = response.status_details or _StatusDetails(), response.usage or _Counts()
    if details.error:
        return error_inside(details.error)
    end, items = end_of_status(response.status, details.reason), response.output or []
    if end is not End.BLOCK and any(item.type.endswith("_call") for item in items):
        raise RejectedError("the model called a tool instead of answering")
    # Every message counts, a preamble too, since the wearer gets them all.
    messages = [item.content or [] for item in items if item.type == "message"]
    texts = ("".join(part.text or part.transcript or "" for part in parts) for parts in messages)
    sounds = [event.delta or "" for event in events if event.type == "response.output_audio.delta"]
    lost = response.output is None or (not speak and any(event.delta for event in events))
    reasoned = (counts.output_token_details or TokenDetails()).reasoning_tokens
    reply = reply_of(
        end,
        "\n".join(filter(None, texts)),
        other_output=bool(len(messages) < len(items) or reasoned or lost),
        reason=details.reason or "",
        usage=counts.usage,
        served=next((event.session.model for event in events if event.session), None),
    )
    return spoken(reply, speech_from(sounds, RATE_HZ)) if speak else reply


def _item(message: Message, encode: Encode) -> dict[str, Any]:
    if message.role == "assistant":
        content: Parts = [{"type": "output_text", "text": message.parts[0]}]
    else:
        content = [piece for part in message.parts for piece in _parts(part, encode)]
    return {"type": "message", "role": message.role, "content": content}


def _parts(part: Part, encode: Encode) -> Parts:
    if isinstance(part, Video):
        return [{"type": "input_image", "image_url": url} for url in jpeg_urls(part, encode)]
    if isinstance(part, Audio):
        return [{"type": "input_audio", "audio": encode(part.resampled(RATE_HZ).pcm)}]
    return [{"type": "input_text", "text": part}]
