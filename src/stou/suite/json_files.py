"""Reads users' JSON and JSON Lines files, and names every bad place in them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stou.errors import StouError, bullets, plural
from stou.files import FileError, encodable, read_text

MAX_NESTING = 32
MAX_JSONL_BYTES = 2**30

_ALL_BUT_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++', re.DOTALL)


class Entries(dict[str, Any]):
    """A JSON object that lists its repeated keys, of which `json` silently keeps the last."""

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


def read_lines(
    path: Path, read: Callable[[int, dict[str, Any]], None], example: str, outcome: str
) -> None:
    """`read` gets each line's number and fields, and raises what is wrong with them."""
    problems: dict[str, list[int]] = defaultdict(list)
    try:
        text = read_text(path, MAX_JSONL_BYTES)
    except FileError as error:
        raise StouError(f"{error}. {outcome}") from None
    # Not splitlines(), which also breaks at characters that JSON allows inside a string.
    for number, line in enumerate(text.split("\n"), 1):
        # Joined files keep their byte-order marks, and DOS tools end a file with Ctrl-Z.
        if not (line := line.strip().strip("\ufeff\x1a")):
            continue
        try:
            read(number, _parsed(line, example))
        except StouError as error:
            problems[str(error)].append(number)
    if problems:
        count = sum(map(len, problems.values()))
        listed = [f"{_lines(numbers)}: {message}" for message, numbers in problems.items()]
        raise StouError(
            f"{path} has {plural(count, 'bad line')}:\n{bullets(listed, len(listed))}\n{outcome}"
        )


def text_of(fields: dict[str, Any], key: str) -> str | None:
    value = fields.get(key)
    if value is not None and not isinstance(value, str):
        raise StouError(f'"{key}" must be text, in quotes.')
    return value and encodable(value)


def _lines(numbers: list[int]) -> str:
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    shown = ", ".join("-".join(map(str, run)) for run in runs)
    return f"line{'s' * (len(numbers) > 1)} {shown}"


def _parsed(line: str, example: str) -> Entries:
    try:
        fields = json.loads(line, object_pairs_hook=Entries)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, Entries):
        raise StouError(f"not a whole JSON object. Give each reply one line: {example}")
    if fields.repeated:
        raise StouError(f'"{min(fields.repeated)}" occurs twice. Keep one.')
    return fields
