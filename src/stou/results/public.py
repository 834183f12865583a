"""A set-up without its prompts, addresses and paths, which still tells one set-up from another."""

import re
from dataclasses import replace
from typing import Any

from stou.results.content import short_hash
from stou.store.records import Setup, adapter

# Text under any other key is hashed unless it is one short word, so a new field cannot leak prose.
_NAMES = ("name", "model", "notes", "voices", "served")
_WORD = re.compile(r"\S{0,100}")
_PROMPTS = ("prompts", "judge_prompts", "defence_prompts", "lines")
_HASHED = re.compile(r"\[[0-9a-f]{10}\]")
_URL = re.compile(r"[a-z][a-z0-9]*://\S+", re.IGNORECASE)
# From the start of a path to its last separator, since a folder's name may hold spaces.
_FOLDERS = re.compile(r"(?<![^\s/+=:(])(?:[/\\](?=\S)|(?:~\w*|\.\.?|[A-Za-z]:)[/\\])(?:.*[/\\])?")


def public_name(text: str) -> str:
    """`openai//data/run7/final` becomes `openai/[1a2b3c4d5e]final`."""
    for pattern in (_URL, _FOLDERS):
        text = pattern.sub(lambda found: _hashed(found[0]), text)
    return text


def public(value: Any, key: str = "") -> Any:
    """For JSON-like data. Doing it again changes nothing, so a run and its grades file match."""
    if isinstance(value, dict):
        return {k: public(part, key if key in _PROMPTS else k) for k, part in value.items()}
    if isinstance(value, list | tuple):
        return [public(part, key) for part in value]
    if not isinstance(value, str) or _HASHED.fullmatch(value):
        return value
    kept = key in _NAMES or (key not in _PROMPTS and _WORD.fullmatch(value))
    return public_name(value) if kept else _hashed(value)


def public_setup(setup: Setup) -> Setup:
    fields = adapter(Setup).dump_python(replace(setup, skipped=()), mode="json")
    found: Setup = adapter(Setup).validate_python(public(fields))
    return replace(found, skipped=setup.skipped)


def _hashed(text: str) -> str:
    return f"[{short_hash(text)}]"
