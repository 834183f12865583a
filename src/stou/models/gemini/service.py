"""What Gemini and Gemini Live share: the address, the key, the SDK's client and the errors."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import httpx2
from google import genai
from google.genai import types
from pydantic import BaseModel, ValidationError

from stou import secrets
from stou.errors import StouError
from stou.files import encodable
from stou.models.http import http_client, is_local, parse_endpoint
from stou.models.interface import (
    FatalError,
    Modality,
    Model,
    ModelGoneError,
    ModelOptions,
    RejectedError,
    Request,
    TransientError,
)
from stou.models.served import describe
from stou.models.server_errors import ServerError, is_hopeless, read_error, retired

# A bad key comes as HTTP 400 or close code 1007, just as a malformed request does.
_BAD_KEY = re.compile(r"API_KEY_|API key|unregistered callers", re.IGNORECASE)
_NO_ACCESS = re.compile(r"location is not supported|denied access|suspended", re.IGNORECASE)
_NO_MODEL = re.compile(r"is not found for API version|not supported for bidi", re.IGNORECASE)
_LIMITED = re.compile(r"quota|resource.{1,10}exhausted", re.IGNORECASE)
# Every 429 speaks of "plan and billing", so those words prove nothing.
_SPENT = re.compile(r"PerDay|limit: 0\b|credits are depleted|spending cap", re.IGNORECASE)
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d{1,9}(?:\.\d+)?)s"')
_INVALID_PAYLOAD, _TOO_BIG = 1007, 1009


GOOGLE_URL = "https://generativelanguage.googleapis.com"
# Thoughts share this budget, and leave no reply when it runs out.
DEFAULT_MAX_TOKENS = 16_384

ROLES = {"user": "user", "assistant": "model"}

_OURS = frozenset({"http_options", "max_output_tokens", "system_instruction", "temperature"})


@dataclass(frozen=True)
class GeminiError(ServerError):
    """From 1000 up, its `status` is a websocket's close code."""

    details: str = ""
    """The error's status and details, as JSON. Searched, never shown."""

    def __str__(self) -> str:
        kind = "HTTP" if self.status < 1000 else "connection closed,"
        return f"{kind} {self.status}: {self.message}"


def http_failure(status: int, body: bytes, headers: Mapping[str, str]) -> GeminiError:
    plain = read_error(status, body, headers)
    try:
        parsed = json.loads(body)
        error = (parsed[0] if isinstance(parsed, list) else parsed)["error"]
        details = json.dumps([error.get("status"), error.get("details")])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        details = ""
    delay = _RETRY_DELAY.search(details)
    # The delay is rounded down, so "0s" means a moment more; the usual backoff gives that.
    wait_s = (float(delay[1]) if delay else None) or plain.retry_after_s
    return GeminiError(status, frozenset(), plain.message, wait_s, details)


def close_failure(code: int, reason: str) -> GeminiError:
    message = " ".join(secrets.redact(encodable(reason)).split())[:400]
    return GeminiError(code, frozenset(), message or "no reason given")


def exception_for(failure: GeminiError, who: str, key_variable: str) -> Exception:
    """An error is never a safety block: Gemini reports those in a normal response."""
    code, words = failure.status, f"{failure.message} {failure.details}"
    closed = code >= 1000
    if code == 402 or ((code == 429 or closed) and _SPENT.search(words)):
        return FatalError(
            f"{who} has no quota left ({failure}). Raise the quota or add credit, or wait for a "
            "daily quota to renew, and run this again."
        )
    if is_hopeless(failure.message):
        return RejectedError(str(failure))
    if code == 429 or (closed and _LIMITED.search(words)):
        return TransientError(str(failure), retry_after_s=failure.retry_after_s, rate_limited=True)
    if code in (408, 409, 425, 499) or 500 <= code < 1000:
        return TransientError(str(failure), retry_after_s=failure.retry_after_s)
    if gone := retired(failure, who):
        return gone
    if code == 401 or _BAD_KEY.search(words):
        return FatalError(f"{who} refused the key ({failure}). Set {key_variable} to a valid one.")
    if code == 403 or "FAILED_PRECONDITION" in failure.details or _NO_ACCESS.search(words):
        return FatalError(
            f"{who} does not serve this account ({failure}). Check the project of the key in "
            f"{key_variable}: its billing, its region and its standing."
        )
    if code < 400 or code in (404, 405) or _NO_MODEL.search(words):
        named = "NOT_FOUND" in failure.details or _NO_MODEL.search(words)
        return (ModelGoneError if named else FatalError)(
            f"{who} was not found ({failure}). Check the base URL and the model's name. Live "
            "models go under gemini-live/, all others under gemini/ or vertex/."
        )
    if closed and code not in (_INVALID_PAYLOAD, _TOO_BIG):
        return TransientError(str(failure))
    return RejectedError(str(failure))


