"""Errors meant for users: each message names the place and the fix, and needs no traceback."""

from collections.abc import Iterable
from enum import StrEnum
from typing import TypeVar

_Choice = TypeVar("_Choice", bound=StrEnum)


class StouError(Exception):
    """Bad input or set-up. The command prints the message and exits with code 2."""


class MediaError(StouError):
    """One video or audio file cannot be used. The message leaves naming the file to the caller."""


def choose(options: type[_Choice], value: str, what: str) -> _Choice:
    """The member that `value` names, in any letter case."""
    for option in options:
        if option.value.lower() == value.strip().lower():
            return option
    raise StouError(f"{value!r} is not a {what}. Choose from: {', '.join(options)}.")


def bullets(lines: Iterable[object], most: int = 20) -> str:
    """An indented list for a message, cut short so that the advice after it stays in view."""
    shown = [f"  - {line}" for line in lines]
    if len(shown) > most:
        shown[most:] = [f"  ... and {len(shown) - most:,} more"]
    return "\n".join(shown)


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"
