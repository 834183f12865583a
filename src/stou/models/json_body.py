"""A JSON request body with media in it, built without a JSON encoder scanning the base64."""

import json
import os
from collections.abc import Callable
from typing import Any

import pybase64

from stou.models.dialects import Encode


def json_body(build: Callable[[Encode], dict[str, Any]]) -> tuple[dict[str, Any], bytes]:
    """The body with marks in place of its media, and the bytes to send."""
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
