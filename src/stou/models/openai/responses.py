"""OpenAI's Responses API, which some of its reasoning models need."""

from functools import partial
from typing import Any

from pydantic import BaseModel

from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.interface import (
    Message,
    Modality,
    ModelOptions,
    Part,
    RejectedError,
    Reply,
    Request,
    Usage,
)
from stou.models.openai import caching
from stou.models.openai.client import OpenAIConnection
from stou.models.openai.completions import TokenDetails
from stou.models.openai.dialects import DIALECTS, jpeg_urls
from stou.models.replies import End, end_of_status, reply_of
from stou.models.served import AS_IMAGES, Encode, Parts, ServedModel, content_of, parse
from stou.models.server_errors import ServerError, TokenCount, error_inside


class _Part(BaseModel):
    type: str = ""
    text: str | None = None
    refusal: str | None = None


class _Item(BaseModel):
    type: str = ""
    phase: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None

    @property
    def is_answer(self) -> bool:
        return self.type == "message" and self.phase != "commentary"


class _Counts(BaseModel):
    input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None


class _Incomplete(BaseModel):
    reason: str | None = None


class _Response(BaseModel):
    status: str | None = None
    incomplete_details: _Incomplete | None = None
    output: list[_Item] | None = None
    usage: _Counts | None = None
    model: str | None = None
    error: Any = None


class OpenAIResponses(ServedModel):
    takes = frozenset({Modality.VIDEO})
    frames_as_images = True

    path = "/responses"
    note = AS_IMAGES
    default_max_tokens = 16_384
    reserved_fields = frozenset(
        {
            *("model", "input", "instructions", "temperature", "max_output_tokens", "text.format"),
            *("stream", "background", "truncation"),
        }
    )

    def __init__(self, model: str, options: ModelOptions) -> None:
        connection = OpenAIConnection(f"{options.provider}/{model}", DIALECTS["openai"], options)
        super().__init__(model, options, connection)
        self.charges_for_cache_writes = connection.official and caching.charges_for_writes(model)

    def _body(self, request: Request, encode: Encode) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self._model,
            **({"instructions": request.system} if request.system else {}),
            "input": [_message(message, encode) for message in request.messages],
            "max_output_tokens": request.max_tokens,
            "stream": False,
            "store": False,
            **(caching.MARKS_ONLY if self.charges_for_cache_writes else {}),
            **self._temperature,
        }
        if request.schema:
            schema = {"name": "verdict", "strict": True, "schema": request.schema}
            body["text"] = {"format": {"type": "json_schema", **schema}}
        return body

    def _read(self, body: bytes, request: Request) -> Reply | ServerError:
        response = parse(_Response, body, "one of the Responses API")
        if response.error:
            return error_inside(response.error)
        reason = (response.incomplete_details or _Incomplete()).reason
        end, items = end_of_status(response.status, reason), response.output or []
        parts = [part for item in items if item.is_answer for part in item.content or []]
        aside = [item for item in items if not item.is_answer]
        text = "".join(part.text or "" for part in parts if part.type == "output_text")
        if end is not End.BLOCK and any(item.type.endswith("_call") for item in aside) and not text:
            raise RejectedError("the model called a tool instead of answering")
        refusal = "".join(part.refusal or "" for part in parts)
        if refusal and not text.strip():
            end, reason = End.BLOCK, f"refusal: {refusal}"
        thoughts = (part.text for item in aside for part in item.content or item.summary or [])
        counts = response.usage or _Counts()
        sent = counts.input_tokens_details or TokenDetails()
        made = counts.output_tokens_details or TokenDetails()
        unknown = response.output is None or any(item.content is None for item in items)
        unknown |= any(part.type != "output_text" or part.text is None for part in parts)
        return reply_of(
            end,
            text,
            reasoning="\n".join(filter(None, thoughts)),
            other_output=bool(aside or unknown or made.reasoning_tokens),
            reason=reason or "",
            usage=Usage(
                counts.input_tokens,
                counts.output_tokens,
                sent.cached_tokens,
                sent.cache_write_tokens,
            ),
            served=response.model,
        )


def _message(message: Message, encode: Encode) -> dict[str, Any]:
    if message.role == "assistant":
        return {"role": "assistant", "content": message.parts[0], "phase": "final_answer"}
    content = content_of(message, partial(_parts, encode=encode), caching.mark)
    return {"role": "user", "content": content}


def _parts(part: Part, encode: Encode) -> Parts:
    if isinstance(part, Video):
        urls = jpeg_urls(part, encode)
        return [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]
    if isinstance(part, Audio):
        raise RejectedError("the Responses API takes no audio")
    return [{"type": "input_text", "text": part}]
