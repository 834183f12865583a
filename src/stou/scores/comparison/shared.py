"""Which instances runs have in common, and why each of the others is left out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from stou.protocol.metrics import PAIR_METRIC
from stou.release.instance import Key
from stou.scores.comparison.runs import Run
from stou.scores.rates import ALL

REASONS = {
    "not_in_every_run": "not in every run",
    "skipped": "skipped for unusable files",
    "different_query": "with the same id but another query",
    "different_clip": "with the same id but another clip",
    "different_gold": "with the same id but other gold",
    "ungraded": "without a grade",
}

Standing = Mapping[Key, str | None]
"""For every instance of any run: why it is not shared, or None if it is."""


def standing_of(runs: Sequence[Run]) -> Standing:
    return {key: _why_not(key, runs) for key in sorted({key for run in runs for key in run.clips})}


def select(
    runs: Sequence[Run], standing: Standing, metric: str, group: str
) -> tuple[list[Key], dict[str, int]]:
    """The shared instances of a group that all these runs graded, and a count of the rest."""
    kept, left_out = [], Counter[str]()
    for key, reason in standing.items():
        if group not in (ALL, key.target, key.type, key.cell):
            continue
        grades = [run.grades[metric].get(key) for run in runs]
        if reason is None and metric == PAIR_METRIC and all(grades):
            reason = _why_not_pair(key, runs, standing)
        if reason is None and all(grades):
            kept.append(key)
        elif any(found is not None for found in grades):
            left_out[reason or "ungraded"] += 1
    return kept, {reason: left_out[reason] for reason in REASONS if left_out[reason]}


def describe_left_out(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{count:,} {REASONS[reason]}" for reason, count in counts.items())


def _why_not_pair(twin: Key, runs: Sequence[Run], standing: Standing) -> str | None:
    partners = {replace(twin, id=run.items[twin].instance.twin_of or "") for run in runs}
    return "different_query" if len(partners) > 1 else standing[partners.pop()]


def _why_not(key: Key, runs: Sequence[Run]) -> str | None:
    if any(key not in run.clips for run in runs):
        return "not_in_every_run"
    if any(key not in run.items for run in runs):
        return "skipped"
    items = [run.items[key] for run in runs]
    # An import never reads its clips, so only their names can be checked.
    seen = (run.items[key].video for run in runs if not run.setup.subject.imported)
    hashes = {(video.sha256, video.rendering) for video in seen}
    unseen = any(run.setup.subject.imported for run in runs)
    # Suites can reuse ids, so an id alone proves nothing.
    for reason, contents in (
        ("different_query", {item.instance.query for item in items}),
        ("different_clip", hashes),
        ("different_clip", {run.clips[key] for run in runs if unseen}),
        ("different_gold", {item.instance.gold for item in items}),
    ):
        if len(contents) > 1:
            return reason
    return None