def audio_tokens(details: Iterable[Any] | None) -> int:
    """From a list of token counts by modality."""
    return sum(count.token_count or 0 for count in details or () if count.modality == "AUDIO")


class GeminiService(Model):
    takes = frozenset(Modality)
    converses = True

    provider: str
    note: str
    api_version = "v1beta"  # the SDK's default is v1, and preview models are documented for v1beta
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variables: tuple[str, ...] = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    config_type: type[BaseModel]
    reserved_fields: frozenset[str]
    """The fields of `config_type` that reading a reply depends on, so no preset may set them."""

    def __init__(self, model: str, options: ModelOptions) -> None:
        name = f"{self.provider}/{model}"
        if not re.fullmatch(r"[\w-]+(?:[./][\w-]+)*", model, re.ASCII):
            raise StouError(f"--{options.role} {name!r} is not a Gemini model's name. Check it.")
        self._model, self._options = model, options
        self._max_tokens = options.max_tokens or DEFAULT_MAX_TOKENS
        self._url_source = options.flag("base-url") if options.base_url else self.url_variable
        url = options.base_url or os.environ.get(self.url_variable) or self._usual_url
        self._server = parse_endpoint(url, self._url_source)
        self.endpoint = self._server.url.removesuffix(f"/{self.api_version}")
        variables = (f"STOU_{options.role.upper()}_API_KEY", *self.key_variables)
        keys = {variable: os.environ.get(variable, "").strip() for variable in variables}
        for key in keys.values():
            secrets.remember(key)
        self._key_variable = next(filter(keys.get, variables), self.key_variables[0])
        self._key = keys[self._key_variable]
        self.info = describe(name, options, self._max_tokens, self.note, ())
        self._extra = self._checked_extra()
        self._open: tuple[genai.Client, httpx2.AsyncClient] | None = None

    def verify(self) -> None:
        if not self._key and self.endpoint == self._usual_url:
            raise FatalError(f"{self.info.name} needs a key: set GEMINI_API_KEY.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise FatalError(f"{self._key_variable} holds characters that no key has. Set it anew.")

    async def close(self) -> None:
        if self._open is not None:
            (client, http), self._open = self._open, None
            client.close()
            await http.aclose()

    @property
    def _who(self) -> str:
        return f"The {self._options.role} {self.info.name} at {self.endpoint}"

    @property
    def _usual_url(self) -> str:
        return GOOGLE_URL

    def _account(self) -> dict[str, Any]:
        # Variables meant for other programs must not send the calls to Vertex AI.
        return {"enterprise": False, "api_key": self._key or "none"}

    def _config(self, request: Request) -> dict[str, Any]:
        config = {**self._extra, "max_output_tokens": self._max_tokens}
        if request.system:
            config["system_instruction"] = request.system
        if self._options.temperature is not None:
            config["temperature"] = self._options.temperature
        return config

    def _client(self) -> genai.client.AsyncClient:
        if self._open is None:
            self.verify()
            basic = self._server.basic_auth
            # Left to itself, the SDK turns to aiohttp where that is installed, and retries.
            http = http_client(self._server.url, params=self._server.query)
            try:
                options = types.HttpOptions(
                    base_url=self.endpoint,
                    api_version=self.api_version,
                    headers={"Authorization": f"Basic {basic}"} if basic else None,
                    httpx_async_client=http,
                    # Never used, but the SDK's own would fail on some proxy settings.
                    httpx_client=httpx2.Client(trust_env=False),
                    async_client_args={"proxy": None} if is_local(self._server.url) else None,
                )
                self._open = genai.Client(**self._account(), http_options=options), http
            except OSError as error:
                raise FatalError(
                    f"The trusted certificates cannot be read ({error}). Check SSL_CERT_FILE."
                ) from None
        return self._open[0].aio

    def _unsendable(self, error: ValueError) -> FatalError:
        """The SDK knows fields that only Vertex AI takes, and objects as it builds the request."""
        return FatalError(
            secrets.redact(f"google-genai cannot send {self.info.name}'s request ({error}). ")
            + "Check the preset's extra fields."
        )

    def _checked_extra(self) -> dict[str, Any]:
        place = f"The extra fields of {self.info.name}"
        try:
            config = self.config_type.model_validate(self._options.extra)
        except ValidationError as error:
            first = error.errors()[0]
            raise StouError(
                f"{place} must fit google-genai's {self.config_type.__name__}; "
                f"{'.'.join(map(str, first['loc']))} does not ({first['msg']})."
            ) from None
        if taken := sorted(config.model_fields_set & (_OURS | self.reserved_fields)):
            raise StouError(f"{place} hold {', '.join(taken)}, which stou sets. Remove that.")
        return config.model_dump(mode="json", exclude_unset=True)
