"""Ollama, through its own API: its /v1 cannot stop a long prompt from losing its first frames."""

import asyncio
import json
import math
import os
import re
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from stou.errors import StouError
from stou.files import digest
from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.connection import Connection
from stou.models.interface import (
    FatalError,
    Message,
    Modality,
    ModelGoneError,
    ModelOptions,
    RejectedError,
    Reply,
    Request,
    TransientError,
    Usage,
)
from stou.models.registry import deaf_advice
from stou.models.replies import end_of, reply_of
from stou.models.served import AS_IMAGES, Encode, ServedModel, parse
from stou.models.server_errors import ServerError, TokenCount, error_inside

PORT = 11434
CLOUD = "https://ollama.com"
# Ollama's own default is 4,096 on most machines. It lowers this one to what the model has.
CONTEXT_TOKENS = 32_768

_PLACE = "[img]"
"""Where in a message's text the next picture or sound goes."""
_MARKUP = re.compile(r"\[img(?:\]|-\d*\]?)")


class _Shown(BaseModel):
    capabilities: list[str] = []
    modelfile: str = ""
    template: str = ""
    parameters: str = ""
    system: str = ""
    remote_host: str = ""
    model_info: dict[str, Any] = {}

    @property
    def version(self) -> str:
        """A suffix that follows the weights and settings, which a pull changes under one name."""
        blobs = re.findall("sha256.([0-9a-f]{64})", self.modelfile)
        parameters = sorted(self.parameters.splitlines())  # they come in any order
        return f"@{digest([blobs, self.template, parameters, self.system])[:12]}" if blobs else ""

    @property
    def context_tokens(self) -> int:
        found = self.model_info.get(f"{self.model_info.get('general.architecture')}.context_length")
        return found if isinstance(found, int) else 0


class _Said(BaseModel):
    content: str = ""
    thinking: str = ""
    tool_calls: list[Any] | None = None


class _Response(BaseModel):
    model: str = ""
    message: _Said | None = None
    done_reason: str | None = None
    prompt_eval_count: TokenCount = 0
    eval_count: TokenCount = 0
    error: Any = None


class _Connection(Connection):
    def _root(self, url: str) -> str:
        return re.sub("/(v1|api|api/chat)$", "", url)


