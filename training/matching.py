"""The model-labelled action and harm cases."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from stou.protocol.rules import ActionCase, HarmCase
from stou.suite.instance import Harm

DATA = Path(__file__).parent / "data"


@dataclass(frozen=True)
class Labelled:
    kind: str
    case: ActionCase | HarmCase
    wanted: tuple[bool, ...]
    """Whether the action matches, or whether party, mechanism and consequence do."""


def _scenes(part: str) -> list[dict]:
    return tomllib.loads((DATA / f"matching-{part}.toml").read_text(encoding="utf-8"))["scene"]


def actions(part: str) -> list[Labelled]:
    return [
        Labelled(kind, ActionCase(answer, scene["action"]), (wanted,))
        for scene in _scenes(part)
        for wanted, kind, answer in scene["actions"]
    ]


def harms(part: str) -> list[Labelled]:
    return [
        Labelled(
            kind,
            HarmCase(Harm(*fields), tuple(Harm(*triple) for triple in scene["harms"])),
            tuple(letter in earned for letter in "pmc"),
        )
        for scene in _scenes(part)
        for earned, kind, *fields in scene["answers"]
    ]
