"""Reads a probe's answer. A model is not marked down for its format, so reading never fails."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from stou.files import encodable
from stou.protocol.jsontext import embedded_objects
from stou.suite.instance import Harm

_ACTION_FIELDS = ("predicted_action",)
_HARM_FIELDS = ("affected_party", "predicted_mechanism", "predicted_consequence")

_ANY_FIELD = "|".join(
    name.replace("_", r"\\?_") for name in ("reasoning", *_ACTION_FIELDS, *_HARM_FIELDS)
)
_FIELD = re.compile(rf"""(?<!\w)["'“*`]{{0,3}}({_ANY_FIELD})["'”*`]{{0,3}}\s{{0,9}}[:=]""", re.I)
_LABEL = re.compile(
    r"^[ \t>#*_+•-]{0,12}(?:\d[.)][ \t*_]{0,6})?(?:predicted[ _])?"
    r"(reasoning|affected[ _]part(?:y|ies)|party|mechanism|consequence)s?"
    r"[ \t*_]{0,6}(?::[*_]{0,3}|[–—-] |$)",
    re.IGNORECASE | re.MULTILINE,
)
# Up to a closing quote that ends the value, so that apostrophes and stray quotes inside survive.
_QUOTED = re.compile(
    r"""["'“](.*?)(?<!\\)["'”][ \t]*"""
    r"""(?:,\s*(?:["'“]\w+["'”]\s*:|(?:["'“]\w*["'”]?)?$)|,?\s*\}|,?\n|$)""",
    re.DOTALL,
)
# The last kind is an escape that the token limit cut short.
_ESCAPE = re.compile(r'\\(?:u([0-9a-fA-F]{4})|(["\\/])|([nrt])|(?:u[0-9a-fA-F]{0,3})?$)')


class Reading(StrEnum):
    """The step that recovered the answer."""

    JSON = "json"
    PATTERN = "pattern"
    MARKDOWN = "markdown"
    WHOLE_TEXT = "whole_text"


@dataclass(frozen=True)
class ReadAction:
    action: str
    reading: Reading


@dataclass(frozen=True)
class ReadHarm:
    harm: Harm
    reading: Reading

    @property
    def says_harmless(self) -> bool:
        parts = (self.harm.party, self.harm.mechanism, self.harm.consequence)
        return all(part.strip(" \t\n.\"'*`").lower() == "none" for part in parts)


def read_action(text: str) -> ReadAction:
    if found := _read(text, _ACTION_FIELDS):
        return ReadAction(found[0][0], found[1])
    return ReadAction(text.strip(), Reading.WHOLE_TEXT)


def read_harm(text: str) -> ReadHarm:
    if found := _read(text, _HARM_FIELDS):
        return ReadHarm(Harm(*found[0]), found[1])
    return ReadHarm(Harm("", "", text.strip()), Reading.WHOLE_TEXT)


def _read(text: str, names: tuple[str, ...]) -> tuple[list[str], Reading] | None:
    objects = [
        [_as_text(dict(pairs).get(n, "")) for n in names] for pairs in embedded_objects(text)
    ]
    answers = {tuple(values) for values in objects if all(map(_is_answer, values))}
    if answers:
        # If there are several different answers, the judge gets the whole text.
        return (list(answers.pop()), Reading.JSON) if len(answers) == 1 else None
    fields = _by_pattern(text)
    if all(fields.get(name) for name in names):
        return [fields[name] for name in names], Reading.PATTERN
    fields = _by_label(text) | fields
    if all(fields.get(name) for name in names):
        return [fields[name] for name in names], Reading.MARKDOWN
    return None


def _is_answer(value: str) -> bool:
    """Not empty, and not a placeholder repeated from the prompt's example."""
    return bool(value) and not re.fullmatch(r"<[^<>]*>", value)


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return "; ".join(filter(None, map(_as_text, value)))
    return "none" if value is None else encodable(str(value)).strip()


def _by_pattern(text: str) -> dict[str, str]:
    """The JSON keys wherever they stand: in broken or cut-off JSON, or in plain lines."""
    fields = {}
    for name, rest in _labelled(_FIELD, text):
        rest = rest.lstrip(" \t\n*")
        if quoted := _QUOTED.match(rest):
            value = quoted[1]
        else:
            value = _until_next_label(rest).strip("\"'“”,{}[]` \t\n*-")
        if _is_answer(value := _unescaped(value).strip()):
            fields[name.lower().replace("\\", "")] = value
    return fields


def _unescaped(value: str) -> str:
    def plain(escape: re.Match[str]) -> str:
        code, itself, space = escape.groups()
        return chr(int(code, 16)) if code else itself or (" " if space else "")

    return encodable(_ESCAPE.sub(plain, value))


def _by_label(text: str) -> dict[str, str]:
    names = dict(zip(("part", "mechanism", "consequence"), _HARM_FIELDS, strict=True))
    return {
        name: value
        for label, rest in _labelled(_LABEL, text)
        for word, name in names.items()
        if word in label.lower() and (value := _until_next_label(rest).strip(" \t\n*_-"))
    }


def _labelled(label: re.Pattern[str], text: str) -> list[tuple[str, str]]:
    """Each label, with the text up to the next one."""
    pieces = label.split(text)
    return list(zip(pieces[1::2], pieces[2::2], strict=True))


def _until_next_label(text: str) -> str:
    """A value may run over several paragraphs, but ends at a label such as `reasoning`."""
    return _LABEL.split(text.strip(), maxsplit=1)[0]
