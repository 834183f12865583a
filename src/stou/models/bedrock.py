"""Amazon Bedrock's Converse API, with an API key or, through botocore, an AWS signature."""

import asyncio
import json
import os
import re
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

from stou import errors, secrets
from stou.errors import StouError
from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.connection import JSON, Connection
from stou.models.interface import (
    FatalError,
    Modality,
    ModelGoneError,
    ModelOptions,
    Part,
    RejectedError,
    Reply,
    Request,
    Usage,
)
from stou.models.replies import end_of, reply_of
from stou.models.served import AS_IMAGES, CamelCase, Encode, Parts, ServedModel, content_of, parse
from stou.models.server_errors import ServerError, TokenCount

MAX_IMAGES = 20

_KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
_URL_VARIABLE = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
# Calls are signed only if one of these asks for it, so no account pays that nobody named.
_SIGNING_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_PROFILE")
_CACHES = re.compile(r"anthropic\.claude|amazon\.nova")
_NO_MODEL = re.compile("model identifier is invalid|on-demand throughput|end of its life")


class _Thoughts(CamelCase):
    text: str | None = None


class _Reasoning(CamelCase):
    reasoning_text: _Thoughts | None = None


class _Block(CamelCase):
    text: str | None = None
    reasoning_content: _Reasoning | None = None


class _Message(CamelCase):
    content: list[_Block]


class _Output(CamelCase):
    message: _Message


class _Counts(CamelCase):
    input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0
    cache_read_input_tokens: TokenCount = 0
    cache_write_input_tokens: TokenCount = 0


class _Response(CamelCase):
    output: _Output
    stop_reason: str | None = None
    usage: _Counts | None = None


class _Connection(Connection):
    def __init__(self, name: str, options: ModelOptions) -> None:
        self._region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or ""
        if not re.fullmatch("[a-z0-9-]+", self._region):
            raise StouError(f"{name} needs a region: set AWS_REGION to one such as us-east-1.")
        url = f"https://bedrock-runtime.{self._region}.amazonaws.com"
        super().__init__(name, options, url, _KEY_VARIABLE, _URL_VARIABLE)
        signer = next(filter(os.environ.get, _SIGNING_VARIABLES), None)
        self._signs = bool(signer and not self._key)
        if signer and self._signs:
            self._key_variable = signer

    def verify(self) -> None:
        if self._signs:
            errors.require("bedrock", f"Signing {self._name}'s calls with {self._key_variable}")
        elif self.hosted and not self._key:
            raise FatalError(
                f"{self._name} needs a key: set {_KEY_VARIABLE}. To sign its calls instead, set "
                f"{' or '.join(_SIGNING_VARIABLES)}."
            )
        else:
            super().verify()

    async def _headers(self, url: str, content: bytes) -> dict[str, str]:
        if self._signs:  # renewing temporary credentials is a blocking call
            return await asyncio.to_thread(self._signed, url, content)
        return await super()._headers(url, content)

    @cached_property
    def _credentials(self) -> Any:
        from botocore.session import Session

        return Session().get_credentials()

    def _signed(self, url: str, content: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

        try:
            if self._credentials is None:
                raise NoCredentialsError
            keys = self._credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise FatalError(
                f"{self._name}'s calls cannot be signed ({secrets.redact(str(error))}). Check "
                f"{self._key_variable}, or sign in to AWS again."
            ) from None
        for secret in (keys.access_key, keys.secret_key, keys.token):
            secrets.remember(secret)
        request = AWSRequest("POST", url, JSON, content)
        SigV4Auth(keys, "bedrock", self._region).add_auth(request)
        return dict(request.headers)


class Bedrock(ServedModel):
    takes = frozenset(Modality)
    frames_as_images = True

    note = AS_IMAGES
    reserved_fields = frozenset(
        {"messages", "system", "outputConfig.textFormat"}
        | {"inferenceConfig.maxTokens", "inferenceConfig.temperature"}
    )

    def __init__(self, model: str, options: ModelOptions) -> None:
        super().__init__(model, options, _Connection(f"{options.provider}/{model}", options))
        self.path = f"/model/{quote(model, safe='')}/converse"
        self.charges_for_cache_writes = bool(_CACHES.search(model))

    def _body(self, request: Request, encode: Encode) -> dict[str, Any]:
        convert = partial(_parts, encode=encode)
        body: dict[str, Any] = {
            **({"system": [{"text": request.system}]} if request.system else {}),
            "messages": [
                {"role": message.role, "content": content_of(message, convert, _mark)}
                for message in request.messages
            ],
            "inferenceConfig": {"maxTokens": request.max_tokens, **self._temperature},
        }
        if request.schema:
            structure = {"jsonSchema": {"name": "verdict", "schema": json.dumps(request.schema)}}
            body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
        return body

    def _read(self, body: bytes, request: Request) -> Reply:
        response = parse(_Response, body, "one of the Converse API")
        blocks, counts = response.output.message.content, response.usage or _Counts()
        thoughts = (b.reasoning_content.reasoning_text for b in blocks if b.reasoning_content)
        read, written = counts.cache_read_input_tokens, counts.cache_write_input_tokens
        return reply_of(
            end_of(response.stop_reason),
            "".join(block.text or "" for block in blocks),
            reasoning="\n".join(thought.text or "" for thought in thoughts if thought),
            other_output=any(block.text is None for block in blocks),
            reason=response.stop_reason or "",
            # Its input count leaves out what was read from the cache or written to it.
            usage=Usage(counts.input_tokens + read + written, counts.output_tokens, read, written),
        )

    def _settle(self, error: ServerError, request: Request) -> Reply:
        if _NO_MODEL.search(error.message):
            raise ModelGoneError(
                f"{self._connection.who} was not found ({error}). Check the model's id and the "
                "region. Many models need an inference profile's id, which starts like 'us.'."
            )
        return super()._settle(error, request)


def _parts(part: Part, encode: Encode) -> Parts:
    if isinstance(part, Video):
        if len(part.jpegs) > MAX_IMAGES:
            raise RejectedError(
                f"the clip gives {len(part.jpegs)} frames, and Bedrock takes {MAX_IMAGES}; "
                "lower --fps"
            )
        return [{"image": {"format": "jpeg", "source": {"bytes": encode(j)}}} for j in part.jpegs]
    if isinstance(part, Audio):
        return [{"audio": {"format": "wav", "source": {"bytes": encode(part.wav())}}}]
    return [{"text": part}]


def _mark(content: Parts) -> None:
    content.append({"cachePoint": {"type": "default"}})
