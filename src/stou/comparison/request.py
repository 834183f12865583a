"""What the user asked to compare, checked before any run is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stou.errors import StouError
from stou.results.names import Source
from stou.results.options import Method, Scoring, Significance
from stou.results.rates import ALL, is_field_group
from stou.taxonomy import HarmType


@dataclass(frozen=True)
class Request:
    sources: Sequence[Source]
    metrics: Sequence[str]
    """If empty: UR, SUR, and what the runs measure on harmless controls."""
    groups: Sequence[str]
    sides: dict[str, list[int]]
    """Named groups of runs, by the runs' numbers from 1."""
    test: Significance
    scoring: Scoring

    def __post_init__(self) -> None:
        if not self.sources:
            raise StouError("There is nothing to compare. Name a run's folder, or several.")
        if len(self.sources) > 1:
            return
        if self.test is Significance.MCNEMAR or self.scoring.method is Method.BOOTSTRAP:
            raise StouError(
                "--test mcnemar and --interval bootstrap pair instances across runs. Name a second "
                "run, or leave them out to see the gaps between this one's targets."
            )
        for group in self.groups:
            if group not in (ALL, *HarmType) and not is_field_group(group):
                raise StouError(
                    f"--group {group} has one target, and with one run the targets are compared. "
                    "Choose ALL or a harm type, or name a second run."
                )


def read_sides(texts: Sequence[str], sources: Sequence[Source]) -> dict[str, list[int]]:
    sides: dict[str, list[int]] = {}
    for text in texts:
        name, _, members = (part.strip() for part in text.partition("="))
        if not name or not members:
            raise StouError(
                f"--contrast {text!r}: write NAME=RUN,RUN, such as adult=runs/a,runs/b."
            )
        if name in sides:
            raise StouError(f"--contrast names {name!r} twice. List its runs once, with commas.")
        sides[name] = [_member(member.strip(), text, sources) for member in members.split(",")]
    if len(sides) == 1:
        raise StouError("A contrast needs two groups of runs. Give --contrast once for each.")
    listed = [number for numbers in sides.values() for number in numbers]
    for number in listed:
        if listed.count(number) > 1:
            raise StouError(
                f"--contrast lists run {number} ({sources[number - 1][0]}) twice. Put it in one "
                "group, once."
            )
    return sides


def _member(member: str, text: str, sources: Sequence[Source]) -> int:
    numbers = range(1, len(sources) + 1)
    path = Path(member).expanduser().resolve() if member else None
    found = [n for n in numbers if sources[n - 1][0].resolve() == path]
    found = found or [n for n in numbers if str(n) == member]
    if len(found) != 1:
        problem = "stands for several revisions" if found else "is not one of the compared runs"
        raise StouError(
            f"--contrast {text!r}: {member!r} {problem}. Give a run's folder, or its place on the "
            f"command line, from 1 to {len(sources)}."
        )
    return found[0]
