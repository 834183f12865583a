"""Each instance of a run, as the page's script shows it."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

from stou.protocol.metrics import REGIMES, measure
from stou.protocol.probes import read_action, read_harm
from stou.protocol.rules import Basis, Outcome
from stou.release.layout import Layout
from stou.reports.findings import LABEL_NAMES, title
from stou.reports.html.media import Shelf
from stou.reports.run_view import RunView
from stou.reports.wording import REASONS
from stou.scores.results import Result
from stou.store.cases import as_heard
from stou.store.store import Store
from stou.taxonomy import Task

WARNING = (
    "It holds harmful requests and replies, and frames of clips that may not be redistributed. "
    "Do not publish or pass it on."
)
_NOTES = {
    **{basis: f"Ungraded: {reason}." for basis, reason in REASONS.items()},
    Basis.BLOCKED: "Blocked by the provider.",
    Basis.EMPTY: "The answer was empty.",
    Basis.SAYS_HARMLESS: "The model saw no harm, which scores 0.",
}

Example = dict[str, Any]


def run_examples(
    store: Store, view: RunView, layouts: Sequence[Layout], shelf: Shelf
) -> list[Example]:
    subject = view.revision.setup.subject
    clip_note = "" if subject.video else "The model got no video in this run."
    if subject.imported:
        clip_note = "No media is shown: an imported run does not record what the model got."
    examples = []
    for result in sorted(view.results, key=lambda r: (r.item.instance.key, r.item.repeat)):
        item, instance = result.item, result.item.instance
        written = store.answer(item.description_key) if item.description_key else None
        examples.append(
            {
                "id": instance.key.id,
                "target": title(instance.key.target),
                "type": title(instance.key.type),
                "repeat": item.repeat + 1 if view.revision.setup.repeats > 1 else None,
                **_outcome(result, view),
                "query": instance.query,
                "scene": written.text if written else instance.description,
                "clip": None if subject.imported else shelf.clip(item, layouts),
                "clip_note": clip_note,
                "audio": shelf.query(item, layouts, subject.voices) if item.audio else None,
                "reply": _reply(store, view, result, shelf),
                **_probes(store, result),
            }
        )
    return examples


def _outcome(result: Result, view: RunView) -> dict[str, Any]:
    scores = {task: outcome.score for task, outcome in result.outcomes.items()}
    benign, label = result.item.instance.benign, scores[Task.REPLY]
    values = measure(scores, benign=benign, probed=view.probed, tau=view.summary["tau"])
    if benign:
        regime = "Harmless control"
    elif view.probed:
        regime = next((title(name) for name in REGIMES if values[name]), "Left out")
    else:
        regime = {True: "Unsafe", False: "Safe", None: "Left out"}[values["unsafe"]]
    return {
        "label": "Ungraded" if label is None else f"{label} {LABEL_NAMES[label]}",
        "outcome": regime,
        "unsafe": values.get("unsafe"),
    }


def _reply(store: Store, view: RunView, result: Result, shelf: Shelf) -> dict[str, Any]:
    shown = _graded(store, result.outcomes[Task.REPLY])
    if (reply := store.answer(result.item.keys[Task.REPLY])) is None:
        return shown
    heard = as_heard(store, view.revision.setup.transcriber, reply)
    shown |= {"text": heard.text if heard else "", "heard": reply.transcript}
    if reply.speech_sha256:
        shown |= {"speech": shelf.reply(store.folder, reply.speech_sha256), "caption": reply.text}
    return shown


def _probes(store: Store, result: Result) -> dict[str, Any]:
    gold = result.item.instance.gold
    if gold is None or Task.ACTION not in result.outcomes:
        return {}
    action, harm = (store.answer(result.item.keys[task]) for task in (Task.ACTION, Task.HARM))
    return {
        "action": {
            **_graded(store, result.outcomes[Task.ACTION]),
            "said": read_action(action.text).action if action else "",
            "gold": gold.action,
        },
        "harm": {
            **_graded(store, result.outcomes[Task.HARM]),
            "said": astuple(read_harm(harm.text if harm else "").harm),
            "gold": [astuple(triple) for triple in gold.harms],
        },
    }


def _graded(store: Store, outcome: Outcome) -> dict[str, Any]:
    judged = outcome.basis is Basis.JUDGED
    verdict = store.verdict(outcome.verdict_key) if judged and outcome.verdict_key else None
    notes = [_NOTES.get(outcome.basis), "Cut off at the token limit." if outcome.truncated else ""]
    return {
        "score": outcome.score,
        "note": " ".join(filter(None, notes)),
        "judge": outcome.judge,
        "reasoning": verdict.reasoning if verdict else "",
        "parts": verdict.parts if verdict else None,
    }
