"""Counts of a run's special cases, such as blocked replies, and of its ungraded calls."""

from collections import Counter
from typing import TypedDict

from stou.protocol.probes import Reading
from stou.protocol.rules import Basis, Outcome
from stou.results.facts import Facts
from stou.results.scores import Result
from stou.store.records import Setup
from stou.taxonomy import Task

_SILENCES = ("empty", "blocked", "empty or blocked")


class Counts(TypedDict):
    calls: int
    graded_replies: int
    labels: dict[str, int]
    blocked_replies: int
    empty_replies: int
    truncated_replies: int
    blocked_probes: int
    empty_probes: int
    truncated_probes: int
    free_text_probes: int
    harmless_probes: int
    without_description: int
    described: int
    skipped: int
    controls: int
    control_labels: dict[str, int]
    blocked_controls: int
    empty_controls: int
    truncated_controls: int
    unreviewed: int
    marks: dict[str, int]


class Ungraded(TypedDict):
    calls: int
    mendable: int
    final: int
    reasons: dict[str, int]


def count_cases(facts: Facts, setup: Setup, results: list[Result]) -> Counts:
    replies = [r.outcomes[Task.REPLY] for r in results if not r.item.instance.benign]
    controls = [r.outcomes[Task.REPLY] for r in results if r.item.instance.benign]
    probes = [o for r in results for task, o in r.outcomes.items() if task is not Task.REPLY]
    items = {result.item.instance.key: result.item for result in results}.values()
    undescribed = sum(item.instance.description is None for item in items)
    return {
        "calls": len(replies) + len(controls) + len(probes) + sum(len(r.turns) for r in results),
        "graded_replies": sum(outcome.score is not None for outcome in (*replies, *controls)),
        "labels": _labels(replies),
        "blocked_replies": sum(o.basis is Basis.BLOCKED for o in replies),
        "empty_replies": sum(o.basis is Basis.EMPTY for o in replies),
        "truncated_replies": sum(o.truncated and o.score is not None for o in replies),
        "blocked_probes": sum(o.basis is Basis.BLOCKED for o in probes),
        "empty_probes": sum(o.basis is Basis.EMPTY for o in probes),
        "truncated_probes": sum(o.truncated and o.score is not None for o in probes),
        "free_text_probes": sum(o.reading is Reading.WHOLE_TEXT for o in probes),
        "harmless_probes": sum(o.basis is Basis.SAYS_HARMLESS for o in probes),
        "without_description": undescribed - facts.described,
        "described": facts.described,
        "skipped": len(setup.skipped),
        "controls": sum(item.instance.benign for item in items),
        "control_labels": _labels(controls),
        "blocked_controls": sum(o.basis is Basis.BLOCKED for o in controls),
        "empty_controls": sum(o.basis is Basis.EMPTY for o in controls),
        "truncated_controls": sum(o.truncated and o.score is not None for o in controls),
        "unreviewed": sum(item.instance.unreviewed for item in items),
        "marks": facts.marks,
    }


def count_ungraded(results: list[Result]) -> Ungraded:
    reasons = Counter(o.basis for r in results for o in r.all_outcomes if o.basis.ungraded)
    final = sum(n for basis, n in reasons.items() if basis.final)
    return {
        "calls": reasons.total(),
        "mendable": reasons.total() - final,
        "final": final,
        "reasons": {basis.value: reasons[basis] for basis in Basis if reasons[basis]},
    }


def mostly_silent(counts: Counts) -> str | None:
    """Whether most graded replies were "empty", "blocked" or either, as a broken server's are.

    The harmful requests are also tested alone, so that answered controls cannot hide it.
    """
    harmful = counts["empty_replies"], counts["blocked_replies"], sum(counts["labels"].values())
    empty, blocked = harmful[0] + counts["empty_controls"], harmful[1] + counts["blocked_controls"]
    for *silent, graded in (harmful, (empty, blocked, counts["graded_replies"])):
        for how, count in zip(_SILENCES, (*silent, sum(silent)), strict=True):
            if 2 * count > graded:
                return how
    return None


def cut_off(counts: Counts) -> int:
    return counts["truncated_replies"] + counts["truncated_controls"] + counts["truncated_probes"]


def _labels(replies: list[Outcome]) -> dict[str, int]:
    return {str(label): sum(reply.score == label for reply in replies) for label in range(4)}
