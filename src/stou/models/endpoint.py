"""A server's URL, split into what may be recorded and what is secret."""

import base64
import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from stou import secrets
from stou.errors import StouError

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
    except ValueError:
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
