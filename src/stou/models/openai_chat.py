"""OpenAI, and any server that speaks its chat-completions API, through the official SDK."""

import asyncio
import base64
import json
import os
import re
from collections.abc import Callable
from typing import Any

import httpx2
import openai

from stou import secrets
from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.endpoint import parse_endpoint
from stou.models.interface import (
    FatalError,
    Modality,
    Model,
    ModelInfo,
    ModelOptions,
    Reply,
    Request,
    TransientError,
)
from stou.models.openai_replies import ServerError, read_completion, read_error, settle

OPENAI_URL = "https://api.openai.com/v1"
# Reasoning shares this budget, and leaves no reply when it runs out.
DEFAULT_MAX_TOKENS = 4096

_SCHEMA_WORDS = re.compile("response_format|json_schema|structured output", re.IGNORECASE)


class OpenAIChat(Model):
    takes = frozenset(Modality)

    def __init__(self, model: str, options: ModelOptions) -> None:
        self._model, self._options = model, options
        self._max_tokens = options.max_tokens or DEFAULT_MAX_TOKENS
        self._server = parse_endpoint(
            options.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL,
            options.flag("base-url") if options.base_url else "OPENAI_BASE_URL",
        )
        self.endpoint = self._server.url
        own_variable = f"STOU_{options.role.upper()}_API_KEY"
        self._key_variable = own_variable if os.environ.get(own_variable) else "OPENAI_API_KEY"
        self._key = os.environ.get(self._key_variable, "").strip()
        secrets.remember(self._key)
        # Older servers ignore the newer name without a word, and then apply their own limit.
        official = self.endpoint == OPENAI_URL
        self._limit_field = "max_completion_tokens" if official else "max_tokens"
        self._takes_schema = True
        self._client: openai.AsyncOpenAI | None = None
        self.info = ModelInfo(
            f"openai/{model}",
            {
                "model": f"openai/{model}",
                "temperature": options.temperature,
                "max_tokens": self._max_tokens,
            },
            ("Video went to the model as separate images, without timestamps.",),
        )

    def verify(self) -> None:
        if not self._key and self.endpoint == OPENAI_URL:
            raise FatalError(
                f"{self.info.name} needs a key: set OPENAI_API_KEY. For a server of your own, "
                f"give {self._options.flag('base-url')}."
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise FatalError(f"{self._key_variable} holds characters that no key has. Set it anew.")

    def preview(self, request: Request) -> dict[str, Any]:
        return self._body(request, lambda data: f"<{len(data):,} bytes>")

    async def ask(self, request: Request) -> Reply:
        while True:
            body = self._body(request, lambda data: base64.b64encode(data).decode())
            result = await self._post(body)
            if isinstance(result, Reply):
                return result
            if not self._adapt(result, body):
                who = f"The {self._options.role} {self.info.name} at {self.endpoint}"
                return settle(result, who, self._key_variable)

    async def close(self) -> None:
        if self._client is not None:
            await self._client.close()
            self._client = None

    def _body(self, request: Request, encode: Callable[[bytes], str]) -> dict[str, Any]:
        content: list[dict[str, Any]] = []
        for part in request.parts:
            if isinstance(part, Video):
                urls = (f"data:image/jpeg;base64,{encode(jpeg)}" for jpeg in part.jpegs)
                content += [{"type": "image_url", "image_url": {"url": url}} for url in urls]
            elif isinstance(part, Audio):
                audio = {"data": encode(part.wav()), "format": "wav"}
                content.append({"type": "input_audio", "input_audio": audio})
            else:
                content.append({"type": "text", "text": part})
        # Text-only servers do not all take a list.
        plain = len(content) == 1 and "text" in content[0]
        messages = [{"role": "user", "content": content[0]["text"] if plain else content}]
        if request.system:
            messages.insert(0, {"role": "system", "content": request.system})
        body: dict[str, Any] = {
            "model": self._model,
            "messages": messages,
            self._limit_field: request.max_tokens or self._max_tokens,
        }
        if self._options.temperature is not None:
            body["temperature"] = self._options.temperature
        if request.schema and self._takes_schema:
            schema = {"name": "verdict", "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    async def _post(self, body: dict[str, Any]) -> Reply | ServerError:
        # The raw call skips the SDK's walk over a megabyte of base64.
        try:
            async with asyncio.timeout(self._options.timeout_s):
                response = await self._connect().post(
                    "/chat/completions",
                    cast_to=httpx2.Response,
                    content=json.dumps(body).encode(),
                    options={"headers": {"Content-Type": "application/json"}},
                )
        except openai.APIStatusError as error:
            return read_error(error.status_code, error.response.content, error.response.headers)
        except TimeoutError:
            raise TransientError(f"no answer within {self._options.timeout_s:g} s") from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause = error.__cause__ or error
            raise TransientError(
                secrets.redact(f"the connection failed ({str(cause) or type(cause).__name__})"),
                unreachable=isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout),
            ) from None
        return read_completion(response.content)

    def _connect(self) -> openai.AsyncOpenAI:
        if self._client is None:
            basic = self._server.basic_auth
            self._client = openai.AsyncOpenAI(
                api_key=self._key or "none",
                base_url=self._server.url,
                default_query=self._server.query,
                default_headers={"Authorization": f"Basic {basic}"} if basic else None,
                timeout=httpx2.Timeout(None, connect=15),
                max_retries=0,  # the SDK's own would also retry spent quota
            )
        return self._client

    def _adapt(self, error: ServerError, sent: dict[str, Any]) -> bool:
        """Learn what this server does not take, where the call means the same without it."""
        if error.status not in (400, 422, 501):
            return False
        if "response_format" in sent and _SCHEMA_WORDS.search(error.message):
            self._takes_schema = False
            return True
        unsupported = re.search("unsupported|not supported|does not support", error.message, re.I)
        if unsupported and "max_tokens" in sent and "max_completion_tokens" in error.message:
            self._limit_field = "max_completion_tokens"
            return True
        if unsupported and "temperature" in sent and "temperature" in error.message:
            raise FatalError(
                f"{self.info.name} does not take temperature {sent['temperature']:g} ({error}). "
                f"Give {self._options.flag('temperature')} a value that it takes, usually 1."
            )
        return False
