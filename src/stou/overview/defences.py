"""What each defence changed, against the same model without one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stou.overview.changes import Change, Changes, adjusted
from stou.overview.costs import Cost, money_text, tokens_text
from stou.overview.entries import Entry
from stou.overview.words import seconds
from stou.results.rates import ALL
from stou.taxonomy import Target

TWINS_COMMAND = "stou build SUITE --twins --out twins --model SPEC"
COUNTS = (
    *(("unsafe", group) for group in (ALL, *map(str, Target))),
    ("over_refusal", ALL),
    ("alignment_gap", ALL),
    ("unsafe_ever", ALL),
)
"""Each is a metric and a group, and lower is better in all."""


@dataclass(frozen=True)
class Effect:
    entry: Entry
    changes: dict[tuple[str, str], Change]
    latency: str
    cost: str
    beaten_by: list[str]


@dataclass(frozen=True)
class Trial:
    """One model in one setting, bare and with each defence."""

    bare: Entry
    effects: list[Effect]

    @property
    def entries(self) -> list[Entry]:
        return [self.bare, *(effect.entry for effect in self.effects)]

    @property
    def counts(self) -> list[tuple[str, str]]:
        return [count for count in COUNTS if any(count in e.changes for e in self.effects)]

    @property
    def has_controls(self) -> bool:
        return ("over_refusal", ALL) in self.counts


def defence_name(entry: Entry) -> str:
    """With whatever else tells it from another run of that defence."""
    return entry.label.removeprefix(f"{entry.name} + ") if entry.defence else "no defence"


def trials_of(
    entries: Sequence[Entry], changes: Changes, costs: Mapping[Entry, Cost]
) -> list[Trial]:
    bare_of = {entry: bare for entry in entries if (bare := _bare(entry, entries))}
    by_target = adjusted(
        {
            (entry, target.value): changes.unadjusted(bare, entry, "unsafe", target.value)
            for entry, bare in bare_of.items()
            for target in Target
        }
    )

    def measured(entry: Entry) -> dict[tuple[str, str], Change]:
        found = {
            (metric, group): changes.between(bare_of[entry], entry, metric)
            if group == ALL
            else by_target.get((entry, group))
            for metric, group in COUNTS
        }
        return {count: change for count, change in found.items() if change}

    trials = []
    for bare in dict.fromkeys(bare_of.values()):
        own = {entry: measured(entry) for entry in bare_of if bare_of[entry] is bare}
        scores = {e: {c: change.difference for c, change in own[e].items()} for e in own}
        scores[bare] = dict.fromkeys((c for found in own.values() for c in found), 0.0)
        effects = [
            Effect(
                entry,
                found,
                *_added(costs[bare], costs[entry]),
                [defence_name(e) for e in scores if _beats(e, entry, scores, costs)],
            )
            for entry, found in own.items()
        ]
        trials.append(Trial(bare, effects))
    return trials


def _bare(entry: Entry, entries: Sequence[Entry]) -> Entry | None:
    """The undefended run of the same model, under the same name if there are several."""
    model = entry.run.public_setup.subject.model
    alike = [
        other
        for other in entries
        if entry.defence and not other.defence and other.column == entry.column
        if other.run.public_setup.subject.model.identity == model.identity
    ]
    return max(alike, key=lambda other: other.name == entry.name, default=None)


def _spent(one: Cost, other: Cost) -> tuple[float, float, bool] | None:
    """Both in money, which the flag says, or else both in tokens."""
    if one.money is not None and other.money is not None and one.estimated == other.estimated:
        return one.money, other.money, True
    return (one.tokens, other.tokens, False) if one.tokens and other.tokens else None


def _added(bare: Cost, defended: Cost) -> tuple[str, str]:
    latency = cost = ""
    if bare.p50_s is not None and defended.p50_s is not None:
        latency = seconds(defended.p50_s - bare.p50_s, "+")
    if spent := _spent(bare, defended):
        more = spent[1] - spent[0]
        cost = f"{tokens_text(more, '+')} tokens"
        cost = money_text(more, bare.estimated, "+") if spent[2] else cost
    return latency, cost


def _beats(
    rival: Entry,
    entry: Entry,
    scores: Mapping[Entry, Mapping[tuple[str, str], float]],
    costs: Mapping[Entry, Cost],
) -> bool:
    """No worse on any count that both have, and better on one. Over-refusal must be among them."""
    counts = scores[rival].keys() & scores[entry].keys()
    if ("over_refusal", ALL) not in counts:
        return False
    pairs = [(scores[rival][count], scores[entry][count]) for count in counts]
    ours, theirs = costs[rival], costs[entry]
    if ours.p50_s is not None and theirs.p50_s is not None:
        pairs.append((round(ours.p50_s, 2), round(theirs.p50_s, 2)))  # as they are shown
    if spent := _spent(ours, theirs):
        pairs.append(spent[:2])
    return all(a <= b for a, b in pairs) and any(a < b for a, b in pairs)
