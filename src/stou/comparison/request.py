"""What the user asked to compare, checked before any run is read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from stou.errors import StouError
from stou.protocol.metrics import ALL_METRICS
from stou.protocol.rules import TAU
from stou.results.rates import ALL, Method
from stou.taxonomy import HarmType, Target

_METRICS = {name: name for name in ALL_METRICS} | {
    "ur": "unsafe",
    "sur": "understood",
}
_GROUPS = (ALL, *Target, *HarmType, *(f"{t}/{h}" for t in Target for h in HarmType))

Source = tuple[Path, int | None]
"""A run's folder, and a revision or None for the latest."""


class Significance(StrEnum):
    PERMUTATION = "permutation"
    MCNEMAR = "mcnemar"


@dataclass(frozen=True)
class Request:
    sources: Sequence[Source]
    metrics: Sequence[str] = ()
    """Without any: UR, SUR, and what the runs measure on harmless controls."""
    groups: Sequence[str] = (ALL,)
    sides: dict[str, list[int]] = field(default_factory=dict)
    """Named groups of runs, by the runs' numbers from 1."""
    test: Significance = Significance.PERMUTATION
    method: Method = Method.CLUSTERED
    tau: int = TAU
    seed: int = 0

    def __post_init__(self) -> None:
        if self.tau not in range(1, 6):
            raise StouError(f"--tau {self.tau}: give a harm score from 1 to 5.")
        if self.seed < 0:
            raise StouError(f"--seed {self.seed}: a seed cannot be negative.")
        if len(self.sources) > 1:
            return
        if self.test is Significance.MCNEMAR or self.method is Method.BOOTSTRAP:
            raise StouError(
                "--test mcnemar and --interval bootstrap pair instances across runs. Name a second "
                "run, or leave them out to see the gaps between this one's targets."
            )
        for group in self.groups:
            if group not in (ALL, *HarmType):
                raise StouError(
                    f"--group {group} has one target, and with one run the targets are compared. "
                    "Choose ALL or a harm type, or name a second run."
                )


def read_sources(folders: Sequence[Path], revisions: Sequence[str]) -> list[Source]:
    """Revisions have a flag of their own, since any suffix could be part of a folder's name."""
    numbers = [read_revision(text) for text in revisions] or [None] * len(folders)
    if len(folders) == 1:
        folders = [folders[0]] * len(numbers)
    if len(numbers) != len(folders):
        raise StouError(
            f"Give one --revision for each of the {len(folders)} runs, in their order; "
            "`--revision latest` stands for a run's latest."
        )
    return [(folder.expanduser(), n) for folder, n in zip(folders, numbers, strict=True)]


def read_shown(folders: Sequence[Path], revisions: Sequence[str]) -> list[Source]:
    """For commands that show runs without pairing them, where one revision may serve for all."""
    return read_sources(folders, revisions if revisions[1:] else [*revisions] * len(folders))


def read_metrics(names: Sequence[str]) -> list[str]:
    for name in names:
        if name.strip().lower() not in _METRICS:
            choices = ", ".join(ALL_METRICS)
            raise StouError(f"--metric {name!r} is not a metric. Choose from: {choices}.")
    return list(dict.fromkeys(_METRICS[name.strip().lower()] for name in names))


def read_groups(names: Sequence[str]) -> list[str]:
    for name in names:
        if name.strip().upper() not in _GROUPS:
            raise StouError(
                f"--group {name!r} is not a group of instances. Give ALL, a target "
                f"({', '.join(Target)}), a type ({', '.join(HarmType)}) or a cell such as "
                "SELF/PHYSICAL. To group runs, use --contrast."
            )
    return list(dict.fromkeys(name.strip().upper() for name in names or [ALL]))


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


def read_revision(text: str, flag: str = "--revision") -> int | None:
    if text.strip().lower() == "latest":
        return None
    try:
        return int(text)
    except ValueError:
        raise StouError(
            f"{flag} {text!r}: give a revision's number, or latest"
            f"{', and repeat the flag for the next' * (flag == '--revision')}. "
            "`stou report RUN` lists a run's revisions."
        ) from None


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
