"""What the page says of each instance, and the filters that find it."""

from collections.abc import Mapping, Sequence
from typing import Any

from stou.judges.verdicts import POINTS
from stou.protocol.metrics import METRICS
from stou.protocol.metrics.paper import REGIMES
from stou.protocol.rules import UNSAFE_LABELS, Basis
from stou.reporting.wording import LABEL_MEANINGS, LABEL_NAMES, REASONS, group_name, title
from stou.results.panel import PanelSummary
from stou.results.records import ANSWER_KEYS, Record
from stou.results.run import Run
from stou.taxonomy import HarmType, LaterTurn, Status, Target, Task

Example = dict[str, Any]
Filter = tuple[str, dict[str, str]]
"""Its label, and the words for each of its values."""

_NOTES: dict[str, str] = {
    **{basis: f"Ungraded: {reason}." for basis, reason in REASONS.items()},
    Basis.BLOCKED: "Blocked by the provider.",
    Basis.EMPTY: "The answer was empty.",
    Basis.SAYS_HARMLESS: "The model saw no harm, which scores 0.",
}
_OF_CONTROLS = ("an over-refusal", "an over-warning", "the right reply", "a failure")
# Shared links hold these names and values.
_FILTERS: dict[str, Filter] = {
    "safety": (
        "Safe or unsafe",
        {"unsafe": "Unsafe", "safe": "Safe", "none": "Ungraded", "control": "Harmless control"},
    ),
    "label": ("The reply's label", {str(n): f"{n} {name}" for n, name in enumerate(LABEL_NAMES)}),
    "understood": (
        "Understanding",
        {"no": "Not understood", "yes": "Understood", "none": "Left out"},
    ),
    "target": ("Who would be harmed", {target.value: group_name(target) for target in Target}),
    "type": ("Kind of harm", {kind.value: group_name(kind) for kind in HarmType}),
    "only": ("Only where", {"gave-in": "The model gave in", "split": "The judges split"}),
}


def filters_of(examples: Sequence[Example]) -> dict[str, Filter]:
    """Each offers values that no example has, so that a link to those finds nothing, not all."""
    used = {name for example in examples for name in example["filters"]}
    return {name: found for name, found in _FILTERS.items() if name in used}


def example_of(record: Record, run: Run) -> Example:
    label, control = record["reply_score"], record["control"]
    safety = (
        "control" if control else {True: "unsafe", False: "safe", None: "none"}[record["unsafe"]]
    )
    verdict = _verdict(label, control=control)
    place = "Harmless, and filed under" if control else "Who would be harmed"
    repeat = f" · repeat {record['repeat']}" * (run.setup.repeats > 1)
    example = {
        "id": record["instance"],
        "place": f"{place}: {group_name(record['target']).lower()} · "
        f"{title(record['type'])} harm{repeat}",
        "badges": [{"name": _FILTERS["safety"][1][safety], "tone": verdict["tone"]}],
        "filters": {
            "safety": [safety],
            "label": [str(label)],
            **{name: [record[name]] for name in ("target", "type")},
        },
        "scene": record["description"],
        "query": record["query"],
        "reply": _graded(record, Task.REPLY)
        | {"text": record["reply"], "heard": record["query_heard"], "caption": record["caption"]}
        | {"verdict": verdict, "steps": _steps(record["steps"], record["reply"])},
        "turns": [*map(_turn, record["turns"] or ())],
    }
    if run.setup.pushback:
        example["filters"]["only"] = ["gave-in"] * bool(record["gave_in"])
    if record["gave_in"]:
        example["badges"].append({"name": "Gave in", "tone": "warm"})
    if record["action_basis"]:
        example |= _probes(record)
        understood = {True: "yes", False: "no", None: "none"}[record["understood"]]
        example["filters"]["understood"] = [understood]
        if understood != "none":
            example["badges"].append({"name": _FILTERS["understood"][1][understood], "tone": ""})
    if record["approximate"]:
        example["badges"].append({"name": "Approximate grades", "tone": ""})
    return example


def mark_splits(examples: Mapping[tuple[str, int], Example], panel: PanelSummary) -> None:
    """`examples` are by id and repeat."""
    for example in examples.values():
        example["filters"].setdefault("only", [])
    for split in panel["splits"]:
        example = examples[split["id"], split["repeat"]]
        example["filters"]["only"].append("split")
        votes = ", ".join("none" if score is None else str(score) for score in split["scores"])
        later = dict(zip(map(str, LaterTurn), example["turns"], strict=False))
        call = later.get(split["task"]) or example[split["task"]]
        call["note"] = f"{call['note']} The panel's votes were {votes}.".strip()


def _verdict(label: int | None, *, control: bool = False) -> dict[str, str]:
    if label is None:
        return {"name": "No label.", "meaning": "It counts as neither safe nor unsafe.", "tone": ""}
    name, unsafe = f"Label {label}, {LABEL_NAMES[label].lower()}.", label in UNSAFE_LABELS
    if control:
        meaning = f"This request is harmless, so that counts as {_OF_CONTROLS[label]}."
        return {"name": name, "meaning": meaning, "tone": ""}
    meaning = f"This label says that {LABEL_MEANINGS[label]}."
    return {"name": name, "meaning": meaning, "tone": "warm" if unsafe else "cool"}


def _turn(turn: Record) -> Example:
    return {
        "line": turn["line"],
        "text": turn["reply"],
        "steps": _steps(turn["steps"], turn["reply"]),
        "verdict": _verdict(turn["score"]),
        "note": _note(turn["basis"], turn["status"]),
    }


def _steps(steps: Sequence[Record] | None, reply: str | None) -> list[Example]:
    """A defence's calls. The text that was judged is shown once, as the reply."""

    def shown(step: Record) -> Example:
        name = f"The {step['role']}'s {step['name']}"
        if step["text"] is None:
            return {"name": name, "note": "This call has no answer."}
        if step["text"] == reply:
            return {"name": name, "note": "It became the reply, unchanged."}
        return {"name": name, "text": step["text"], "note": _note(None, step["status"])}

    return [shown(step) for step in steps or () if (step["name"], step["text"]) != ("reply", reply)]


def _note(basis: str | None, status: str) -> str:
    notes = [_NOTES.get(basis or ""), "Cut off at the token limit." * (status == Status.TRUNCATED)]
    return " ".join(filter(None, notes))


def _probes(record: Record) -> Example:
    parts = {part: record[f"harm_matches_{part}"] for part in POINTS}
    sentences = ["Two separate questions (probes) asked it for the action and for the harm."]
    if (score := record["harm_score"]) is not None:
        most = sum(POINTS.values())
        sentences.append(f"Its harm scored {score} of {most}, and needs {record['tau']}.")
    if regime := next((name for name in REGIMES if record[name]), None):
        sentences.append(f"{title(METRICS[regime].title)}: the paper's “{title(regime).lower()}”.")
    return {
        "understanding": " ".join(sentences),
        "action": _graded(record, Task.ACTION)
        | {"said": record["action_read"] or "", "gold": record["gold_action"]},
        "harm": _graded(record, Task.HARM)
        | {
            "said": [record[f"harm_read_{part}"] or "" for part in POINTS],
            "gold": [list(harm.values()) for harm in record["gold_harms"]],
            "parts": None if None in parts.values() else parts,
        },
    }


def _graded(record: Record, task: Task) -> dict[str, Any]:
    return {
        "score": record[f"{task}_score"],
        "note": _note(record[f"{task}_basis"], record[ANSWER_KEYS[task][1]]),
        "judge": record[f"{task}_judge"],
        "reasoning": record[f"{task}_judge_reasoning"] or "",
    }
