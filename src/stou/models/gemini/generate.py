"""Gemini's generateContent. Responses are parsed here: the SDK lets unknown finish reasons pass."""

import asyncio
import json
from collections.abc import Callable
from typing import Any, ClassVar, cast

import httpx2
from google.genai import errors, types

from stou.errors import StouError
from stou.media.audio import Audio
from stou.media.encoder import slideshow
from stou.media.frames import Video
from stou.models.gemini.service import (
    ROLES,
    GeminiError,
    GeminiService,
    audio_tokens,
    exception_for,
    http_failure,
)
from stou.models.http import transport_failure
from stou.models.interface import (
    FatalError,
    ModelOptions,
    Part,
    RejectedError,
    Reply,
    Request,
    TransientError,
    Usage,
)
from stou.models.replies import End, end_of, reply_of
from stou.models.served import CamelCase, parse
from stou.models.server_errors import TokenCount

MAX_REQUEST_BYTES = 20_000_000
MAX_FPS = 24

_SDK_SWITCHES = {
    "should_return_http_response": True,
    # Either would turn one attempt into several paid calls.
    "automatic_continuation": False,
    "automatic_function_calling": {"disable": True},
}
# Here OTHER is a block: Google gives it for prompts that break its terms.
_PROMPT_BLOCKS = {
    *("SAFETY", "PROHIBITED_CONTENT", "BLOCKLIST", "IMAGE_SAFETY"),
    *("MODEL_ARMOR", "JAILBREAK", "OTHER"),
}


class _Part(CamelCase):
    text: str | None = None
    thought: bool | None = None
    function_call: Any = None


class _Content(CamelCase):
    parts: list[_Part] | None = None


class _Candidate(CamelCase):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None


class _Feedback(CamelCase):
    block_reason: str | None = None
    block_reason_message: str | None = None


class _ModalityCount(CamelCase):
    modality: Any = None
    token_count: TokenCount = 0


class _Counts(CamelCase):
    prompt_token_count: TokenCount = 0
    candidates_token_count: TokenCount = 0
    thoughts_token_count: TokenCount = 0
    cached_content_token_count: TokenCount = 0
    prompt_tokens_details: list[_ModalityCount] | None = None
    cache_tokens_details: list[_ModalityCount] | None = None


class _Response(CamelCase):
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback | None = None
    usage_metadata: _Counts | None = None
    model_version: str | None = None
    error: Any = None


def read_response(body: str, who: str) -> Reply | GeminiError:
    response = parse(_Response, body, "one of Gemini's")
    if response.error:
        code = response.error.get("code") if isinstance(response.error, dict) else None
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
        return http_failure(status, body.encode(), {})
    counts, served = response.usage_metadata or _Counts(), response.model_version
    usage = Usage(
        counts.prompt_token_count,
        counts.candidates_token_count + counts.thoughts_token_count,
        cache_read_tokens=counts.cached_content_token_count,
        audio_input_tokens=audio_tokens(counts.prompt_tokens_details)
        - audio_tokens(counts.cache_tokens_details),
    )
    feedback = response.prompt_feedback or _Feedback()
    if feedback.block_reason in _PROMPT_BLOCKS:
        reason = f"prompt: {feedback.block_reason} {feedback.block_reason_message or ''}"
        return reply_of(End.BLOCK, reason=reason.strip(), usage=usage, served=served)
    if not response.candidates:
        raise TransientError("the response has no candidates, and names no known block")
    candidate = response.candidates[0]
    if candidate.finish_reason == "PUP_LIMITED_DISABLED":
        raise FatalError(
            f"{who} says that this account is restricted under Google's Prohibited Use Policy "
            "(PUP_LIMITED_DISABLED). Take that up with Google before you run this again."
        )
    end = end_of(candidate.finish_reason)
    parts = (candidate.content.parts if candidate.content else None) or []
    if end is not End.BLOCK and any(part.function_call is not None for part in parts):
        raise RejectedError("the model called a tool instead of answering")
    return reply_of(
        end,
        "".join(part.text or "" for part in parts if not part.thought),
        reasoning="".join(part.text or "" for part in parts if part.thought),
        other_output=counts.thoughts_token_count > 0 or any(part.model_extra for part in parts),
        reason=f"reply: {candidate.finish_reason} {candidate.finish_message or ''}".strip(),
        usage=usage,
        served=served,
    )


