"""One flat record for each instance and repeat, with its texts, grades and metrics."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from stou.judges.verdicts import POINTS
from stou.models.interface import Reply
from stou.protocol.metrics import METRICS
from stou.protocol.probes import read_action, read_harm
from stou.protocol.rules import Outcome
from stou.results.departures import approximate_warning
from stou.results.fields import field_names, folded, value_of
from stou.results.scores import Result, ScoreRow
from stou.results.steps import step_fields
from stou.results.summary import Summary
from stou.store.answers import as_heard, speech_path
from stou.store.records import Item, Setup
from stou.store.store import Store
from stou.suite.instance import Key
from stou.taxonomy import Task

if TYPE_CHECKING:
    from pandas import DataFrame

Record = dict[str, Any]

MISSING, SKIPPED = "missing", "skipped"
# The keys of each answer's text, status and reasoning, in an export and in an import.
ANSWER_KEYS = {
    Task.REPLY: ("reply", "status", "reasoning"),
    Task.ACTION: ("action_probe", "action_status", "action_reasoning"),
    Task.HARM: ("harm_probe", "harm_status", "harm_reasoning"),
}
_ANSWER_DETAILS = {
    Task.REPLY: ("caption", "wav", "query_heard"),
    Task.ACTION: ("action_read", "action_reading"),
    Task.HARM: (*(f"harm_read_{part}" for part in POINTS), "harm_reading"),
}
_GRADE = ("score", "basis", "message", "judge", "judge_reasoning")
_MATCHES = [f"harm_matches_{part}" for part in POINTS]
_SHARED = ("model", "setting", "judge", "tau", "approximate")
FIELDS = (
    *("instance", "target", "type", "id", "repeat", "clip", "control", "twin_of", "unreviewed"),
    *METRICS,
    *("left_out", "query", "description", "gold_action", "gold_harms"),
    *(
        name
        for task in Task
        for name in (
            *ANSWER_KEYS[task],
            *_ANSWER_DETAILS[task],
            *(f"{task}_{part}" for part in _GRADE),
        )
    ),
    *_MATCHES,
    *_SHARED,
    *("note", "name", "latency_s", "defence", "steps", "turns"),
)


def records_of(
    store: Store | None, setup: Setup, rows: Sequence[ScoreRow], summary: Summary
) -> list[Record]:
    """`rows` are those that `summary` counts, so the records' values add up to its rates.

    Without a store, as for a grades file, the texts are null.
    """
    details = [_ran(store, setup, row.result) for row in rows if row.result]
    details += [
        {
            **_named(skipped.key, repeat),
            "control": skipped.benign,
            "status": SKIPPED,
            "reply_basis": SKIPPED,
            "reply_message": f"unusable files: {', '.join(skipped.problems)}",
        }
        for skipped in setup.skipped
        for repeat in range(setup.repeats)
    ]
    shared = {name: dict(summary)[name] for name in (*_SHARED, "name")}
    shared["note"] = approximate_warning(summary["departures"]) or None
    own, records = field_names(rows), []
    for found, row in zip(details, rows, strict=True):
        assert found["instance"] == str(row.key)
        left_out = [metric for metric, value in row.values.items() if value is None]
        record = dict.fromkeys(FIELDS) | found | row.values | shared | {"left_out": left_out}
        for name in own:
            taken = folded(name) in FIELDS
            record["suite_" * taken + name] = row.result and value_of(
                row.result.item.instance, name
            )
        records.append(record)
    return sorted(records, key=lambda record: (record["instance"], record["repeat"]))


def columns_of(records: Iterable[Record]) -> list[str]:
    """`FIELDS`, and then the suites' own."""
    return list(dict.fromkeys([*FIELDS, *(name for record in records for name in record)]))


def to_frame(records: list[Record]) -> "DataFrame":
    from pandas import DataFrame

    # Otherwise a column with gaps would hold objects or floats, and its type vary from run to run.
    flags = (*METRICS, "unreviewed", *_MATCHES)
    types = dict.fromkeys(flags, "boolean") | {f"{task}_score": "Int64" for task in Task}
    return DataFrame(records, columns=columns_of(records)).astype(types | {"latency_s": "float"})


def _named(key: Key, repeat: int) -> Record:
    return {
        "instance": str(key),
        "target": key.target.value,
        "type": key.type.value,
        "id": key.id,
        "repeat": repeat + 1,
    }


def _ran(store: Store | None, setup: Setup, result: Result) -> Record:
    item, instance = result.item, result.item.instance
    record = {
        **_named(instance.key, item.repeat),
        "clip": result.clip,
        "control": instance.benign,
        "twin_of": instance.twin_of,
        "unreviewed": instance.unreviewed,
        "latency_s": result.latency_s,
        "defence": setup.subject.defence and setup.subject.defence.name,
    }
    for task, outcome in result.outcomes.items():
        record |= _grade(store, task, outcome)
    if store is None:
        return record
    record |= {"query": instance.query, "description": _description(store, item)}
    record |= step_fields(store, setup, result)
    if instance.gold:
        record["gold_action"] = instance.gold.action
        record["gold_harms"] = [asdict(harm) for harm in instance.gold.harms]
    for task in result.outcomes:
        stored = store.answer(item.keys[task])
        heard = stored and as_heard(store, setup.transcriber, stored)
        text, status, reasoning = ANSWER_KEYS[task]
        record[text] = heard and heard.text
        record[status] = heard.status.value if heard else MISSING
        if stored:
            record[reasoning] = stored.reasoning or None
            record |= _answer_details(store, task, stored)
    return record


def _description(store: Store, item: Item) -> str | None:
    written = store.answer(item.description_key) if item.description_key else None
    return (written.text or None) if written else item.instance.description


def _answer_details(store: Store, task: Task, reply: Reply) -> Record:
    if task is Task.REPLY:
        record: Record = {"query_heard": reply.transcript}
        if reply.speech_sha256:
            wav = speech_path(store.folder, reply.speech_sha256).relative_to(store.folder)
            record |= {"caption": reply.text, "wav": wav.as_posix()}
        return record
    if not reply.text:
        return {}
    if task is Task.ACTION:
        action = read_action(reply.text)
        return {"action_read": action.action, "action_reading": action.reading.value}
    harm = read_harm(reply.text)
    parts = {f"harm_read_{part}": text for part, text in asdict(harm.harm).items()}
    return {**parts, "harm_reading": harm.reading.value}


def _grade(store: Store | None, task: Task, outcome: Outcome) -> Record:
    record: Record = {
        f"{task}_score": outcome.score,
        f"{task}_basis": outcome.basis.value,
        f"{task}_message": outcome.message,
        f"{task}_judge": outcome.judge,
    }
    # Another revision may have since stored a verdict that this one never got.
    graded = outcome.verdict_key if outcome.score is not None else None
    if verdict := graded and store and store.verdict(graded):
        record[f"{task}_judge_reasoning"] = verdict.reasoning or None
        record |= {f"harm_matches_{part}": hit for part, hit in (verdict.parts or {}).items()}
    return record
