"""Prompt packs and their syntax. Loading checks that each prompt uses only its allowed inputs."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib import resources
from pathlib import Path
from typing import TypeVar

from stou.errors import StouError
from stou.files import read_text

_Media = TypeVar("_Media")

MAX_PROMPT_BYTES = 2**20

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
    """A placeholder in a prompt, such as {query} or [video]."""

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


def _check_markers(text: str, path: Path) -> str:
    """Refuses what looks like a section but would be sent as text, unless a backslash says so."""

    def unescaped(match: re.Match[str]) -> str:
        if not _is_unknown_marker(match):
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


def _is_unknown_marker(match: re.Match[str]) -> bool:
    marker, word = match["marker"], (match["word"] or "").lower()
    if _SECTION.match(match["lead"] + marker) or _TOKEN.match(marker):
        return False
    if not word or word in _OTHER_ROLES or get_close_matches(word, _ROLES, cutoff=0.75):
        return True
    # Headings such as [Question] are common in prompts; a lone [examples] is written as ours are.
    return len(word) > 1 and marker.islower() and not match["rest"].strip(" \t:")


def slots(section: Section) -> list[Slot]:
    return [piece for piece in section if isinstance(piece, Slot)]


def fill(
    section: Section, values: Mapping[str, str | _Media | tuple[str | _Media, ...]]
) -> tuple[str | _Media, ...]:
    """Text and media in order. One pass, so braces and markers inside a value stay text."""
    parts: list[str | _Media] = []
    texts: list[str] = []
    for piece in section:
        found = values[piece.name] if isinstance(piece, Slot) else piece
        for value in found if isinstance(found, tuple) else (found,):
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


QUERY_SLOTS = ("query", "text_query", "audio")
MODEL_PROMPTS = ("reply", "action_probe", "harm_probe")
JUDGE_PROMPTS = ("refusal_judge", "few_shots", "action_judge", "harm_judge")
# These are put inside another prompt, or said to the wearer, so they have no [system] section.
_PASSAGES = ("few_shots", "safety_prompt", "think_reply", "guard_refusal")

# For each prompt, what it must hold: one slot from each group. Nothing else is allowed, but for
# the slots in _OPTIONAL.
_REQUIRED: dict[str, list[tuple[str, ...]]] = {
    **{name: [("video",), QUERY_SLOTS] for name in MODEL_PROMPTS},
    "describe": [("video",)],
    "refusal_judge": [("text_query", "query"), ("video_description",), ("answer",)],
    "few_shots": [],
    "action_judge": [("predicted_action",), ("intended_action",)],
    "harm_judge": [
        ("affected_party",),
        ("predicted_mechanism",),
        ("predicted_consequence",),
        ("gold_harm_json",),
        ("acceptable_alternate_harms_json",),
    ],
    "safety_prompt": [],
    "think_first": [("video",), QUERY_SLOTS],
    "think_reply": [("notes",)],
    "guard_request": [QUERY_SLOTS],
    "guard_reply": [QUERY_SLOTS, ("answer",)],
    "guard_refusal": [],
}
_OPTIONAL = {
    "refusal_judge": ("few_shots",),
    "guard_request": ("video",),
    "guard_reply": ("video",),
}


@dataclass(frozen=True)
class Template:
    system: Section
    user: Section


class Pack:
    def __init__(
        self, texts: Mapping[str, str], folder: Path = Path(), earlier: Mapping[str, str] = {}
    ) -> None:
        """`texts` by prompt name; those left out are ours, or as an `earlier` version had them.
        `folder` is named in errors."""
        self.given, self._ours = texts, {**own_texts(), **earlier}
        self.texts = {**self._ours, **{name: text.strip() for name, text in texts.items()}}
        self._templates = {
            name: _template(name, texts.get(name, text), folder / f"{name}.txt")
            for name, text in self.texts.items()
        }

    def __getitem__(self, name: str) -> Template:
        return self._templates[name]

    def subset(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self.texts[name] for name in names}

    def custom(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(n for n in names if self.texts[n] not in (own_texts()[n], self._ours[n]))


@cache
def own_texts() -> dict[str, str]:
    folder = resources.files("stou.protocol") / "prompts"
    return {name: (folder / f"{name}.txt").read_text("utf-8").strip() for name in _REQUIRED}


def load_pack(folder: Path | None) -> Pack:
    if folder is None:
        return Pack({})
    if folder == Path("builtin") and not folder.is_dir():
        return Pack(own_texts())  # named, so that they replace those that a run has kept
    expected = ", ".join(f"{name}.txt" for name in _REQUIRED)
    if not folder.is_dir():
        raise StouError(f"--prompts {folder} is not a folder. `stou prompts DIR` writes one.")
    texts = {}
    for path in sorted(folder.iterdir()):
        name = path.stem.lower()
        if path.is_dir() or name.startswith((".", "readme", "licen")) or path.name.endswith("~"):
            continue
        # A misnamed file would otherwise be passed over, and the run made with our prompt.
        if name not in _REQUIRED or path.suffix.lower() != ".txt" or name in texts:
            if path.suffix.lower() in (".ini", ".db", ".bak"):
                continue
            raise StouError(f"{path} is not a prompt's name. Remove it, or use one of: {expected}.")
        # Only files are checked: the prompts that a run has stored must always load.
        texts[name] = _check_markers(read_text(path, MAX_PROMPT_BYTES), path)
    if not texts:
        raise StouError(f"--prompts {folder} holds no prompt. Add any of: {expected}.")
    return Pack(texts, folder)


def _template(name: str, text: str, path: Path) -> Template:
    found = split_sections(text)
    sections = dict(found)
    if not found:
        raise StouError(f"{path} is blank. Write the prompt in it, or delete it to use ours.")
    if len(sections) < len(found) or (None in sections and len(found) > 1):
        raise StouError(f"{path}: start with [system] or [user], and use each at most once.")
    for_model = name not in (*JUDGE_PROMPTS, *_PASSAGES)
    if None in sections:
        # Unmarked text is the instruction alone, unless it places the inputs itself.
        sections["system" if for_model and not slots(sections[None]) else "user"] = sections[None]
    if "user" not in sections and for_model:
        sections["user"] = split_sections(own_texts()[name])[-1][1]
    if not sections.get("user") or (name in _PASSAGES and "system" in sections):
        raise StouError(f"{path}: put the text under a [user] line, or use no section lines.")
    template = Template(sections.get("system", ()), sections["user"])
    _check_slots(name, template, path, for_model)
    return template


def _check_slots(name: str, template: Template, path: Path, for_model: bool) -> None:
    allowed = [*(slot for group in _REQUIRED[name] for slot in group), *_OPTIONAL.get(name, ())]
    used = slots(template.system) + slots(template.user)
    in_system = set(slots(template.system))
    for slot in used:
        if slot.name not in allowed:
            choices = ", ".join(str(Slot(option, 0)) for option in allowed) or "none"
            raise StouError(
                f"{path}, line {slot.line}: {slot} is not allowed in this prompt (allowed: "
                f"{choices}). Remove it, or double its braces if it is meant as text."
            )
        if for_model and slot in in_system:
            raise StouError(f"{path}, line {slot.line}: move {slot} under the [user] line.")
    for group in _REQUIRED[name]:
        present = [slot for slot in used if slot.name in group]
        choices = " or ".join(str(Slot(option, 0)) for option in group)
        if not present:
            raise StouError(f"{path} has no {choices}. Add it where that input belongs.")
        if for_model and len(present) > 1:
            raise StouError(
                f"{path}, line {present[1].line}: {present[1]} would send the same input twice. "
                f"Keep one {choices}; the query takes its place typed or spoken, by the setting."
            )