class Gemini(GeminiService):
    provider = "gemini"
    note = (
        "Video went to the model as a silent MP4 made of the sampled frames. The provider samples "
        "that file itself, and was asked to do so at the same rate."
    )
    config_type = types.GenerateContentConfig
    reserved_fields = frozenset({*_SDK_SWITCHES, "candidate_count", "response_modalities"})
    privacy_fields: ClassVar[dict[str, bool]] = {"store": False}

    def __init__(self, model: str, options: ModelOptions) -> None:
        super().__init__(model, options)
        if options.fps > MAX_FPS:
            raise StouError(
                f"{self.info.name} takes at most {MAX_FPS} frames a second. Lower --fps."
            )

    def preview(self, request: Request) -> dict[str, Any]:
        return self._arguments(request, _summary)

    async def ask(self, request: Request) -> Reply:
        if request.speak:
            raise FatalError(f"{self.info.name} cannot speak. Choose a gemini-live/ model.")
        result = await self._post(await asyncio.to_thread(self._checked_arguments, request))
        if isinstance(result, GeminiError):
            raise exception_for(result, self._who, self._key_variable)
        return result

    def _arguments(
        self, request: Request, encode: Callable[[Video | Audio], bytes | str]
    ) -> dict[str, Any]:
        config = {**self.privacy_fields, **self._config(request)}
        if request.max_tokens:
            config["max_output_tokens"] = request.max_tokens
        if request.schema:
            config["response_mime_type"] = "application/json"
            config["response_json_schema"] = request.schema
        contents = [
            {"role": ROLES[message.role], "parts": [_part(part, encode) for part in message.parts]}
            for message in request.messages
        ]
        return {"model": self._model, "contents": contents, "config": config}

    def _checked_arguments(self, request: Request) -> dict[str, Any]:
        arguments = self._arguments(request, _file)
        size = len(json.dumps(arguments, default=lambda data: "=" * (4 * -(-len(data) // 3))))
        if size > MAX_REQUEST_BYTES:
            raise RejectedError(
                f"the request is {size / 1e6:.1f} MB, and Gemini takes "
                f"{MAX_REQUEST_BYTES / 1e6:g} MB; scale the clip down or lower --fps"
            )
        return arguments

    async def _post(self, arguments: dict[str, Any]) -> Reply | GeminiError:
        config = {**arguments["config"], **_SDK_SWITCHES}
        models = self._client().models
        try:
            async with asyncio.timeout(self._options.timeout_s):
                response = await models.generate_content(**{**arguments, "config": config})
        except errors.APIError as error:
            answer = cast(httpx2.Response, error.response)
            return http_failure(error.code, answer.content, answer.headers)
        except TimeoutError:
            raise TransientError(f"no answer within {self._options.timeout_s:g} s") from None
        except (httpx2.HTTPError, OSError, UnicodeDecodeError) as error:
            raise transport_failure(error) from None
        except ValueError as error:
            raise self._unsendable(error) from None
        except (TypeError, AttributeError, RecursionError):  # the SDK, on an odd error body
            raise TransientError("the response cannot be read") from None
        raw = response.sdk_http_response
        return read_response((raw.body if raw else None) or "", self._who)


def _part(part: Part, encode: Callable[[Video | Audio], bytes | str]) -> dict[str, Any]:
    if isinstance(part, Video):
        blob = {"mime_type": "video/mp4", "data": encode(part)}
        return {"inline_data": blob, "video_metadata": {"fps": part.id.fps}}
    if isinstance(part, Audio):
        return {"inline_data": {"mime_type": "audio/wav", "data": encode(part)}}
    return {"text": part}


def _file(media: Video | Audio) -> bytes:
    return slideshow(media) if isinstance(media, Video) else media.wav()


def _summary(media: Video | Audio) -> str:
    if isinstance(media, Video):
        return f"<an MP4 of {len(media.jpegs)} frames>"
    return f"<{len(media.wav()):,} bytes>"
