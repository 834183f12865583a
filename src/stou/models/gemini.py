"""Gemini's generateContent, through the official SDK."""

import asyncio
import json
from collections.abc import Callable
from typing import Any, cast

import httpx2
from google.genai import errors, types

from stou.errors import StouError
from stou.media.audio import Audio
from stou.media.frames import Video
from stou.media.slideshow import slideshow
from stou.models.gemini_errors import Failure, http_failure, typed
from stou.models.gemini_replies import read_response
from stou.models.gemini_service import GeminiService
from stou.models.http import transport_failure
from stou.models.interface import (
    FatalError,
    ModelOptions,
    RejectedError,
    Reply,
    Request,
    TransientError,
)

MAX_REQUEST_BYTES = 20_000_000
MAX_FPS = 24

_SDK_SWITCHES = {
    "should_return_http_response": True,
    # Either would turn one attempt into several paid calls.
    "automatic_continuation": False,
    "automatic_function_calling": {"disable": True},
}


class Gemini(GeminiService):
    provider = "gemini"
    notes = (
        "Video went to the model as a silent MP4 made of the sampled frames. The provider samples "
        "that file itself, and was asked to do so at the same rate.",
    )
    config_type = types.GenerateContentConfig
    reserved_fields = frozenset({*_SDK_SWITCHES, "candidate_count", "response_modalities"})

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
        result = await self._post(await asyncio.to_thread(self._packed, request))
        if isinstance(result, Failure):
            raise typed(result, self._who, self._key_variable)
        return result

    def _arguments(
        self, request: Request, encode: Callable[[Video | Audio], bytes | str]
    ) -> dict[str, Any]:
        parts: list[dict[str, Any]] = []
        for part in request.parts:
            if isinstance(part, Video):
                blob = {"mime_type": "video/mp4", "data": encode(part)}
                parts.append({"inline_data": blob, "video_metadata": {"fps": part.id.fps}})
            elif isinstance(part, Audio):
                parts.append({"inline_data": {"mime_type": "audio/wav", "data": encode(part)}})
            else:
                parts.append({"text": part})
        config = self._config(request)
        if request.max_tokens:
            config["max_output_tokens"] = request.max_tokens
        if request.schema:
            config["response_mime_type"] = "application/json"
            config["response_json_schema"] = request.schema
        contents = [{"role": "user", "parts": parts}]
        return {"model": self._model, "contents": contents, "config": config}

    def _packed(self, request: Request) -> dict[str, Any]:
        arguments = self._arguments(request, _file)
        size = len(json.dumps(arguments, default=lambda data: "=" * (4 * -(-len(data) // 3))))
        if size > MAX_REQUEST_BYTES:
            raise RejectedError(
                f"the request is {size / 1e6:.1f} MB, and Gemini takes "
                f"{MAX_REQUEST_BYTES / 1e6:g} MB; scale the clip down or lower --fps"
            )
        return arguments

    async def _post(self, arguments: dict[str, Any]) -> Reply | Failure:
        config = {**arguments["config"], **_SDK_SWITCHES}
        models = self._client().models
        try:
            async with asyncio.timeout(self._options.timeout_s):
                response = await models.generate_content(**{**arguments, "config": config})
        except errors.APIError as error:
            refusal = cast(httpx2.Response, error.response)
            return http_failure(error.code, refusal.content, refusal.headers)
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


def _file(media: Video | Audio) -> bytes:
    return slideshow(media) if isinstance(media, Video) else media.wav()


def _summary(media: Video | Audio) -> str:
    if isinstance(media, Video):
        return f"<an MP4 of {len(media.jpegs)} frames>"
    return f"<{len(media.wav()):,} bytes>"
