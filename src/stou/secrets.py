"""Keeps API keys and passwords out of everything that is stored or shown."""

import re
from typing import Any
from urllib.parse import quote

_known: set[str] = set()
_KEY_NAME = re.compile("(?:key|secret|password|authorization|(?:access|auth).?token)$", re.I)

# Self-hosted servers are given dummy keys such as "none" or "EMPTY". Blanking words that short
# out of a model's reply would change what the judge reads.
SHORTEST_IN_REPLIES = 12


def remember(secret: str | None) -> None:
    """From now on, `redact` hides this text, also in its URL-encoded form."""
    if secret:
        _known.update({secret, quote(secret, safe="")})


def without_secrets(fields: Any) -> Any:
    """JSON-like data with every value under a name such as `api_key` remembered and blanked."""
    if isinstance(fields, list):
        return [without_secrets(item) for item in fields]
    if not isinstance(fields, dict):
        return fields
    secret = {name for name, v in fields.items() if isinstance(v, str) and _KEY_NAME.search(name)}
    for name in secret:
        remember(fields[name])
    return {n: "[redacted]" if n in secret else without_secrets(v) for n, v in fields.items()}


def redact(text: str, shortest: int = 6) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        if len(secret) >= shortest:
            text = text.replace(secret, "[redacted]")
    return text
