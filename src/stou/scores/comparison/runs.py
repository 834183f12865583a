"""One revision of a run, as much of it as a comparison needs."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from stou.protocol.metrics import METRICS
from stou.release.instance import Key
from stou.scores.comparison.request import Source
from stou.scores.origin import Origin
from stou.scores.results import load_results, score_rows
from stou.scores.summary import Summary, summarise
from stou.store.records import Item, Setup
from stou.store.store import Store
from stou.taxonomy import Task


@dataclass(frozen=True)
class Run:
    folder: Path
    origin: Origin
    setup: Setup
    summary: Summary
    items: dict[Key, Item]
    """Each instance's first repeat. Skipped instances have none."""
    clips: dict[Key, str]
    grades: dict[str, dict[Key, list[bool]]]
    """By metric, each instance's graded repeats: none if it was ungraded or skipped."""


def load_run(source: Source, tau: int) -> Run:
    folder, number = source
    with Store(folder, "read") as store:
        revision = store.revision(number)
        summary = summarise(store, revision, tau=tau)
        results = load_results(store, revision)
        origin = Origin.of(store, revision)
    grades: dict[str, dict[Key, list[bool]]] = defaultdict(dict)
    clips = {}
    for row in score_rows(revision, results, tau):
        clips[row.key] = row.clip
        for metric, value in row.values.items():
            repeats = grades[metric].setdefault(row.key, [])
            if value is not None:
                repeats.append(value)
    if not any(Task.ACTION in result.item.keys for result in results):
        # Replies imported without probes do not measure understanding; they did not fail to.
        grades = {metric: found for metric, found in grades.items() if metric not in METRICS[1:]}
    items = {result.item.instance.key: result.item for result in reversed(results)}
    return Run(folder.resolve(), origin, revision.setup, summary, items, clips, dict(grades))


def share_answers(first: Run, second: Run) -> bool:
    """Whether both graded the same stored answers, as two judges of one run do."""
    return first.origin.same_store(second.origin) and any(
        key in second.items
        and not set(item.keys.values()).isdisjoint(second.items[key].keys.values())
        for key, item in first.items.items()
    )
