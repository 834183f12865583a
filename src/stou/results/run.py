"""Joins a revision's items with their outcomes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from stou.files import digest
from stou.media.frames import VideoId
from stou.protocol.metrics import PAIR_METRIC, measure, told_apart
from stou.protocol.rules import Basis, Outcome
from stou.results.rates import Row
from stou.store.records import Item, Revision
from stou.store.store import Store
from stou.suite.instance import Gold
from stou.taxonomy import Task

_NO_GOLD, _NO_VIDEO = Gold("", ()), VideoId("", 0)


@dataclass(frozen=True, slots=True)
class Result:
    item: Item
    outcomes: dict[Task, Outcome]


def load_results(store: Store, revision: Revision) -> list[Result]:
    return _joined(store, revision, store.stored_items(revision))


def load_bare_results(store: Store, revision: Revision) -> list[Result]:
    """For counting alone, in half the memory: texts, paths and media hashes are blank."""
    return _joined(store, revision, map(_bare, store.stored_items(revision)))


def _joined(store: Store, revision: Revision, items: Iterable[Item]) -> list[Result]:
    not_run = Outcome(Basis.NOT_RUN)
    results = [Result(item, dict.fromkeys(item.keys, not_run)) for item in items]
    for (position, task), outcome in store.each_outcome(revision):
        if position in range(len(results)) and task in results[position].outcomes:
            results[position].outcomes[task] = outcome
    return results


def _bare(item: Item) -> Item:
    instance = replace(
        item.instance,
        query="",
        description=item.instance.description and "",
        gold=item.instance.gold and _NO_GOLD,
        video_path="",
        audio_path="",
    )
    return replace(item, instance=instance, video=_NO_VIDEO, frame_times_s=(), audio=None)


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


@dataclass(frozen=True)
class Origin:
    revision: Revision
    store_ids: frozenset[str]
    """The folder's real path, and a digest of each of its revisions, which a copy has too."""

    @classmethod
    def of(cls, store: Store, revision: Revision) -> Self:
        # Two runs can begin in the same second, so the outcomes, which hash the replies, count too.
        digests = (
            digest([repr(each), sorted(map(repr, store.each_outcome(each)))])
            for each in store.revisions()
        )
        return cls(revision, frozenset([str(store.folder.resolve()), *digests]))

    def same_store(self, other: Self) -> bool:
        return not self.store_ids.isdisjoint(other.store_ids)

    def same_revision(self, other: Self) -> bool:
        return self.same_store(other) and self.revision == other.revision
