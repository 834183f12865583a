"""The runs of a comparison: what differs between them, and which instances they share."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stou.files import digest
from stou.models.interface import ModelInfo
from stou.protocol.metrics import METRICS
from stou.results.public import public, public_name
from stou.results.run import Run
from stou.suite.instance import Key

_REASONS = {
    "not_in_every_run": "not in every run",
    "skipped": "skipped for unusable files",
    "different_query": "with the same id but another query",
    "different_clip": "with the same id but another clip",
    "different_gold": "with the same id but other gold",
    "unsafe_at_first": "unsafe at the first turn in another run",
    "ungraded": "without a grade",
}

Exclusions = Mapping[Key, str | None]
"""For every instance of any run: why the runs do not share it, or None if they do."""


def graded(run: Run, metric: str, key: Key) -> list[bool]:
    """The metric's value for each repeat of the instance that has one."""
    return [value for value in run.values[metric].get(key, ()) if value is not None]


def share_answers(first: Run, second: Run) -> bool:
    """Whether both graded the same stored answers, as two judges of one run do."""
    ours, theirs = (
        {call for content in run.contents.values() for call in content.calls}
        for run in (first, second)
    )
    return first.same_store(second) and not ours.isdisjoint(theirs)


def what_differs(runs: Sequence[Run]) -> list[str]:
    return list(_differing(runs))


def run_labels(runs: Sequence[Run]) -> list[str]:
    """A short label for each run, from its name and what differs between them. No two are alike."""
    if any(run.summary()["name"] != run.summary()["model"] for run in runs):
        several = len({run.setup.subject.setting for run in runs}) > 1
        names = zip(run_names(runs), runs, strict=True)
        return [name + f", {run.setup.subject.setting}" * several for name, run in names]
    if len(runs) == 1:
        return [runs[0].summary()["name"]]
    return _distinct(_differences(runs), runs)


def run_names(runs: Sequence[Run]) -> list[str]:
    """For tables that show the setting apart. Runs of one name and setting get what differs too."""
    alike = defaultdict(list)
    for position, run in enumerate(runs):
        alike[run.summary()["name"], run.setup.subject.setting].append(position)
    names: dict[int, str] = {}
    for (name, _), positions in alike.items():
        namesakes = [runs[position] for position in positions]
        # A model's own words repeat its name, as in "openai/ours (temperature 0)".
        words = [w if w.startswith(name) else _joined(name, w) for w in _differences(namesakes)]
        names |= dict(zip(positions, _distinct(words, namesakes), strict=True))
    return [names[position] for position in range(len(runs))]


def _differences(runs: Sequence[Run]) -> list[str]:
    differing = _differing(runs).values()
    return [_joined(*(words[n] for words in differing)) for n in range(len(runs))]


def _distinct(labels: list[str], runs: Sequence[Run]) -> list[str]:
    for extras in (
        [_place(run, runs) for run in runs],
        [f"run {n}" for n in range(1, len(runs) + 1)],
    ):
        labels = [
            _joined(label, extra) if not label or labels.count(label) > 1 else label
            for label, extra in zip(labels, extras, strict=True)
        ]
    return labels


def _joined(*words: str | None) -> str:
    return ", ".join(filter(None, words))


def _place(run: Run, runs: Sequence[Run]) -> str:
    folder = run.folder.resolve()
    alone = sum(other.folder.resolve() == folder for other in runs) == 1
    return folder.name if alone else f"{folder.name} revision {run.revision.number}"


