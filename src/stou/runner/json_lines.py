"""Reads a user's JSONL file of replies, and names every bad line at once."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stou.errors import StouError, bullets, plural
from stou.files import FileError, encodable, read_text
from stou.release.jsonfile import Entries

MAX_FILE_BYTES = 2**30


def read_lines(
    path: Path, read: Callable[[int, dict[str, Any]], None], example: str, outcome: str
) -> None:
    """`read` gets each line's number and fields, and raises what is wrong with them."""
    problems: dict[str, list[int]] = defaultdict(list)
    try:
        text = read_text(path, MAX_FILE_BYTES)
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