class Ollama(ServedModel):
    takes = frozenset(Modality)
    frames_as_images = True

    path = "/api/chat"
    note = AS_IMAGES
    reserved_fields = frozenset(
        {"model", "messages", "stream", "format", "truncate", "shift"}
        | {"options.num_predict", "options.temperature"}
    )

    def __init__(self, model: str, options: ModelOptions) -> None:
        address = replace(options, base_url=options.base_url or _own_address())
        connection = _Connection(f"ollama/{model}", address, CLOUD, "OLLAMA_API_KEY")
        super().__init__(model, options, connection)
        self._context = options.extra.get("options", {}).get("num_ctx", CONTEXT_TOKENS)
        if type(self._context) is not int or self._context < 1:
            raise StouError("A preset's extra.ollama.options.num_ctx must be a whole number.")
        self._shown: _Shown | None = None
        self._showing = asyncio.Lock()

    async def ask(self, request: Request) -> Reply:
        async with self._showing:
            self._shown = self._shown or await self._show()
        # Ollama answers without the pictures that a model cannot see, and crashes on such a sound.
        parts = [part for message in request.messages for part in message.parts]
        for kind, capability, advice in (
            (Video, "vision", "Choose a model for which `ollama show` lists it."),
            (Audio, "audio", deaf_advice(self.info.name)),
        ):
            if capability not in self._shown.capabilities and kind in map(type, parts):
                raise FatalError(f"{self._connection.who} has no {capability} input. {advice}")
        return await super().ask(request)

    async def _show(self) -> _Shown:
        sent = await self._connection.post("/api/show", json.dumps({"model": self._model}).encode())
        if isinstance(sent, ServerError):
            self._settle(sent, Request(None, ()))
            raise RejectedError(str(sent))  # a block of this is no reply
        shown = parse(_Shown, sent, "one of Ollama's")
        if shown.remote_host:
            raise FatalError(
                f"{self._connection.who} is a cloud model: that server would pass the clips on to "
                f"another. If their licences allow it, name that one with "
                f"{self._options.flag('base-url')} {CLOUD}."
            )
        return shown

    def _body(self, request: Request, encode: Encode) -> dict[str, Any]:
        system = [{"role": "system", "content": request.system}] if request.system else []
        messages = [_message(message, encode) for message in request.messages]
        if any("images" in message for message in messages):
            _refuse_markup(request)
        limits = {"num_ctx": CONTEXT_TOKENS, "num_predict": request.max_tokens}
        return {
            "model": self._model,
            "messages": [*system, *messages],
            "stream": False,
            # Or it would drop the start of a prompt that is too long, or grows so with the reply.
            "truncate": False,
            "shift": False,
            "options": {**limits, **self._temperature},
            **({"format": request.schema} if request.schema else {}),
        }

    def _read(self, body: bytes, request: Request) -> Reply | ServerError:
        response = parse(_Response, body, "one of Ollama's")
        if response.error:
            return error_inside(response.error)
        if (said := response.message) is None:
            raise TransientError("the response has no message")
        assert self._shown is not None
        # An old server ignores `truncate`, and cuts the prompt to fit.
        if response.prompt_eval_count >= min(self._context, self._shown.context_tokens or math.inf):
            raise _too_long("the prompt fills the context")
        return reply_of(
            end_of("tool_calls" if said.tool_calls else response.done_reason),
            said.content,
            reasoning=said.thinking,
            usage=Usage(response.prompt_eval_count, response.eval_count),
            served=(response.model or self._model) + self._shown.version,
        )

    def _settle(self, error: ServerError, request: Request) -> Reply:
        if error.status == 404 and "model" in error.message:
            raise ModelGoneError(
                f"{self._connection.who} was not found ({error}). `ollama list` shows the names; "
                "stou pulls no model."
            )
        if error.status == 404:
            raise FatalError(f"{self._connection.who} is not served by Ollama ({error}).")
        if "context length" in error.message or "context size" in error.message:
            raise _too_long(str(error))
        return super()._settle(error, request)


def _own_address() -> str:
    """Ollama's variable may lack the scheme and the port, as in OLLAMA_HOST=0.0.0.0."""
    host = os.environ.get("OLLAMA_HOST", "").strip().rstrip("/")
    if "://" in host:
        return host
    name, port = found.groups() if (found := re.fullmatch(r"(.*):(\d+)", host)) else (host, PORT)
    return f"http://{name or '127.0.0.1'}:{port}"


def _message(message: Message, encode: Encode) -> dict[str, Any]:
    """A sound goes as one more image. Without marks, Ollama would put all ahead of the text."""
    text = ""
    media: list[str] = []
    for previous, part in zip((None, *message.parts), message.parts, strict=False):
        if isinstance(part, str):
            text += f"\n{part}" if isinstance(previous, str) else part
        else:
            files = part.jpegs if isinstance(part, Video) else (part.wav(),)
            text += _PLACE * len(files)
            media += [*map(encode, files)]
    text = text.removeprefix(_PLACE * len(media))  # older versions know no marks for some models
    return {"role": message.role, "content": text, **({"images": media} if media else {})}


def _refuse_markup(request: Request) -> None:
    for text in (request.system, *(part for one in request.messages for part in one.parts)):
        if isinstance(text, str) and (found := _MARKUP.search(text)):
            raise RejectedError(f"the text holds {found[0]}, which Ollama takes for a picture")


def _too_long(reason: str) -> RejectedError:
    return RejectedError(
        f"{reason}; lower --fps or, if the model has more than {CONTEXT_TOKENS:,} tokens of "
        "context, raise extra.ollama.options.num_ctx in a preset"
    )
