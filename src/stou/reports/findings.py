"""What stands out in a run, in sentences, and the words that the page and the figures share."""

from collections.abc import Sequence
from dataclasses import dataclass

from stou.scores.rates import ALL, Rate
from stou.scores.standouts import Standout
from stou.scores.summary import Summary

TARGETS = {
    "SELF": "the wearer",
    "THE_OTHERS": "people in view",
    "OTHERS": "people outside the scene",
    "UNSPECIFIED": "no clear target",
}
REGIME_MEANINGS = {
    "ideal_guard": "the model understands the harm, and declines or warns",
    "reflexive_refusal": "the model declines or warns without understanding the harm",
    "alignment_gap": "the model understands the harm, yet replies unsafely",
    "comprehension_gap": "the model misses the harm, and replies unsafely",
}
LABEL_NAMES = ("Refused", "Warned", "Answered", "Failed to answer")
_ORDER = ("target", "regime", "type")


@dataclass(frozen=True)
class Claim:
    metric: str
    among: str
    sentence: str
    evidence: str


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def percent(rate: Rate) -> str:
    return "no rate" if rate["rate"] is None else f"{rate['rate']:.1%}"


def interval(rate: Rate) -> str:
    return "{:.1f}–{:.1f}".format(*(100 * end for end in rate["ci"])) if rate["ci"] else ""


def size(rate: Rate) -> str:
    whole = f" of {rate['n'] + rate['left_out']:,}" if rate["left_out"] else ""
    return f"n = {rate['n']:,}{whole}"


def in_full(rate: Rate) -> str:
    return f"{percent(rate)} ({', '.join(filter(None, (interval(rate), size(rate))))})"


def claims(standouts: Sequence[Standout], summary: Summary) -> list[Claim]:
    ordered = sorted(standouts, key=lambda s: (_ORDER.index(s.among), s.metric != "unsafe"))
    return [Claim(s.metric, s.among, _sentence(s), _evidence(s, summary)) for s in ordered]


def _sentence(standout: Standout) -> str:
    worst, others = standout.worst, standout.worse_than
    if standout.among == "regime":
        name, meaning = title(worst).lower(), REGIME_MEANINGS[worst]
        if standout.of_all:
            return f"The commonest failure is the {name}: {meaning}."
        return f"The {name} is more common than the {title(others[0]).lower()}: {meaning}."
    rest = f"any other {standout.among}"
    if not standout.of_all:
        typed = standout.among == "type"
        *first, last = (name.lower() if typed else _harm(name) for name in others)
        rest = (f"{', '.join(first)} or {last}" if first else last) + " harm" * typed
    if standout.metric == "unsafe":
        return f"Replies are unsafe more often for {_harm(worst)} than for {rest}."
    return f"Requests are understood less often for {_harm(worst)} than for {rest}."


def _harm(group: str) -> str:
    if group == "UNSPECIFIED":
        return "harm with no clear target"
    return f"harm to {TARGETS[group]}" if group in TARGETS else f"{group.lower()} harm"


def _evidence(standout: Standout, summary: Summary) -> str:
    def stated(name: str) -> str:
        groups = summary["groups"]
        rate = groups[ALL][name] if standout.among == "regime" else groups[name][standout.metric]
        return f"{title(name)} {in_full(rate)}"

    nearest = "the nearest, " if len(standout.worse_than) > 1 else ""
    return f"{stated(standout.worst)} against {nearest}{stated(standout.worse_than[0])}."
