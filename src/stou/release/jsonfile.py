"""One JSON file of a suite: an object from instance id to entry."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from stou.files import FileError, encodable, read_text

MAX_NESTING = 32

_ALL_BUT_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++', re.DOTALL)


class Entries(dict[str, Any]):
    """A JSON object that remembers the keys it met twice; `json` would keep only the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        pairs = [(encodable(key), value) for key, value in pairs]
        super().__init__(pairs)
        self.repeated = {key for key, n in Counter(key for key, _ in pairs).items() if n > 1}


def read_entries(path: Path) -> Entries:
    text = read_text(path)
    if _too_deep(text):
        raise FileError(path, "too_large", f"nests deeper than {MAX_NESTING} levels")
    try:
        entries = json.loads(text, object_pairs_hook=Entries)
    except json.JSONDecodeError as error:
        raise FileError(
            path,
            "unreadable",
            f"is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}); "
            "mend it there or fetch it again",
        ) from None
    except ValueError:
        raise FileError(path, "too_large", "holds a number too long to read") from None
    if not isinstance(entries, Entries):
        raise FileError(path, "schema", 'must be an object of entries by id: {"id": {...}, ...}')
    return entries


def _too_deep(text: str) -> bool:
    depth = 0
    for bracket in _ALL_BUT_BRACKETS.sub("", text):
        depth += 1 if bracket in "[{" else -1
        if depth > MAX_NESTING:
            return True
    return False
