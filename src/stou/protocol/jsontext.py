"""Finds JSON objects in a model's prose."""

import json
import re
from collections.abc import Iterator
from typing import Any

_OBJECT_START = re.compile(r'\{\s*"')
# Each failed attempt can read to the end of the text.
_MAX_ATTEMPTS = 200


def embedded_objects(text: str) -> Iterator[list[tuple[str, Any]]]:
    """Each outermost well-formed object as its pairs, with keys as `plain_key` gives them."""
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_Pairs)
    position = 0
    for _ in range(_MAX_ATTEMPTS):
        if not (start := _OBJECT_START.search(text, position)):
            return
        try:
            found, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.end()
        else:
            yield found.pairs


def plain_key(key: str) -> str:
    return re.sub(r"[\s\\-]+", "_", key.strip().lower()).replace("__", "_")


class _Pairs(dict[str, Any]):
    """Keeps repeated keys, which a plain dict would settle in favour of the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.pairs = [(plain_key(key), value) for key, value in pairs]
        super().__init__(self.pairs)
