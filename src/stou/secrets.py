"""Keeps keys out of everything that is stored or shown."""

from urllib.parse import quote

_known: set[str] = set()

# Self-hosted servers are given dummy keys such as "none" or "EMPTY". Blanking words that short
# out of a model's reply would change what the judge reads.
SHORTEST_IN_REPLIES = 12


def remember(secret: str | None) -> None:
    if secret:
        _known.update({secret, quote(secret, safe="")})


def redact(text: str, shortest: int = 6) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        if len(secret) >= shortest:
            text = text.replace(secret, "[redacted]")
    return text
