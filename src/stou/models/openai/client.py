"""The connection to a server that speaks OpenAI's API, through the official SDK."""

import re
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import httpx2
import openai

from stou.models.connection import JSON, TIMEOUT, Connection
from stou.models.http import transport_failure
from stou.models.interface import ModelOptions
from stou.models.openai.dialects import Dialect
from stou.models.server_errors import ServerError

Call = Callable[[openai.AsyncOpenAI], Awaitable[httpx2.Response]]


class OpenAIConnection(Connection):
    def __init__(self, name: str, dialect: Dialect, options: ModelOptions) -> None:
        self._dialect = dialect
        super().__init__(name, options, dialect.url, dialect.key_variable, dialect.url_variable)
        host = urlsplit(self.url).hostname or ""
        self.official = dialect.url in (None, self.url) or host.endswith(".api.openai.com")
        """Whether this is the service itself, rather than a server that is compatible with it."""
        if dialect.root:
            self._server.query.pop("api-version", None)
        self._client: openai.AsyncOpenAI | None = None

    @property
    def client(self) -> openai.AsyncOpenAI:
        if self._client is None:
            self._client = openai.AsyncOpenAI(
                api_key=self._key or "none",
                base_url=self._server.url,
                default_query=self._server.query,
                default_headers=self._login,
                timeout=TIMEOUT,
                http_client=self._open(follow_redirects=True),
                max_retries=0,  # the SDK's own would also retry spent quota
            )
        return self._client

    async def send(self, call: Call) -> bytes | ServerError:
        return await self.attempt(self._response(call))

    async def close(self) -> None:
        self._client = None
        await super().close()

    def _root(self, url: str) -> str:
        # Azure's portal shows the bare host in one place, and a deployment's whole URL in another.
        root = self._dialect.root
        return re.sub(r"(?<!/)/openai(/.*)?$", "", url) + root if root else url

    async def _post(self, path: str, content: bytes) -> httpx2.Response:
        # The raw call skips the SDK's walk over a megabyte of base64.
        return await self._response(
            lambda client: client.post(
                path, cast_to=httpx2.Response, content=content, options={"headers": JSON}
            )
        )

    async def _response(self, call: Call) -> httpx2.Response:
        try:
            return await call(self.client)
        except openai.APIStatusError as error:
            return error.response
        except openai.APIConnectionError as error:
            raise transport_failure(error.__cause__ or error) from None