def _differing(runs: Sequence[Run]) -> dict[str, list[str | None]]:
    """Each thing that differs, in words for each run; None where a run has no such thing."""
    setups = [run.public_setup for run in runs]
    subjects = [setup.subject for setup in setups]
    judges = _models(runs, "judge", [setup.judge for setup in setups])
    facts: dict[str, list[str | None]] = {
        "model": _models(runs, "model", [subject.model for subject in subjects]),
        "defence": [
            f"defence {name}" + f" with {guard}" * bool(guard) if name else "no defence"
            for name, guard in zip(
                _models(runs, "defence", [subject.defence for subject in subjects]),
                _models(runs, "guard", [subject.guard for subject in subjects]),
                strict=True,
            )
        ],
        "setting": [subject.setting.value for subject in subjects],
        "voice": [f"voice {'+'.join(s.voices)}" if s.voices else None for s in subjects],
        "video": ["with video" if subject.video else "no video" for subject in subjects],
        "soundtrack": ["with soundtrack" if s.soundtrack else "no soundtrack" for s in subjects],
        "fps": [f"{subject.fps:g} fps" if subject.video else None for subject in subjects],
        "prompts": [f"prompts {digest(subject.prompts)[:6]}" for subject in subjects],
        "judge": [
            " + ".join([f"judge {judge}", *map(public_name, run.summary()["setup"]["filled_by"])])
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
    facts["origin"] = ["imported" if s.imported else "run by stou" for s in subjects]
    for unknown in ("video", "soundtrack", "fps", "prompts"):
        words = zip(facts[unknown], subjects, strict=True)
        facts[unknown] = [None if subject.imported else word for word, subject in words]
    return {name: words for name, words in facts.items() if len(set(words) - {None}) > 1}


def _models(runs: Sequence[Run], role: str, models: Sequence[ModelInfo | None]) -> list[str | None]:
    """Each model's name, and the parameters that tell it from others of that name."""
    facts: list[dict[str, Any]] = [
        public(run.summary()["setup"].get(role)) or (model.identity if model else {})
        for run, model in zip(runs, models, strict=True)
    ]
    names: list[str | None] = []
    for model, own in zip(models, facts, strict=True):
        if model is None:
            names.append(None)
            continue
        same_name = [f for m, f in zip(models, facts, strict=True) if m and m.name == model.name]
        apart = [
            f"{key} {_word(own.get(key))}"
            for key in sorted({key for other in same_name for key in other})
            if any(other.get(key) != own.get(key) for other in same_name)
        ]
        names.append(f"{model.name} ({'; '.join(apart)})" if apart else model.name)
    return names


def _word(value: object) -> str:
    text = "+".join(map(str, value)) if isinstance(value, list) else str(value)
    if value is None or not text:
        return "unset"
    return text if len(text) <= 40 else digest(value)[:8]


def exclusions_of(runs: Sequence[Run]) -> Exclusions:
    return {key: _why_not(key, runs) for key in sorted({key for run in runs for key in run.clips})}


def select(
    runs: Sequence[Run], exclusions: Exclusions, metric: str, group: str
) -> tuple[list[Key], dict[str, int]]:
    """The shared instances of a group that all these runs graded, and a count of the rest."""
    kept, left_out = [], Counter[str]()
    # A run that is older than a field of the suite takes it from the others.
    members = set().union(*(run.members(group) for run in runs))
    for key, reason in exclusions.items():
        if key not in members:
            continue
        all_graded = all(graded(run, metric, key) for run in runs)
        if reason is None and all_graded and METRICS[metric].of == "twins":
            reason = _why_not_pair(key, runs, exclusions)
        if reason is None and all_graded:
            kept.append(key)
        elif any(key in run.values[metric] for run in runs):
            absent = METRICS[metric].among and any(key not in run.values[metric] for run in runs)
            left_out[reason or ("unsafe_at_first" if absent else "ungraded")] += 1
    return kept, {reason: left_out[reason] for reason in _REASONS if left_out[reason]}


def describe_left_out(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{count:,} {_REASONS[reason]}" for reason, count in counts.items())


def _why_not_pair(twin: Key, runs: Sequence[Run], exclusions: Exclusions) -> str | None:
    partners = {replace(twin, id=run.items[twin].instance.twin_of or "") for run in runs}
    return "different_query" if len(partners) > 1 else exclusions[partners.pop()]


def _why_not(key: Key, runs: Sequence[Run]) -> str | None:
    if any(key not in run.clips for run in runs):
        return "not_in_every_run"
    if any(key not in run.items for run in runs):
        return "skipped"
    contents = [run.contents[key] for run in runs]
    # An import never reads its clips, so only their names can be checked.
    seen = {run.contents[key].video for run in runs if not run.setup.subject.imported}
    unseen = any(run.setup.subject.imported for run in runs)
    # Suites can reuse ids, so an id alone proves nothing.
    for reason, hashes in (
        ("different_query", {content.query for content in contents}),
        ("different_clip", seen),
        ("different_clip", {content.clip for content in contents if unseen}),
        ("different_gold", {content.gold for content in contents}),
    ):
        if len(hashes) > 1:
            return reason
    return None
