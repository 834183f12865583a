"""The connection to a server that speaks OpenAI's API, through the official SDK."""

import asyncio
import os
from collections.abc import Awaitable, Callable

import httpx2
import openai

from stou import secrets
from stou.models.http import http_client, is_local, parse_endpoint, transport_failure
from stou.models.interface import FatalError, ModelOptions, Reply, TransientError
from stou.models.openai.dialects import Dialect
from stou.models.server_errors import ServerError, read_error, settle


class Connection:
    def __init__(self, name: str, dialect: Dialect, options: ModelOptions) -> None:
        self._name, self._options = name, options
        usual = os.environ.get("OPENAI_BASE_URL") if name.startswith("openai/") else None
        self._server = parse_endpoint(
            options.base_url or usual or dialect.url,
            options.flag("base-url") if options.base_url else "OPENAI_BASE_URL",
        )
        self.hosted = self._server.url == dialect.url and not is_local(dialect.url)
        own_variable = f"STOU_{options.role.upper()}_API_KEY"
        self._key_variable = own_variable if os.environ.get(own_variable) else dialect.key_variable
        self._key = os.environ.get(self._key_variable, "").strip()
        secrets.remember(self._key)
        self.url = secrets.redact(self._server.url, secrets.SHORTEST_IN_REPLIES)
        self._client: openai.AsyncOpenAI | None = None

    def verify(self) -> None:
        if self.hosted and not self._key:
            raise FatalError(
                f"{self._name} needs a key: set {self._key_variable}. For a server of your own, "
                f"give {self._options.flag('base-url')}."
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise FatalError(f"{self._key_variable} holds characters that no key has. Set it anew.")

    async def send(
        self, call: Callable[[openai.AsyncOpenAI], Awaitable[httpx2.Response]]
    ) -> bytes | ServerError:
        try:
            async with asyncio.timeout(self._options.timeout_s):
                return (await call(self._connect())).content
        except openai.APIStatusError as error:
            return read_error(error.status_code, error.response.content, error.response.headers)
        except TimeoutError:
            raise TransientError(f"no answer within {self._options.timeout_s:g} s") from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            wrapped = isinstance(error, openai.APIConnectionError) and error.__cause__
            raise transport_failure(wrapped or error) from None

    def settle(self, error: ServerError) -> Reply:
        who = f"The {self._options.role} {self._name} at {self.url}"
        return settle(error, who, self._key_variable)

    async def close(self) -> None:
        if self._client is not None:
            await self._client.close()
            self._client = None

    def _connect(self) -> openai.AsyncOpenAI:
        if self._client is None:
            basic = self._server.basic_auth
            self._client = openai.AsyncOpenAI(
                api_key=self._key or "none",
                base_url=self._server.url,
                default_query=self._server.query,
                default_headers={"Authorization": f"Basic {basic}"} if basic else None,
                timeout=httpx2.Timeout(None, connect=15),
                http_client=http_client(
                    self.url, speech=self._options.speak, follow_redirects=True
                ),
                max_retries=0,  # the SDK's own would also retry spent quota
            )
        return self._client
