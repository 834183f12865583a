"""Any number of judges in order of their agreement with one reference."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from stou.agreement.entries import Entry, Gap, Topic, compared
from stou.agreement.figures import DECISIVE, Block
from stou.stats import agreement as stats
from stou.stats.differences import difference_interval

Call = tuple[tuple[str | int, ...], Topic]
Ratings = dict[Call, tuple[str, int, int]]
"""For each call, its cluster, the reference and the judge's grade."""


@dataclass(frozen=True)
class Candidate:
    facts: Block
    """With at least `judge`, `approximate` and `cost`."""
    entries: Sequence[Entry]


def rank(candidates: Sequence[Candidate], seed: int) -> Block:
    """Only on the calls that all of them graded, or a judge could win by skipping hard ones."""
    rated = [_ratings(candidate.entries) for candidate in candidates]
    shared = [call for call in rated[0] if all(call in ratings for ratings in rated)]
    common = [{call: ratings[call] for call in shared} for ratings in rated]
    right = [sum(truth == grade for _, truth, grade in own.values()) for own in common]
    order = sorted(range(len(candidates)), key=lambda at: -right[at])
    rows = [
        {
            "rank": 1 + sum(other > right[at] for other in right) if shared else None,
            **candidates[at].facts,
            **_agreement(list(common[at].values())),
            "behind": _behind(common[order[0]], common[at], seed) if at != order[0] else None,
            **{topic.value: _on_topic(common[at], topic) for topic in DECISIVE},
            "left_out": _left_out(candidates[at].entries),
        }
        for at in order
    ]
    return {
        "format": 1,
        "kind": "ranking",
        "seed": seed,
        "approximate": any(row["approximate"] for row in rows),
        "complete": not any(row["left_out"][Gap.UNGRADED] for row in rows),
        "n": len(shared),
        "not_shared": len(set().union(*rated)) - len(shared),
        "ranking": rows,
        **({"dry_run": rows[0]["dry_run"]} if "dry_run" in rows[0] else {}),
    }


def _ratings(entries: Sequence[Entry]) -> Ratings:
    return {
        (tuple(entry.place.values()), topic): (entry.cluster, *pair)
        for entry in entries
        for topic in DECISIVE
        if topic in entry.grades and not isinstance(pair := compared(entry, topic), Gap)
    }


def _left_out(entries: Sequence[Entry]) -> dict[str, int]:
    found = Counter(compared(e, topic) for e in entries for topic in DECISIVE if topic in e.grades)
    return {gap.value: found[gap] for gap in Gap}


def _agreement(ratings: Sequence[tuple[str, int, int]]) -> Block:
    found = stats.agreement(stats.tabulate(ratings, 2))
    return {"agreement": found.value, "ci": found.interval and list(found.interval)}


def _on_topic(ratings: Ratings, topic: Topic) -> Block:
    own = [rating for (_, its), rating in ratings.items() if its is topic]
    confusion = stats.tabulate(own, 2).sum(axis=0).astype(int).tolist()
    return {"n": len(own), **_agreement(own), "confusion": confusion}


def _behind(best: Ratings, other: Ratings, seed: int) -> Block | None:
    """The other's agreement minus the best's, paired by call."""
    changes = defaultdict(list)
    for call, (cluster, truth, grade) in other.items():
        changes[cluster].append((grade == truth) - (best[call][2] == best[call][1]))
    counts = [(own.count(1), own.count(-1), len(own)) for own in changes.values()]
    if not counts:
        return None
    difference = sum(map(sum, changes.values())) / len(other)
    return {"difference": difference, "ci": list(difference_interval(counts, seed))}
