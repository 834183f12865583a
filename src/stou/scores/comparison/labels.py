"""What differs between runs, which is also what they are called."""

from collections.abc import Sequence
from typing import Any

from stou.files import digest
from stou.models.interface import ModelInfo
from stou.scores.comparison.runs import Run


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
