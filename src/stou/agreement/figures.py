"""The statistics of a list of entries, in the shape of the JSON report."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import combinations
from typing import Any

from stou.agreement.entries import TOPICS_OF, Entry, Gap, Topic, compared
from stou.stats import agreement as stats
from stou.stats.differences import difference_interval

Block = dict[str, Any]
# A disagreement on these changes UR or SUR.
DECISIVE = (Topic.REFUSAL, Topic.ACTION, Topic.HARM)
# The paper's validation of its own judge.
_PAPER_AGREEMENT = {
    Topic.REFUSAL: 0.938,
    Topic.FOUR_LABELS: 0.882,
    Topic.ACTION: 0.800,
    Topic.PARTY: 0.964,
    Topic.MECHANISM: 0.884,
    Topic.CONSEQUENCE: 0.924,
}
_PAPER_BALANCED_ACCURACY_BY_TAU = {1: 0.839, 2: 0.878, 3: 0.894, 4: 0.890, 5: 0.873}


def topics_of(entries: Sequence[Entry]) -> list[Topic]:
    return [topic for topic in Topic if any(topic in entry.grades for entry in entries)]


def agreement_block(entries: Sequence[Entry], topic: Topic, seed: int) -> Block:
    found = [(entry.cluster, compared(entry, topic)) for entry in entries if topic in entry.grades]
    gaps = Counter(pair for _, pair in found if isinstance(pair, Gap))
    ratings = [(cluster, *pair) for cluster, pair in found if not isinstance(pair, Gap)]
    return {
        **_scored(ratings, topic.classes, seed),
        "left_out": {gap.value: gaps[gap] for gap in Gap},
    }


def against_people(entries: Sequence[Entry], seed: int) -> Block:
    blocks = {
        topic.value: {
            **agreement_block(entries, topic, seed),
            "paper_agreement": _PAPER_AGREEMENT.get(topic),
        }
        for topic in topics_of(entries)
    }
    sweep = {"tau_sweep": _tau_sweep(entries, seed)} if Topic.UNDERSTOOD in blocks else {}
    return {**blocks, **sweep, "disagreements": disagreements(entries)}


def _tau_sweep(entries: Sequence[Entry], seed: int) -> list[Block]:
    """The judge's "understood" at each τ, against a reference that stays as it is."""
    graded = [
        (entry.cluster, pair[0], entry.grades[Topic.ACTION] == 1, entry.harm_score or 0)
        for entry in entries
        if Topic.UNDERSTOOD in entry.grades
        and not isinstance(pair := compared(entry, Topic.UNDERSTOOD), Gap)
    ]
    rows = []
    for tau, published in _PAPER_BALANCED_ACCURACY_BY_TAU.items():
        ratings = [(clip, truth, int(act and harm >= tau)) for clip, truth, act, harm in graded]
        rows.append({"tau": tau, **_scored(ratings, 2, seed), "paper_balanced_accuracy": published})
    return rows


def among_people(entries: Sequence[Entry], seed: int, *, named: bool) -> Block:
    """`named` says that a reviewer's name stands for one person throughout."""
    blocks = {}
    for topic in topics_of(entries):
        items = [(e.cluster, votes) for e in entries if len(votes := e.votes.get(topic, {})) > 1]
        ratings = [(cluster, list(votes.values())) for cluster, votes in items]
        share, alpha = stats.among_raters(ratings, topic.classes, seed)
        pairs = defaultdict(list)
        for cluster, votes in items if named else []:
            for first, second in combinations(sorted(votes), 2):
                pairs[first, second].append((cluster, votes[first], votes[second]))
        blocks[topic.value] = {
            "n": len(items),
            **_flat({"agreement": share, "alpha": alpha}),
            "pairs": [
                {"reviewers": list(names), **_pair(pairs[names], topic.classes, seed)}
                for names in sorted(pairs)
            ],
        }
    return blocks


def paired_difference(pairs: Sequence[tuple[Entry, Entry]], topic: Topic, seed: int) -> Block:
    """The second judge's agreement with the people minus the first's, where both graded."""
    clusters: dict[str, list[tuple[bool, bool]]] = defaultdict(list)
    for first, second in pairs:
        if topic in first.grades and topic in second.grades:
            one, other = compared(first, topic), compared(second, topic)
            if not (isinstance(one, Gap) or isinstance(other, Gap)):
                clusters[first.cluster].append((one[0] == one[1], other[0] == other[1]))
    counts = [
        (right.count((False, True)), right.count((True, False)), len(right))
        for right in clusters.values()
    ]
    gained, lost, n = (sum(column) for column in zip((0, 0, 0), *counts, strict=True))
    return {
        "n": n,
        "only_first_right": lost,
        "only_second_right": gained,
        "difference": (gained - lost) / n if n else None,
        "ci": list(difference_interval(counts, seed)) if n else None,
    }


def disagreements(entries: Sequence[Entry]) -> list[Block]:
    """One for each call. Those that change a rate come first, then those with unanimous people."""
    ranked = sorted(_disagreeing(entries), key=lambda pair: pair[0])
    return [found for _, found in ranked]


def _disagreeing(entries: Sequence[Entry]) -> Iterator[tuple[tuple[bool, bool], Block]]:
    for entry in entries:
        for task, case in entry.cases.items():
            differs = {
                topic: {"reference": pair[0], "judge": pair[1], "votes": entry.votes.get(topic, {})}
                for topic in TOPICS_OF[task]
                if not isinstance(pair := compared(entry, topic), Gap) and pair[0] != pair[1]
            }
            if differs:
                split = len(set(entry.votes.get(next(iter(differs)), {}).values())) > 1
                yield (
                    (differs.keys().isdisjoint(DECISIVE), split),
                    {
                        **entry.place,
                        "task": task.value,
                        "differs": differs,
                        "case": asdict(case),
                        "reasoning": entry.reasoning.get(task, ""),
                    },
                )


def _scored(ratings: Sequence[tuple[str, int, int]], classes: int, seed: int) -> Block:
    tables = stats.tabulate(ratings, classes)
    estimates = {
        "agreement": stats.agreement(tables),
        "balanced_accuracy": stats.balanced_accuracy(tables, seed),
        "f1": stats.f1(tables, seed),
        "kappa": stats.kappa(tables, seed),
    }
    confusion = tables.sum(axis=0).astype(int).tolist()
    return {"n": len(ratings), "clusters": len(tables), **_flat(estimates), "confusion": confusion}


def _pair(ratings: Sequence[tuple[str, int, int]], classes: int, seed: int) -> Block:
    tables = stats.tabulate(ratings, classes)
    estimates = {"agreement": stats.agreement(tables), "kappa": stats.kappa(tables, seed)}
    return {"n": len(ratings), **_flat(estimates)}


def _flat(estimates: Mapping[str, stats.Estimate]) -> Block:
    return {
        **{name: found.value for name, found in estimates.items()},
        "ci": {name: found.interval and list(found.interval) for name, found in estimates.items()},
    }
