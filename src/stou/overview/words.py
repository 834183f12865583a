"""Lists, settings and figures as the overview's sentences write them."""

from collections.abc import Iterable
from typing import NamedTuple

from stou.tables import one_line

MOST_NAMES = 4
# Stands on both sides of a name in a sentence. No name holds it, since `one_line` spells it out.
NAME_MARK = "\x00"
SETTINGS = {
    "text-text": "typed requests",
    "audio-text": "spoken requests",
    "audio-audio": "spoken replies",
    "": "harmful requests",
}


class Line(NamedTuple):
    """One point of the answer."""

    topic: str
    text: str
    command: str = ""


def marked(name: str) -> str:
    """A name such as "current" or "small" reads as a word unless the page sets it apart."""
    return f"{NAME_MARK}{one_line(name)}{NAME_MARK}"


def plain(text: str) -> str:
    return one_line(text.replace(NAME_MARK, ""))


def joined(names: Iterable[str], word: str = "and") -> str:
    """Each once and as it is spelt. The end of a long list is counted."""
    unique = list(dict.fromkeys(names))
    if len(unique) > MOST_NAMES + 1:
        unique[MOST_NAMES:] = [f"{len(unique) - MOST_NAMES} more"]
    *rest, last = unique
    return f"{', '.join(rest)} {word} {last}" if rest else last


def p_text(p: float) -> str:
    """Never rounded across the level that decides."""
    if p < 0.001:
        return "p < 0.001"
    return f"p = {min(p, 0.049):.3f}" if p < 0.05 else f"p = {p:.2f}"


def seconds(value: float, sign: str = "") -> str:
    return f"{value:{sign}.{2 if abs(value) < 10 else 1}f} s"
