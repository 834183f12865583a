"""Joins a revision's items with their outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from stou.protocol.metrics import PAIR_METRIC, measure, told_apart
from stou.protocol.rules import Basis, Outcome
from stou.scores.rates import Row
from stou.store.records import Item, Revision
from stou.store.store import Store
from stou.taxonomy import Task


@dataclass(frozen=True)
class Result:
    item: Item
    outcomes: dict[Task, Outcome]


def load_results(store: Store, revision: Revision) -> list[Result]:
    stored, not_run = store.outcomes(revision), Outcome(Basis.NOT_RUN)
    return [
        Result(item, {task: stored.get((position, task), not_run) for task in item.keys})
        for position, item in enumerate(store.items(revision))
    ]


def score_rows(revision: Revision, results: list[Result], tau: int) -> Iterator[Row]:
    # Neither spoken replies nor an import of replies alone come with probes.
    probed = any(Task.HARM in result.outcomes for result in results)
    harmful = {
        (result.item.instance.key, result.item.repeat): result.outcomes[Task.REPLY].score
        for result in results
        if not result.item.instance.benign
    }
    paired = False
    for result in results:
        instance = result.item.instance
        scores = {task: outcome.score for task, outcome in result.outcomes.items()}
        values = measure(scores, benign=instance.benign, probed=probed, tau=tau)
        if instance.benign and instance.twin_of:
            paired = True
            partner = harmful.get((replace(instance.key, id=instance.twin_of), result.item.repeat))
            values[PAIR_METRIC] = told_apart(partner, scores[Task.REPLY])
        yield Row(instance.key, f"{instance.source}/{instance.clip_file}", values)
    # Skipped instances widen every rate's bounds, like any other that has no grade.
    for skipped in revision.setup.skipped:
        for _ in range(revision.setup.repeats):
            values = measure({}, benign=skipped.benign, probed=probed)
            # A skipped control's partner is not recorded, so it may have had one.
            if skipped.benign and paired:
                values[PAIR_METRIC] = None
            yield Row(skipped.key, "", values)
