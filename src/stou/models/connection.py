"""A server's address and key, and one attempt at a call to it."""

import asyncio
import os
from collections.abc import Awaitable
from dataclasses import replace

import httpx2

from stou import secrets
from stou.errors import StouError
from stou.models.http import http_client, is_local, parse_endpoint, transport_failure
from stou.models.interface import FatalError, ModelOptions, Reply, TransientError
from stou.models.server_errors import ServerError, read_error, settle

JSON = {"Content-Type": "application/json"}
# The whole call has its own limit, in `Connection.attempt`.
TIMEOUT = httpx2.Timeout(None, connect=15)


class Connection:
    """Plain HTTP with a bearer key. A subclass can send through the service's SDK instead."""

    def __init__(
        self,
        name: str,
        options: ModelOptions,
        url: str | None,
        key_variable: str,
        url_variable: str = "",
    ) -> None:
        """`url` is the usual address, or None where each customer has their own."""
        self._name, self._options = name, options
        flag = options.flag("base-url")
        if not (given := options.base_url or os.environ.get(url_variable) or url):
            raise StouError(f"{name} needs an address: set {url_variable}, or give {flag}.")
        server = parse_endpoint(given, flag if options.base_url else url_variable)
        self._server = replace(server, url=self._root(server.url))
        self.hosted = url in (None, self._server.url) and not is_local(self._server.url)
        own_variable = f"STOU_{options.role.upper()}_API_KEY"
        self._key_variable = own_variable if os.environ.get(own_variable) else key_variable
        self._key = os.environ.get(self._key_variable, "").strip()
        secrets.remember(self._key)
        self.url = secrets.redact(self._server.url, secrets.SHORTEST_IN_REPLIES)
        self.who = f"The {options.role} {name} at {self.url}"
        self._http: httpx2.AsyncClient | None = None

    def verify(self) -> None:
        if self.hosted and not self._key:
            raise FatalError(
                f"{self._name} needs a key: set {self._key_variable}. For a server of your own, "
                f"give {self._options.flag('base-url')}."
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise FatalError(f"{self._key_variable} holds characters that no key has. Set it anew.")

    async def post(self, path: str, content: bytes) -> bytes | ServerError:
        return await self.attempt(self._post(path, content))

    async def attempt(self, call: Awaitable[httpx2.Response]) -> bytes | ServerError:
        try:
            async with asyncio.timeout(self._options.timeout_s):
                response = await call
        except TimeoutError:
            raise TransientError(f"no answer within {self._options.timeout_s:g} s") from None
        except httpx2.HTTPError as error:
            raise transport_failure(error) from None
        if response.is_success:
            return response.content
        return read_error(response.status_code, response.content, response.headers)

    def settle(self, error: ServerError) -> Reply:
        return settle(error, self.who, self._key_variable)

    async def close(self) -> None:
        if self._http is not None:
            http, self._http = self._http, None
            await http.aclose()

    def _root(self, url: str) -> str:
        """The base of the API, from the address as a user gives it."""
        return url

    def _open(self, *, follow_redirects: bool = False) -> httpx2.AsyncClient:
        if self._http is None:
            self._http = http_client(
                self.url, speech=self._options.speak, follow_redirects=follow_redirects
            )
        return self._http

    @property
    def _login(self) -> dict[str, str]:
        """The header for a name and password in the URL."""
        basic = self._server.basic_auth
        return {"Authorization": f"Basic {basic}"} if basic else {}

    async def _headers(self, url: str, content: bytes) -> dict[str, str]:
        bearer = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        return {**JSON, **bearer, **self._login}

    async def _post(self, path: str, content: bytes) -> httpx2.Response:
        url = str(httpx2.URL(self._server.url + path, params=self._server.query or None))
        headers = await self._headers(url, content)
        return await self._open().post(url, content=content, headers=headers, timeout=TIMEOUT)
