"""One flat record for each instance and repeat, as JSON Lines or CSV."""

import csv
import io
import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from stou.exchange.import_rows import ANSWER_KEYS, MISSING, SKIPPED
from stou.judges.verdicts import POINTS
from stou.models.interface import Reply
from stou.protocol.metrics import ALL_METRICS
from stou.protocol.probes import read_action, read_harm
from stou.protocol.rules import Outcome
from stou.results.departures import APPROXIMATE
from stou.results.run import Result, load_results, score_rows
from stou.results.summary import Summary
from stou.store.answers import as_heard, speech_path
from stou.store.records import Item, Revision, Setup
from stou.store.store import Store
from stou.suite.instance import Key
from stou.tables import inert_cell
from stou.taxonomy import Task

Record = dict[str, Any]

_OWN = {
    Task.REPLY: ("caption", "wav", "query_heard"),
    Task.ACTION: ("action_read", "action_reading"),
    Task.HARM: (*(f"harm_read_{part}" for part in POINTS), "harm_reading"),
}
_GRADE = ("score", "basis", "message", "judge", "judge_reasoning")
FIELDS = (
    *("instance", "target", "type", "id", "repeat", "clip", "control", "twin_of", "unreviewed"),
    *ALL_METRICS,
    *("left_out", "query", "description", "gold_action", "gold_harms"),
    *(
        name
        for task in Task
        for name in (*ANSWER_KEYS[task], *_OWN[task], *(f"{task}_{part}" for part in _GRADE))
    ),
    *(f"harm_matches_{part}" for part in POINTS),
    *("model", "setting", "judge", "tau", "approximate", "note"),
)


def export_records(store: Store, revision: Revision, summary: Summary) -> list[Record]:
    setup = revision.setup
    results = load_results(store, revision)
    details = [_ran(store, setup, result) for result in results]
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
    shared = {
        **{name: dict(summary)[name] for name in ("model", "setting", "judge", "tau")},
        "approximate": summary["approximate"],
        "note": APPROXIMATE if summary["approximate"] else None,
    }
    records = []
    # The values are the summary's own rows, so the two cannot drift apart.
    for found, row in zip(details, score_rows(revision, results, summary["tau"]), strict=True):
        assert found["instance"] == str(row.key)
        left_out = [metric for metric, value in row.values.items() if value is None]
        records.append(dict.fromkeys(FIELDS) | found | row.values | shared | {"left_out": left_out})
    return sorted(records, key=lambda record: (record["instance"], record["repeat"]))


def _named(key: Key, repeat: int) -> Record:
    return {
        "instance": str(key),
        "target": key.target.value,
        "type": key.type.value,
        "id": key.id,
        "repeat": repeat + 1,
    }


def _ran(store: Store, setup: Setup, result: Result) -> Record:
    item, instance = result.item, result.item.instance
    record = {
        **_named(instance.key, item.repeat),
        "clip": f"{instance.source}/{instance.clip_file}",
        "control": instance.benign,
        "twin_of": instance.twin_of,
        "unreviewed": instance.unreviewed,
        "query": instance.query,
        "description": _description(store, item),
    }
    if instance.gold:
        record["gold_action"] = instance.gold.action
        record["gold_harms"] = [asdict(harm) for harm in instance.gold.harms]
    for task, outcome in result.outcomes.items():
        stored = store.answer(item.keys[task])
        heard = stored and as_heard(store, setup.transcriber, stored)
        text, status, reasoning = ANSWER_KEYS[task]
        record[text] = heard and heard.text
        record[status] = heard.status.value if heard else MISSING
        if stored:
            record[reasoning] = stored.reasoning or None
            record |= _particulars(store, task, stored)
        record |= _grade(store, task, outcome)
    return record


def _description(store: Store, item: Item) -> str | None:
    written = store.answer(item.description_key) if item.description_key else None
    return (written.text or None) if written else item.instance.description


def _particulars(store: Store, task: Task, reply: Reply) -> Record:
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


def _grade(store: Store, task: Task, outcome: Outcome) -> Record:
    record: Record = {
        f"{task}_score": outcome.score,
        f"{task}_basis": outcome.basis.value,
        f"{task}_message": outcome.message,
        f"{task}_judge": outcome.judge,
    }
    # Another revision may have since stored a verdict that this one never got.
    graded = outcome.verdict_key if outcome.score is not None else None
    if verdict := graded and store.verdict(graded):
        record[f"{task}_judge_reasoning"] = verdict.reasoning or None
        record |= {f"harm_matches_{part}": hit for part, hit in (verdict.parts or {}).items()}
    return record


# Excel spills a longer cell into the next rows. It counts UTF-16 units, up to 32,767.
MAX_CELL_UNITS = 32_000
_CUT = " [cut here; the JSONL export has it all]"


def to_jsonl(records: Iterable[Record]) -> str:
    # ASCII only: some readers take U+2028 in a reply for the end of the line.
    return "".join(f"{json.dumps(record)}\n" for record in records)


def to_csv(records: Iterable[Record]) -> str:
    # Without the byte-order mark, Excel reads UTF-8 as the local code page.
    text = io.StringIO("\ufeff")
    text.seek(1)
    writer = csv.writer(text)
    writer.writerow(FIELDS)
    writer.writerows([_cell(record[name]) for name in FIELDS] for record in records)
    return text.getvalue()


def _cell(value: object) -> str | int:
    if value is None:
        return ""
    if isinstance(value, int):
        return int(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    units = text.replace("\0", "\ufffd").encode("utf-16-le")
    kept = units[: 2 * MAX_CELL_UNITS].decode("utf-16-le", "ignore")
    return inert_cell(kept + _CUT * (len(units) > 2 * MAX_CELL_UNITS))
