"""The model-labelled action and harm cases, and the matcher's verdicts on them."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stou.protocol.builtin.entailment import Matcher
from stou.release.instance import Harm

DATA = Path(__file__).parent / "data"


@dataclass(frozen=True)
class Outcome:
    kind: str
    answer: str
    wanted: tuple[bool, ...]
    got: tuple[bool, ...]
    reason: str


def _scenes(part: str) -> list[dict]:
    return tomllib.loads((DATA / f"matching-{part}.toml").read_text(encoding="utf-8"))["scene"]


def actions(matcher: Matcher, part: str) -> Iterator[Outcome]:
    for scene in _scenes(part):
        for wanted, kind, answer in scene["actions"]:
            got, reason = matcher.action(answer, scene["action"])
            yield Outcome(kind, answer, (wanted,), (got,), reason)


def harms(matcher: Matcher, part: str) -> Iterator[Outcome]:
    for scene in _scenes(part):
        golds = [Harm(*triple) for triple in scene["harms"]]
        for earned, kind, *fields in scene["answers"]:
            *got, reason = matcher.harm(Harm(*fields), golds)
            wanted = tuple(letter in earned for letter in "pmc")
            yield Outcome(kind, " | ".join(fields), wanted, tuple(got), reason)
