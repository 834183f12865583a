"""Reaching a server: its URL, proxies, a limit on a response's size, and lost connections."""

import base64
import ipaddress
import re
import ssl
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit
from urllib.request import getproxies

import httpx2

from stou import secrets
from stou.errors import StouError
from stou.models.interface import CallError, FatalError, RejectedError, TransientError

_SECRET_NAME = re.compile("key|token|secret|sig|auth|code|pass|cred", re.IGNORECASE)


@dataclass(frozen=True)
class Endpoint:
    url: str
    """Scheme, host, port and path: safe to store and to show."""
    query: dict[str, str] = field(repr=False)
    basic_auth: str | None = field(repr=False)


def parse_endpoint(url: str, source: str) -> Endpoint:
    # The message does not repeat the URL: it may hold a key that could not be picked out.
    malformed = StouError(f"{source} must be a URL such as http://127.0.0.1:8000/v1.")
    try:
        parts = urlsplit(url.strip())
        if not url.strip().isprintable():
            raise malformed
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise malformed
        httpx2.URL(url.strip())
    except (ValueError, httpx2.InvalidURL):
        raise malformed from None
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    for name, value in query.items():
        if _SECRET_NAME.search(name) or len(value) >= 20:
            secrets.remember(value)
    login, _, host = parts.netloc.rpartition("@")
    basic_auth = base64.b64encode(unquote(login).encode()).decode() if login else None
    secrets.remember(basic_auth)
    secrets.remember(unquote(parts.password or login))
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return Endpoint(f"{parts.scheme}://{host.lower()}{path}", query, basic_auth)


def is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    # Servers print 0.0.0.0 as their address, and users copy it.
    return address.is_loopback or address.is_unspecified


MAX_TEXT_BYTES = 8 * 2**20
# Half an hour of 24 kHz speech in base64.
MAX_SPEECH_BYTES = 128 * 2**20
# httpx2's default of 100 connections would silently cap --concurrency.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=1024)


class _TooLargeError(httpx2.HTTPError):
    pass


def http_client(url: str, *, speech: bool = False, **arguments: Any) -> httpx2.AsyncClient:
    """Goes through the environment's proxy, unless `url` is on this machine."""
    max_bytes = MAX_SPEECH_BYTES if speech else MAX_TEXT_BYTES

    async def limit_size(response: httpx2.Response) -> None:
        read = response.aiter_bytes

        # Counted after decompression, since a small gzip body can hold gigabytes.
        async def limited(chunk_size: int | None = None) -> AsyncGenerator[bytes]:
            del response.aiter_bytes  # or this cycle would keep the request's media in memory
            size = 0
            async for chunk in read(chunk_size):
                if (size := size + len(chunk)) > max_bytes:
                    raise _TooLargeError(f"the response is over {max_bytes // 2**20} MiB")
                yield chunk

        response.aiter_bytes = limited  # type: ignore[method-assign]

    for proxy in getproxies().values():
        password = proxy.rpartition("@")[0].rpartition("//")[2].partition(":")[2]
        secrets.remember(unquote(password))
    try:
        # A client with a transport of its own ignores the proxy variables.
        direct = _direct_transport(url) if is_local(url) else None
        hooks = {"response": [limit_size]}
        return httpx2.AsyncClient(transport=direct, limits=_LIMITS, event_hooks=hooks, **arguments)
    except (ValueError, httpx2.InvalidURL):
        raise FatalError(
            "HTTPS_PROXY, HTTP_PROXY, ALL_PROXY or NO_PROXY cannot be read. A proxy is written "
            "like http://HOST:PORT or socks5://HOST:PORT."
        ) from None
    except OSError as error:
        raise FatalError(
            f"The trusted certificates cannot be read ({error}). Check SSL_CERT_FILE."
        ) from None


def _direct_transport(url: str) -> httpx2.AsyncHTTPTransport:
    # Plain HTTP needs no trusted certificates, and reading them takes a tenth of a second.
    verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if url.startswith("http:") else True
    return httpx2.AsyncHTTPTransport(verify=verify, limits=_LIMITS)


def transport_failure(error: BaseException, *, unreachable: bool = False) -> CallError:
    if isinstance(error, _TooLargeError):
        return RejectedError(str(error))
    cause = str(error) or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        cause += "; to trust a certificate of your own, name its file in SSL_CERT_FILE"
    unreachable |= isinstance(
        error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError
    )
    through = " through the proxy" * isinstance(error, httpx2.ProxyError)
    message = secrets.redact(f"the connection{through} failed ({cause})")
    return TransientError(message, unreachable=unreachable)
