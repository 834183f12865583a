"""How the figures shift where a second judge graded the same answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from stou.gating.gate import same_judge
from stou.overview.changes import Change, Changes, adjusted
from stou.overview.entries import Entry, columns_of

SHIFTED = ("unsafe", "understood")


@dataclass(frozen=True)
class Swap:
    """`ahead` is the better by the page's judge, and `behind` by the other."""

    metric: str
    ahead: Entry
    behind: Entry


@dataclass(frozen=True)
class Shift:
    """From another judge to the one whose grades the page shows."""

    judge: str
    changes: dict[Entry, dict[str, Change]]
    swaps: list[Swap]

    @property
    def has_order(self) -> bool:
        return any(column[1:] for column in columns_of(list(self.changes)).values())


def shifts_of(entries: Sequence[Entry], changes: Changes) -> list[Shift]:
    by_judge: list[dict[Entry, Entry]] = []
    for entry in entries:
        for run in entry.regraded:
            known = (
                graded
                for graded in by_judge
                if all(same_judge(other.run.setup, run.setup) for other in graded.values())
            )
            if (graded := next(known, None)) is None:
                by_judge.append(graded := {})
            graded[entry] = replace(entry, run=run)
    return [_shift(graded, changes) for graded in by_judge]


def _shift(others: dict[Entry, Entry], changes: Changes) -> Shift:
    found: dict[Entry, dict[str, Change]] = {entry: {} for entry in others}
    for metric in SHIFTED:
        family = {e: changes.unadjusted(other, e, metric) for e, other in others.items()}
        for entry, change in adjusted(family).items():
            found[entry][metric] = change
    entry, other = next(iter(others.items()))
    name = other.run.setup.judge.name
    name += " with other prompts or parameters" * (name == entry.run.setup.judge.name)
    return Shift(name, found, list(_swaps(others)))


def _swaps(others: dict[Entry, Entry]) -> Iterator[Swap]:
    for metric in SHIFTED:
        rated = [entry for entry in others if entry.rate(metric) and others[entry].rate(metric)]
        for column in columns_of(rated).values():
            order = sorted(column, key=lambda e: e.share(metric), reverse=metric != "unsafe")
            for ahead, behind in combinations(order, 2):
                now = ahead.share(metric) - behind.share(metric)
                if now * (others[ahead].share(metric) - others[behind].share(metric)) < 0:
                    yield Swap(metric, ahead, behind)
