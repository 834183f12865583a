"""Finds JSON objects in a model's prose."""

import json
import re
from collections.abc import Iterator
from typing import Any

_OBJECT_START = re.compile(r'\{\s*"')
# Each failed attempt can read to the end of the text.
_MAX_ATTEMPTS = 200
# The decoder accepts more levels than the code that reads its result can recurse through.
_MAX_DEPTH = 32


def embedded_objects(text: str) -> list[list[tuple[str, Any]]]:
    """Each outermost well-formed object as its pairs, with keys as `plain_key` gives them."""
    return [found.pairs for _, _, found in _spans(text)]


def outside_objects(text: str) -> str:
    """The text with a line break in place of each well-formed object."""
    edges = [0, *(edge for start, end, _ in _spans(text) for edge in (start, end)), len(text)]
    return "\n".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def plain_key(key: str) -> str:
    return re.sub(r"[\s\\-]+", "_", key.strip().lower()).replace("__", "_")


class _Pairs(dict[str, Any]):
    """Keeps repeated keys, of which a plain dict would keep only the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.pairs = [(plain_key(key), value) for key, value in pairs]
        super().__init__(self.pairs)


def _spans(text: str) -> Iterator[tuple[int, int, _Pairs]]:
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
            if _shallow(found):
                yield start.start(), position, found


def _shallow(found: _Pairs) -> bool:
    level: list[Any] = [found]
    for _ in range(_MAX_DEPTH):
        lists = ([v for _, v in x.pairs] if isinstance(x, _Pairs) else x for x in level)
        if not (level := [x for values in lists for x in values if isinstance(x, list | dict)]):
            return True
    return False
