"""The syntax of a prompt file: two sections of text, with slots for values and media."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

from stou.errors import StouError

_Media = TypeVar("_Media")

_SECTION = re.compile(r"^[ \t]*\[(system|user)\]:?", re.MULTILINE | re.IGNORECASE)
_TOKEN = re.compile(r"\{([A-Za-z_][\w-]*)\}|\[(video|audio)\]|\{\{|[{}]")
# A word in brackets, or a chat template's token, at the start of a line or of a Markdown heading.
_MARKER = re.compile(
    r"^(?P<lead>(?:[#*\u200b]|[^\S\n])*)(?P<escape>\\?)"
    r"(?P<marker>\[[ /]?(?P<word>[a-z]+)(?:[ _-](?:prompt|message|turn))?[ :]?\]"
    r"|<\|\w+\|>|<start_of_turn>|<<SYS>>)(?P<rest>.*)",
    re.MULTILINE | re.IGNORECASE,
)
_ROLES = ("system", "user", "assistant")
_OTHER_ROLES = ("sys", "developer", "human", "model", "ai", "bot", "tool", "inst")


@dataclass(frozen=True)
class Slot:
    name: str
    line: int

    def __str__(self) -> str:
        return f"[{self.name}]" if self.name in ("video", "audio") else f"{{{self.name}}}"


Section = tuple[str | Slot, ...]


def split_sections(text: str) -> list[tuple[str | None, Section]]:
    """Each section under its marker's name; text before any marker comes under None."""
    sections: list[tuple[str | None, Section]] = []
    markers = list(_SECTION.finditer(text))
    starts = [0, *(marker.end() for marker in markers)]
    ends = [*(marker.start() for marker in markers), len(text)]
    names = [None, *(marker[1].lower() for marker in markers)]
    counted, line = 0, 1
    for name, start, end in zip(names, starts, ends, strict=True):
        body = text[start:end]
        if name or body.strip():
            begins = end - len(body.lstrip())
            counted, line = begins, line + text.count("\n", counted, begins)
            sections.append((name, _parse(body.strip(), line)))
    return sections


def without_strays(text: str, path: Path) -> str:
    """Refuses what looks like a section but would be sent as text, unless a backslash says so."""

    def unescaped(match: re.Match[str]) -> str:
        if not _is_stray(match):
            return match[0]
        if match["escape"]:
            return match["lead"] + match["marker"] + match["rest"]
        line = text.count("\n", 0, match.start()) + 1
        raise StouError(
            f"{path}, line {line}: {match['lead'].lstrip()}{match['marker']} is not a section that "
            "prompts know. A section starts with [system] or [user], with nothing before it on "
            f"the line. If it is meant as text, write \\{match['marker']}."
        )

    return _MARKER.sub(unescaped, text)


def _is_stray(match: re.Match[str]) -> bool:
    marker, word = match["marker"], (match["word"] or "").lower()
    if _SECTION.match(match["lead"] + marker) or _TOKEN.match(marker):
        return False
    if not word or word in _OTHER_ROLES or get_close_matches(word, _ROLES, cutoff=0.75):
        return True
    # Headings such as [Question] are common in prompts; a lone [examples] is written as ours are.
    return len(word) > 1 and marker.islower() and not match["rest"].strip(" \t:")


def slots(section: Section) -> list[Slot]:
    return [piece for piece in section if isinstance(piece, Slot)]


def fill(section: Section, values: Mapping[str, str | _Media]) -> tuple[str | _Media, ...]:
    """Text and media in order. One pass, so braces and markers inside a value stay text."""
    parts: list[str | _Media] = []
    texts: list[str] = []
    for piece in section:
        value = values[piece.name] if isinstance(piece, Slot) else piece
        if isinstance(value, str):
            texts.append(value)
        else:
            parts += ["".join(texts).strip(), value]
            texts.clear()
    return tuple(part for part in (*parts, "".join(texts).strip()) if part != "")


def fill_text(section: Section, values: Mapping[str, str]) -> str:
    return "".join(fill(section, values))


def _parse(text: str, first_line: int) -> Section:
    pieces: list[str | Slot] = []
    # `}}` is one brace only if `{{` opened it; otherwise it closes two levels of literal JSON.
    doubled: list[bool] = []
    position, line = 0, first_line
    while token := _TOKEN.search(text, position):
        pieces.append(text[position : token.start()])
        line += text.count("\n", position, token.start())
        position = token.end()
        if name := token[1] or token[2]:
            pieces.append(Slot(name, line))
        elif token[0] != "}":
            doubled.append(token[0] == "{{")
            pieces.append("{")
        else:
            if (doubled.pop() if doubled else True) and text.startswith("}", position):
                position += 1
            pieces.append("}")
    return (*pieces, text[position:])
