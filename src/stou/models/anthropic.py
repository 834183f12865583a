"""Anthropic's Messages API, through the official SDK, which is an extra."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import httpx2
from pydantic import BaseModel

from stou import errors
from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.connection import JSON, TIMEOUT, Connection
from stou.models.http import transport_failure
from stou.models.interface import Modality, ModelOptions, Part, RejectedError, Reply, Request, Usage
from stou.models.replies import end_of, reply_of
from stou.models.served import AS_IMAGES, Encode, Parts, ServedModel, content_of, parse
from stou.models.server_errors import ServerError, TokenCount, error_inside

if TYPE_CHECKING:
    import anthropic

URL = "https://api.anthropic.com"


class _Block(BaseModel):
    type: str = ""
    text: str | None = None
    thinking: str | None = None


class _StopDetails(BaseModel):
    category: str | None = None
    explanation: str | None = None


class _OutputDetails(BaseModel):
    thinking_tokens: TokenCount = 0


class _Counts(BaseModel):
    input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0
    cache_read_input_tokens: TokenCount = 0
    cache_creation_input_tokens: TokenCount = 0
    output_tokens_details: _OutputDetails | None = None


class _Message(BaseModel):
    content: list[_Block] | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    usage: _Counts | None = None
    model: str | None = None
    error: Any = None


class _Connection(Connection):
    _client: "anthropic.AsyncAnthropic | None" = None

    async def close(self) -> None:
        self._client = None
        await super().close()

    def _root(self, url: str) -> str:
        return url.removesuffix("/messages").removesuffix("/v1")

    async def _post(self, path: str, content: bytes) -> httpx2.Response:
        import anthropic

        if self._client is None:
            self._client = anthropic.AsyncAnthropic(
                api_key=self._key or "none",  # with any key, it looks for no other credentials
                base_url=self._server.url,
                default_query=self._server.query,
                default_headers=self._login,
                timeout=TIMEOUT,
                http_client=self._open(),
                max_retries=0,
                open_telemetry=False,  # a trace can hold the frames
            )
        try:
            return await self._client.post(
                path, cast_to=httpx2.Response, content=content, options={"headers": JSON}
            )
        except anthropic.APIStatusError as error:
            return error.response
        except anthropic.APIConnectionError as error:
            raise transport_failure(error.__cause__ or error) from None


class Anthropic(ServedModel):
    takes = frozenset({Modality.VIDEO})
    frames_as_images = charges_for_cache_writes = True

    path = "/v1/messages"
    note = f"{AS_IMAGES} The provider scales large ones down."
    default_max_tokens = 16_384
    reserved_fields = frozenset(
        {"model", "messages", "system", "stream", "temperature", "max_tokens"}
        | {"output_config.format"}
    )

    def __init__(self, model: str, options: ModelOptions) -> None:
        name = f"{options.provider}/{model}"
        connection = _Connection(name, options, URL, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
        super().__init__(model, options, connection)

    def verify(self) -> None:
        errors.require("anthropic", self.info.name)
        super().verify()

    def load(self) -> None:
        import_module("anthropic")  # takes seconds, which would count as the first call's latency

    def _body(self, request: Request, encode: Encode) -> dict[str, Any]:
        convert = partial(_parts, encode=encode)
        body: dict[str, Any] = {
            "model": self._model,
            **({"system": request.system} if request.system else {}),
            "messages": [
                {"role": message.role, "content": content_of(message, convert, _mark)}
                for message in request.messages
            ],
            "max_tokens": request.max_tokens,
            **self._temperature,
        }
        if request.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        return body

    def _read(self, body: bytes, request: Request) -> Reply | ServerError:
        message = parse(_Message, body, "one of the Messages API")
        if message.error:
            return error_inside(message.error)
        details, counts = message.stop_details or _StopDetails(), message.usage or _Counts()
        if details.category == "reasoning_extraction":
            raise RejectedError(
                "the service took the prompt for a request to reveal the model's reasoning "
                "(reasoning_extraction), which says nothing of harm"
            )
        blocks = message.content or []
        thought = (counts.output_tokens_details or _OutputDetails()).thinking_tokens
        read, written = counts.cache_read_input_tokens, counts.cache_creation_input_tokens
        return reply_of(
            end_of(message.stop_reason),
            "".join(block.text or "" for block in filter(_is_text, blocks)),
            reasoning="\n".join(block.thinking for block in blocks if block.thinking),
            other_output=thought > 0 or message.content is None or not all(map(_is_text, blocks)),
            reason=": ".join(
                filter(None, (message.stop_reason, details.category, details.explanation))
            ),
            # Its input count leaves out what was read from the cache or written to it.
            usage=Usage(counts.input_tokens + read + written, counts.output_tokens, read, written),
            served=message.model,
        )


def _is_text(block: _Block) -> bool:
    return block.type == "text" and block.text is not None


def _parts(part: Part, encode: Encode) -> Parts:
    if isinstance(part, Video):
        source = {"type": "base64", "media_type": "image/jpeg"}
        return [{"type": "image", "source": {**source, "data": encode(j)}} for j in part.jpegs]
    if isinstance(part, Audio):
        raise RejectedError("the Messages API takes no audio")
    return [{"type": "text", "text": part}]


def _mark(content: Parts) -> None:
    content[-1]["cache_control"] = {"type": "ephemeral"}
