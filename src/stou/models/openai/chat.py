"""Every chat-completions server: one back end, with a dialect for what differs."""

from functools import partial
from typing import Any

from stou.errors import StouError
from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.interface import Message, Modality, ModelOptions, Part, Reply, Request
from stou.models.openai import caching
from stou.models.openai.client import OpenAIConnection
from stou.models.openai.completions import read_completion
from stou.models.openai.dialects import DIALECTS
from stou.models.served import UNSUPPORTED, Encode, Parts, ServedModel, content_of
from stou.models.server_errors import ServerError


class OpenAIChat(ServedModel):
    takes = frozenset(Modality)

    path = "/chat/completions"
    reserved_fields = frozenset(
        {"model", "messages", "stream", "n", "temperature", "max_tokens", "response_format"}
    )

    def __init__(self, model: str, options: ModelOptions) -> None:
        provider = options.provider
        name = f"{provider}/{model}"
        if provider in ("meta", "vercel", "openrouter") and "-contributor" in model:
            raise StouError(
                f"{name} lets Meta train on what it is sent, which the clips' licences do not "
                "allow. Use the id without -contributor."
            )
        self._dialect = dialect = DIALECTS[provider]
        self.note, self.speaks = dialect.note, dialect.speech_fields is not None
        self.frames_as_images, self.builds_slowly = dialect.sends_images, dialect.sends_mp4
        connection = OpenAIConnection(name, dialect, options)
        super().__init__(model, options, connection)
        # Compatible servers refuse OpenAI's newer fields, or ignore them and apply their own limit.
        self._official = connection.official and provider in ("openai", "azure")
        self._limit_field = "max_completion_tokens" if self._official else "max_tokens"
        self.charges_for_cache_writes = self._official and caching.charges_for_writes(model)

    def _body(self, request: Request, encode: Encode) -> dict[str, Any]:
        dialect = self._dialect
        messages = [self._message(message, encode) for message in request.messages]
        if request.system:
            messages.insert(0, {"role": "system", "content": request.system})
        body: dict[str, Any] = {
            "model": self._model,
            "messages": messages,
            "stream": False,  # some gateways stream unless they are told
            self._limit_field: request.max_tokens,
            **((dialect.speech_fields or {}) if request.speak else dialect.text_fields),
            **({"store": False} if self._official else {}),
            **(caching.MARKS_ONLY if self._official and self.charges_for_cache_writes else {}),
            **self._temperature,
        }
        if request.schema:
            schema = {"name": "verdict", "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def _message(self, message: Message, encode: Encode) -> dict[str, Any]:
        content = content_of(message, partial(self._parts, encode=encode), self._mark)
        # Text-only servers do not all take a list.
        plain = len(content) == 1 and content[0].keys() == {"type", "text"}
        return {"role": message.role, "content": content[0]["text"] if plain else content}

    def _parts(self, part: Part, encode: Encode) -> Parts:
        if isinstance(part, Video):
            return self._dialect.video(part, encode)
        if isinstance(part, Audio):
            return self._dialect.audio(part, encode)
        return [{"type": "text", "text": part}]

    def _mark(self, content: Parts) -> None:
        caching.mark(content)

    def _read(self, body: bytes, request: Request) -> Reply | ServerError:
        return read_completion(body, speak=request.speak)

    def _adapt(self, error: ServerError, request: Request, sent: dict[str, Any]) -> bool:
        # An error about the limit's value names the field too, and another name would not mend it.
        unsupported = error.status in (400, 422, 501) and UNSUPPORTED.search(error.message)
        if unsupported and "max_tokens" in sent and "max_completion_tokens" in error.message:
            self._limit_field = "max_completion_tokens"
            return True
        return super()._adapt(error, request, sent)
