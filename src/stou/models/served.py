"""What back ends share that post one JSON body and read one response."""

import asyncio
import json
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import pybase64
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from stou.errors import StouError
from stou.models.connection import Connection
from stou.models.interface import (
    FatalError,
    Message,
    Model,
    ModelInfo,
    ModelOptions,
    Part,
    Reply,
    Request,
    TransientError,
)
from stou.models.server_errors import ServerError
from stou.models.wrappers import refuses_temperature

Encode = Callable[[bytes], str]
Parts = list[dict[str, Any]]
_Shape = TypeVar("_Shape", bound=BaseModel)

AS_IMAGES = "Video went to the model as separate images, without timestamps."
UNSUPPORTED = re.compile("unsupported|n[o']t support|deprecated|not allowed|instead", re.IGNORECASE)
_SCHEMA_WORDS = re.compile(
    r"response_format|json_schema|structured output|text\.format|output.?(?:config|format)",
    re.IGNORECASE,
)
_CACHE_WORDS = re.compile("prompt.cach|cache.?(?:control|point)", re.IGNORECASE)


class CamelCase(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="allow")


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


def summarise(data: bytes) -> str:
    return f"<{len(data):,} bytes>"


def parse(shape: type[_Shape], body: bytes | str, what: str) -> _Shape:
    try:
        return shape.model_validate(json.loads(body))
    except (ValueError, RecursionError):
        raise TransientError(f"the response was cut off, or is not {what}") from None


def content_of(
    message: Message, convert: Callable[[Part], Parts], mark: Callable[[Parts], None]
) -> Parts:
    """`mark` gets the content up to the end of the prefix to cache, if that is in this message."""
    content: Parts = []
    for number, part in enumerate(message.parts, 1):
        content += convert(part)
        if number == message.cache_prefix:
            mark(content)
    return content


def with_extra(fields: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """A preset's fields go over ours. Where both are objects, they are merged."""
    merged = {**fields, **extra}
    for name in fields.keys() & extra.keys():
        if isinstance(fields[name], dict) and isinstance(extra[name], dict):
            merged[name] = with_extra(fields[name], extra[name])
    return merged


def describe(
    name: str, options: ModelOptions, max_tokens: int, note: str | None, reserved: Collection[str]
) -> ModelInfo:
    """`reserved` are the fields, as dotted paths, that no preset may set."""
    for path in sorted(reserved):
        if _sets(options.extra, path.split(".")):
            raise StouError(f"A preset's extra fields cannot set {path!r}. Remove it there.")
    identity = {"model": name, "temperature": options.temperature, "max_tokens": max_tokens}
    extra = {"extra": options.extra} if options.extra else {}
    return ModelInfo(name, {**identity, **extra}, (note,) if note else ())


def _sets(fields: Any, path: list[str]) -> bool:
    if not path or not isinstance(fields, dict):
        return True
    return path[0] in fields and _sets(fields[path[0]], path[1:])


class ServedModel(Model):
    converses = True

    path: str
    reserved_fields: Collection[str]
    note: str | None = None
    default_max_tokens = 4096
    """Reasoning shares this budget, and leaves no reply when it runs out."""
    builds_slowly = False
    """If so, the body is built in a thread, so that it does not block other calls."""

    def __init__(self, model: str, options: ModelOptions, connection: Connection) -> None:
        self._model, self._options, self._connection = model, options, connection
        self._max_tokens = options.max_tokens or self.default_max_tokens
        self._takes_schema = True
        self.endpoint = connection.url
        name = f"{options.provider}/{model}"
        self.info = describe(name, options, self._max_tokens, self.note, self.reserved_fields)

    def verify(self) -> None:
        self._connection.verify()

    def preview(self, request: Request) -> dict[str, Any]:
        return self._whole_body(self._as_taken(request), summarise)

    async def ask(self, request: Request) -> Reply:
        while True:
            request, cached = self._as_taken(request), self.charges_for_cache_writes
            build = partial(json_body, partial(self._whole_body, request))
            body, content = await asyncio.to_thread(build) if self.builds_slowly else build()
            sent = await self._connection.post(self.path, content)
            result = self._read(sent, request) if isinstance(sent, bytes) else sent
            if isinstance(result, Reply):
                return result
            if cached and 400 <= result.status <= 422 and _CACHE_WORDS.search(result.message):
                self.charges_for_cache_writes = False
            elif not self._adapt(result, request, body):
                return self._settle(result, request)

    async def close(self) -> None:
        await self._connection.close()

    @abstractmethod
    def _body(self, request: Request, encode: Encode) -> dict[str, Any]:
        """Without the preset's extra fields. `request.max_tokens` is always set."""

    @abstractmethod
    def _read(self, body: bytes, request: Request) -> Reply | ServerError: ...

    def _settle(self, error: ServerError, request: Request) -> Reply:
        return self._connection.settle(error)

    def _adapt(self, error: ServerError, request: Request, sent: dict[str, Any]) -> bool:
        """Leaves out a field that this server refuses. True if it did."""
        if error.status not in (400, 422, 501):
            return False
        if request.schema and _SCHEMA_WORDS.search(error.message):
            self._takes_schema = False
            return True
        temperature = self._options.temperature
        refused = UNSUPPORTED.search(error.message) and refuses_temperature(error)
        if refused and temperature is not None and not self._options.temperature_optional:
            raise FatalError(
                f"{self.info.name} does not take temperature {temperature:g} ({error}). "
                f"Drop {self._options.flag('temperature')}."
            )
        return False

    @property
    def _temperature(self) -> dict[str, float]:
        temperature = self._options.temperature
        return {} if temperature is None else {"temperature": temperature}

    def _as_taken(self, request: Request) -> Request:
        return replace(
            request,
            max_tokens=request.max_tokens or self._max_tokens,
            schema=request.schema if self._takes_schema else None,
            cache_prefix=request.cache_prefix if self.charges_for_cache_writes else 0,
        )

    def _whole_body(self, request: Request, encode: Encode) -> dict[str, Any]:
        return with_extra(self._body(request, encode), self._options.extra)
