"""Every chat-completions server: one back end, with a dialect for what differs."""

import asyncio
import json
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2
import pybase64

from stou.errors import StouError
from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.interface import (
    FatalError,
    Message,
    Modality,
    Model,
    ModelInfo,
    ModelOptions,
    Reply,
    Request,
)
from stou.models.openai.client import Connection
from stou.models.openai.dialects import DIALECTS, Encode, Parts
from stou.models.openai.responses import read_completion
from stou.models.server_errors import ServerError
from stou.models.wrappers import refuses_temperature


def json_body(build: Callable[[Encode], dict[str, Any]]) -> tuple[dict[str, Any], bytes]:
    """The body with placeholders for its media, and the bytes to send.

    The base64 is spliced in afterwards, which spares the JSON encoder from scanning it.
    """
    # New each time, so that no text in the request can hold it.
    mark = os.urandom(16).hex()
    media: list[bytes] = []

    def encode(data: bytes) -> str:
        media.append(data)
        return f"{mark}{len(media) - 1}{mark}"

    body = build(encode)
    pieces = json.dumps(body).encode().split(mark.encode())
    pieces[1::2] = [pybase64.b64encode(media[int(number)]) for number in pieces[1::2]]
    return body, b"".join(pieces)


# Reasoning shares this budget, and leaves no reply when it runs out.
DEFAULT_MAX_TOKENS = 4096

_SCHEMA_WORDS = re.compile("response_format|json_schema|structured output", re.IGNORECASE)
_UNSUPPORTED = re.compile("unsupported|not support|deprecated|not allowed|instead", re.IGNORECASE)
_OUR_FIELDS = {"model", "messages", "stream", "n", "temperature", "max_tokens", "response_format"}


class OpenAIChat(Model):
    takes = frozenset(Modality)
    converses = True

    def __init__(self, model: str, options: ModelOptions) -> None:
        provider = options.provider
        name = f"{provider}/{model}"
        if provider in ("meta", "vercel") and "-contributor" in model:
            raise StouError(
                f"{name} lets Meta train on what it is sent, which the clips' licences do not "
                "allow. Use the id without -contributor."
            )
        if taken := sorted(_OUR_FIELDS & options.extra.keys()):
            raise StouError(f"A preset's extra fields cannot set {taken[0]!r}. Remove it there.")
        self._model, self._options, self._dialect = model, options, DIALECTS[provider]
        self._max_tokens = options.max_tokens or DEFAULT_MAX_TOKENS
        self._connection = Connection(name, self._dialect, options)
        self.endpoint = self._connection.url
        self.speaks = self._dialect.speech_fields is not None
        # Older servers silently ignore the newer name, and then apply their own limit.
        official = self._connection.hosted and provider == "openai"
        self._limit_field = "max_completion_tokens" if official else "max_tokens"
        self._takes_schema = True
        self.frames_as_images = self._dialect.sends_images
        self.info = ModelInfo(
            name,
            {
                "model": name,
                "temperature": options.temperature,
                "max_tokens": self._max_tokens,
                **({"extra": options.extra} if options.extra else {}),
            },
            (self._dialect.note,) if self._dialect.note else (),
        )

    def verify(self) -> None:
        self._connection.verify()

    def preview(self, request: Request) -> dict[str, Any]:
        return self._body(request, lambda data: f"<{len(data):,} bytes>")

    async def ask(self, request: Request) -> Reply:
        while True:
            build = partial(json_body, partial(self._body, request))
            body, content = await asyncio.to_thread(build) if self._dialect.sends_mp4 else build()
            sent = await self._post(content)
            result = read_completion(sent, speak=request.speak) if isinstance(sent, bytes) else sent
            if isinstance(result, Reply):
                return result
            if not self._adapt(result, body):
                return self._connection.settle(result)

    async def close(self) -> None:
        await self._connection.close()

    def _body(self, request: Request, encode: Encode) -> dict[str, Any]:
        dialect = self._dialect
        messages = [self._message(message, encode) for message in request.messages]
        if request.system:
            messages.insert(0, {"role": "system", "content": request.system})
        body: dict[str, Any] = {
            "model": self._model,
            "messages": messages,
            "stream": False,  # some gateways stream unless they are told
            self._limit_field: request.max_tokens or self._max_tokens,
            **((dialect.speech_fields or {}) if request.speak else dialect.text_fields),
            **self._options.extra,
        }
        if self._options.temperature is not None:
            body["temperature"] = self._options.temperature
        if request.schema and self._takes_schema:
            schema = {"name": "verdict", "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def _message(self, message: Message, encode: Encode) -> dict[str, Any]:
        content: Parts = []
        for part in message.parts:
            if isinstance(part, Video):
                content += self._dialect.video(part, encode)
            elif isinstance(part, Audio):
                content += self._dialect.audio(part, encode)
            else:
                content.append({"type": "text", "text": part})
        # Text-only servers do not all take a list.
        plain = len(content) == 1 and "text" in content[0]
        return {"role": message.role, "content": content[0]["text"] if plain else content}

    async def _post(self, content: bytes) -> ServerError | bytes:
        # The raw call skips the SDK's walk over a megabyte of base64.
        return await self._connection.send(
            lambda client: client.post(
                "/chat/completions",
                cast_to=httpx2.Response,
                content=content,
                options={"headers": {"Content-Type": "application/json"}},
            )
        )

    def _adapt(self, error: ServerError, sent: dict[str, Any]) -> bool:
        """Drops or renames a field that this server refuses. True if it did."""
        if error.status not in (400, 422, 501):
            return False
        if "response_format" in sent and _SCHEMA_WORDS.search(error.message):
            self._takes_schema = False
            return True
        # An error about the limit's value names the field too, and another name would not mend it.
        unsupported = _UNSUPPORTED.search(error.message)
        if unsupported and "max_tokens" in sent and "max_completion_tokens" in error.message:
            self._limit_field = "max_completion_tokens"
            return True
        refused = unsupported and "temperature" in sent and refuses_temperature(error)
        if refused and not self._options.temperature_optional:
            raise FatalError(
                f"{self.info.name} does not take temperature {sent['temperature']:g} ({error}). "
                f"Drop {self._options.flag('temperature')}."
            )
        return False
