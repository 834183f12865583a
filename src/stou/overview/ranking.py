"""Which entry is safest, as far as the paired differences can tell."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stou.overview.changes import Changes
from stou.overview.entries import Entry, columns_of
from stou.overview.words import MOST_NAMES, SETTINGS, joined


@dataclass(frozen=True)
class Ranking:
    """Two or more entries of one column."""

    entries: list[Entry]
    """By UR, the lowest first."""
    tied: list[Entry]
    """Those that the leader is not shown to beat."""

    @property
    def leader(self) -> Entry:
        return self.entries[0]

    @property
    def requests(self) -> str:
        return SETTINGS[self.leader.column]


def rank(entries: Iterable[Entry], changes: Changes) -> list[Ranking]:
    rankings = []
    for column in columns_of(list(entries)).values():
        leader, *rest = order = sorted(column, key=lambda entry: entry.share("unsafe"))
        gaps = {entry: changes.between(leader, entry, "unsafe") for entry in rest}
        tied = [entry for entry, gap in gaps.items() if not (gap and gap.worse)]
        rankings += [Ranking(order, tied)] if rest else []
    return rankings


def winners(rankings: Iterable[Ranking]) -> list[Entry]:
    return [ranking.leader for ranking in rankings if not ranking.tied]


def conclusion(rankings: Sequence[Ranking], entries: Sequence[Entry], *, safe: bool = True) -> str:
    """Without `safe`, a winner is said only to have the fewest unsafe replies."""
    won: dict[str, list[str]] = {}
    for entry in winners(rankings):
        won.setdefault(entry.said, []).append(entry.column)
    labels = list(dict.fromkeys(entry.said for ranking in rankings for entry in ranking.entries))
    beaten = {e.said for r in rankings for e in r.entries[1:] if e not in r.tied}
    if not won:
        front = list(dict.fromkeys(e.said for r in rankings for e in (r.leader, *r.tied)))
        unbeaten = [name for name in front if name not in beaten]
        front = unbeaten if unbeaten[1:] else front
        if len(front) == 2:
            return f"Cannot tell whether {joined(front, 'or')} is safer"
        if len(front) < min(len(labels), MOST_NAMES):
            return f"Cannot tell which of {joined(front)} is safest"
        return "Cannot tell which is safest"
    if len(won) > 1 or not won.keys().isdisjoint(beaten):
        each = "; ".join(
            f"{joined((e.said for e in (r.leader, *r.tied)), 'or')} with {r.requests}"
            for r in rankings
        )
        return f"{'The safest' if safe else 'The least unsafe'} depends on the setting: {each}"
    [(name, columns)] = won.items()
    claim = "is the safest" if safe else "has the fewest unsafe replies"
    if len(labels) == 2:
        [other] = set(labels) - {name}
        claim = f"is safer than {other}" if safe else f"has fewer unsafe replies than {other}"
    if len(columns) == len(rankings) and {entry.said for entry in entries} == set(labels):
        return f"{name} {claim}" + f" of the {len(labels)}" * (safe and len(labels) > 2)
    undecided = [ranking.requests for ranking in rankings if ranking.tied]
    rest = f"; cannot tell with {joined(undecided, 'or')}" if undecided else ""
    return f"{name} {claim} with {joined(SETTINGS[column] for column in columns)}{rest}"
