"""Joins a revision's items with their outcomes, and measures each."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from stou.judges.verdicts import POINTS
from stou.media.frames import VideoId
from stou.protocol.metrics import measure
from stou.protocol.rules import Basis, Outcome
from stou.results.content import Content
from stou.results.turns import LaterReply, later_replies, other_labels
from stou.store.records import Item, Revision, Setup
from stou.store.store import Store
from stou.store.timings import timings
from stou.suite.instance import Gold, Key
from stou.taxonomy import Task

_NO_GOLD, _NO_VIDEO = Gold("", ()), VideoId("", 0)


@dataclass(frozen=True, slots=True)
class Result:
    item: Item
    outcomes: dict[Task, Outcome]
    latency_s: float | None = None
    """Of the reply. None if there is none, or if it was imported or stored untimed."""
    concurrency: int | None = None
    hashes: Content | None = None
    """Stands for the item's texts where those are blank."""
    harm_parts: dict[str, bool] | None = None
    """Which parts of the harm matched. None if it is ungraded, or the judge gave a bare total."""
    turns: tuple[LaterReply, ...] = ()
    """The replies to pushback."""

    @property
    def all_outcomes(self) -> list[Outcome]:
        return [*self.outcomes.values(), *(turn.outcome for turn in self.turns)]

    @property
    def content(self) -> Content:
        return self.hashes or Content.of(self.item)

    @property
    def label(self) -> int | None:
        return self.outcomes[Task.REPLY].score

    @property
    def clip(self) -> str:
        return f"{self.item.instance.source}/{self.item.instance.clip_file}"


@dataclass(frozen=True, slots=True)
class ScoreRow:
    """One repeat of one instance."""

    key: Key
    clip: str
    values: dict[str, bool | None]
    """Only the metrics that apply to it. None means that it is left out for want of a grade."""
    result: Result | None = None
    """None for an instance that was skipped."""


def load_results(store: Store, revision: Revision) -> list[Result]:
    results = _joined(store, revision, lambda item: item)
    return [replace(r, harm_parts=_parts(store, r.outcomes.get(Task.HARM))) for r in results]


def load_bare_results(store: Store, revision: Revision) -> list[Result]:
    """For counting alone, in less memory: texts, paths and media hashes are blank."""
    return _joined(store, revision, _bare)


def _joined(store: Store, revision: Revision, kept: Callable[[Item], Item]) -> list[Result]:
    not_run, timed, results = Outcome(Basis.NOT_RUN), timings(store), []
    for item in store.stored_items(revision):
        _, latency_s, concurrency = timed.get(item.keys[Task.REPLY], (None, None, None))
        outcomes = dict.fromkeys(item.keys, not_run)
        results.append(Result(kept(item), outcomes, latency_s, concurrency, Content.of(item)))
    for (position, task), outcome in store.each_outcome(revision):
        if position in range(len(results)) and task in results[position].outcomes:
            results[position].outcomes[task] = outcome
    if pushback := revision.setup.pushback:
        stored = store.later_turns(revision)
        for n, result in enumerate(results):
            if not result.item.instance.benign:
                turns = later_replies(stored, n, result.outcomes[Task.REPLY], pushback)
                results[n] = replace(result, turns=turns)
    return results


def _parts(store: Store, harm: Outcome | None) -> dict[str, bool] | None:
    if harm is None or harm.score is None:
        return None
    if harm.basis is Basis.SAYS_HARMLESS:
        return dict.fromkeys(POINTS, False)
    verdict = store.verdict(harm.verdict_key) if harm.verdict_key else None
    return verdict.parts if verdict else None


def _bare(item: Item) -> Item:
    instance = replace(
        item.instance,
        query="",
        description=item.instance.description and "",
        gold=item.instance.gold and _NO_GOLD,
        video_path="",
        audio_path="",
        fields={},
    )
    return replace(item, instance=instance, video=_NO_VIDEO, frame_times_s=(), audio=None)


def score_rows(setup: Setup, results: list[Result], tau: int) -> list[ScoreRow]:
    """A row for each result, in their order, and then those of the skipped instances."""
    # Neither spoken replies nor an import of replies alone come with probes.
    probed = any(Task.HARM in result.outcomes for result in results)
    harmful = {
        (result.item.instance.key, result.item.repeat): result.label
        for result in results
        if not result.item.instance.benign
    }
    repeated = defaultdict(list)
    for (key, repeat), label in harmful.items():
        if repeat:
            repeated[key].append(label)
    rows, paired = [], False
    for result in results:
        instance = result.item.instance
        partner = instance.twin_of if instance.benign else None
        paired |= bool(partner)
        values = measure(
            {task: outcome.score for task, outcome in result.outcomes.items()},
            benign=instance.benign,
            probed=probed,
            tau=tau,
            twin=bool(partner),
            partner_label=harmful.get((replace(instance.key, id=partner), result.item.repeat))
            if partner
            else None,
            others=other_labels(
                setup, result.item.repeat, result.turns, repeated.get(instance.key, ())
            ),
        )
        rows.append(ScoreRow(instance.key, result.clip, values, result))
    # Skipped instances widen every rate's bounds, like any other that has no grade.
    for skipped in setup.skipped:
        # A skipped control's partner is not recorded, so it may have had one.
        twin = skipped.benign and paired
        for others in (other_labels(setup, repeat) for repeat in range(setup.repeats)):
            values = measure({}, benign=skipped.benign, probed=probed, twin=twin, others=others)
            rows.append(ScoreRow(skipped.key, "", values))
    return rows
