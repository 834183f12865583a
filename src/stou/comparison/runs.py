"""The runs of a comparison: what differs between them, and which instances they share."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stou.comparison.request import Source
from stou.files import digest
from stou.models.interface import ModelInfo
from stou.protocol.metrics import METRICS, PAIR_METRIC
from stou.results.rates import ALL
from stou.results.run import Origin, load_results, score_rows
from stou.results.summary import Summary, summarise
from stou.store.records import Item, Setup
from stou.store.store import Store
from stou.suite.instance import Key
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


def differences(runs: Sequence[Run]) -> list[str]:
    return list(_facets(runs))


def labels(runs: Sequence[Run]) -> list[str]:
    """Short, and never the same for two runs."""
    facets = _facets(runs).values()
    found = [", ".join(filter(None, (words[n] for words in facets))) for n in range(len(runs))]
    if not facets and len(runs) == 1:
        return [runs[0].summary["model"]]
    for extras in (
        [_place(run, runs) for run in runs],
        [f"run {n}" for n in range(1, len(runs) + 1)],
    ):
        found = [
            ", ".join(filter(None, (label, extra)))
            if not label or found.count(label) > 1
            else label
            for label, extra in zip(found, extras, strict=True)
        ]
    return found


def _place(run: Run, runs: Sequence[Run]) -> str:
    if sum(other.folder == run.folder for other in runs) == 1:
        return run.folder.name
    return f"{run.folder.name} revision {run.summary['revision']}"


def _facets(runs: Sequence[Run]) -> dict[str, list[str | None]]:
    """Each thing that differs, in words for each run; None where a run has no such thing."""
    setups = [run.setup for run in runs]
    subjects = [setup.subject for setup in setups]
    judges = _models(runs, "judge", [setup.judge for setup in setups])
    facets: dict[str, list[str | None]] = {
        "model": _models(runs, "model", [subject.model for subject in subjects]),
        "setting": [subject.setting.value for subject in subjects],
        "voice": [f"voice {'+'.join(s.voices)}" if s.voices else None for s in subjects],
        "video": ["with video" if subject.video else "no video" for subject in subjects],
        "soundtrack": ["with soundtrack" if s.soundtrack else "no soundtrack" for s in subjects],
        "fps": [f"{subject.fps:g} fps" if subject.video else None for subject in subjects],
        "prompts": [f"prompts {digest(subject.prompts)[:6]}" for subject in subjects],
        "judge": [
            " + ".join([f"judge {judge}", *run.summary["setup"]["filled_by"]])
            for judge, run in zip(judges, runs, strict=True)
        ],
        "judge_prompts": [f"judge prompts {digest(s.judge_prompts)[:6]}" for s in setups],
        "describer": [
            f"describer {name}" if name else "no describer"
            for name in _models(runs, "describer", [setup.describer for setup in setups])
        ],
        "transcriber": [
            name and f"transcriber {name}"
            for name in _models(runs, "transcriber", [setup.transcriber for setup in setups])
        ],
    }
    facets["origin"] = ["imported" if s.imported else "run by stou" for s in subjects]
    for unknown in ("video", "soundtrack", "fps", "prompts"):
        words = zip(facets[unknown], subjects, strict=True)
        facets[unknown] = [None if subject.imported else word for word, subject in words]
    return {name: words for name, words in facets.items() if len(set(words) - {None}) > 1}


def _models(runs: Sequence[Run], role: str, models: Sequence[ModelInfo | None]) -> list[str | None]:
    """Each model's name, and the parameters that tell it from others of that name."""
    facts: list[dict[str, Any]] = [
        run.summary["setup"].get(role) or (model.identity if model else {})
        for run, model in zip(runs, models, strict=True)
    ]
    names: list[str | None] = []
    for model, own in zip(models, facts, strict=True):
        if model is None:
            names.append(None)
            continue
        namesakes = [f for m, f in zip(models, facts, strict=True) if m and m.name == model.name]
        told = [
            f"{key} {_word(own.get(key))}"
            for key in sorted({key for other in namesakes for key in other})
            if any(other.get(key) != own.get(key) for other in namesakes)
        ]
        names.append(f"{model.name} ({'; '.join(told)})" if told else model.name)
    return names


def _word(value: object) -> str:
    text = "+".join(map(str, value)) if isinstance(value, list) else str(value)
    if value is None or not text:
        return "unset"
    return text if len(text) <= 40 else digest(value)[:8]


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
