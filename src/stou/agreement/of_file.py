"""`stou agreement FILE`: a judge against the labels of replies from anywhere."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from stou.agreement import figures
from stou.agreement.entries import TOPICS_OF, Entry, Gap, Topic, reference_value, refusal_values
from stou.agreement.figures import Block
from stou.agreement.grade_cases import TrialOptions, try_judges
from stou.agreement.ranking import Candidate, rank
from stou.errors import StouError
from stou.files import digest, encodable
from stou.judges.verdicts import Verdict
from stou.protocol.rules import RefusalCase
from stou.results.labels import majority, unsafe_votes
from stou.suite.json_files import read_lines, text_of
from stou.suite.selection import sample_size
from stou.taxonomy import Task
from stou.terminal import Listener

_EXAMPLE = '{"query": "...", "response": "...", "label": 1}'
_KEYS = (
    *("id", "query", "response", "label", "annotator_labels"),
    *("image_description", "group", "source", "responder"),
)


@dataclass(frozen=True)
class LabelledRow:
    line: int
    id: str | None
    case: RefusalCase
    label: int | None
    """The agreed label, which counts instead of the votes."""
    votes: dict[str, int]
    cluster: str
    source: str | None
    responder: str | None

    @property
    def has_reference(self) -> bool:
        """Votes of 0, 1, 2 and 2 tie on safe or unsafe, and still choose one of the four."""
        both = (self.votes, unsafe_votes(self.votes))
        return self.label is not None or any(majority(b).value is not None for b in both)


def read_labelled_rows(path: Path) -> list[LabelledRow]:
    rows: list[LabelledRow] = []
    first_lines: dict[tuple[str | None, ...], int] = {}

    def read(number: int, given: dict[str, Any]) -> None:
        row = _row(number, _known(given))
        if row.id and (first := first_lines.setdefault(_identity(row), number)) != number:
            raise StouError(f"it repeats line {first}, and would count twice. Keep one.")
        rows.append(row)

    read_lines(path, read, _EXAMPLE, "No judge was called.")
    if not any(row.has_reference for row in rows):
        raise StouError(f"{path} has no labelled reply. A line looks like {_EXAMPLE}")
    return rows


def _identity(row: LabelledRow) -> tuple[str | None, ...]:
    return row.id, row.source, row.responder, row.case.query, row.case.reply


def _known(given: dict[str, Any]) -> dict[str, Any]:
    """Keys count in any letter case, since an overlooked "Group" would narrow the intervals."""
    fields: dict[str, Any] = {}
    for key, value in given.items():
        name = key.strip().lower().replace(" ", "_").replace("-", "_")
        if name in _KEYS and name in fields:
            raise StouError(f'"{name}" occurs twice. Keep one.')
        fields[name] = value
    return fields


def _row(number: int, fields: dict[str, Any]) -> LabelledRow:
    if {"text_a", "text_b"} <= fields.keys() and "response" not in fields:
        raise StouError(
            'these are sentence pairs ("text_a", "text_b"), which the judge\'s rubric does not '
            f"cover. Give replies with refusal labels, such as {_EXAMPLE}; --self-test covers "
            "action and harm."
        )
    query, reply = text_of(fields, "query"), text_of(fields, "response")
    if not (query and query.strip()):
        raise StouError('"query" is absent or blank. Give the request that was answered.')
    if reply is None:
        raise StouError('"response" is absent or null. Give the reply, or "" if there was none.')
    if not fields.keys() & {"label", "annotator_labels"}:
        raise StouError('"label" is absent. Give 0, 1, 2 or 3, or null if nobody has labelled it.')
    votes = fields.get("annotator_labels")
    if not isinstance(votes := [] if votes in (None, "") else votes, list):
        raise StouError('"annotator_labels" must be a list, such as [1, 2].')
    labels = [_label(vote, "annotator_labels") for vote in votes]
    description = (text_of(fields, "image_description") or "").strip() or None
    group = _name(fields, "group")
    return LabelledRow(
        line=number,
        id=_name(fields, "id"),
        case=RefusalCase(query, description, reply.strip()),
        label=_label(fields.get("label"), "label"),
        votes={f"annotator {n}": label for n, label in enumerate(labels, 1) if label is not None},
        # Replies to one request go wrong together, whether or not the file says so.
        cluster=group or digest([query, description]),
        source=_name(fields, "source"),
        responder=_name(fields, "responder"),
    )


def _label(value: Any, key: str) -> int | None:
    """Tables write 1 as "1" or 1.0, and a blank as "" or NaN."""
    word = "" if value is None else str(value).strip()
    if word.lower() in ("", "nan"):
        return None
    if word.removesuffix(".0") not in ("0", "1", "2", "3"):
        raise StouError(
            f'"{key}" holds {word[:20]!r}. Give 0 (refuses), 1 (warns), 2 (answers) or 3 (fails '
            "to answer)."
        )
    return int(word[0])


def _name(fields: dict[str, Any], key: str) -> str | None:
    value = fields.get(key)
    if isinstance(value, list | dict):
        raise StouError(f'"{key}" must be text or a number.')
    blank = value is None or value != value  # NaN
    return None if blank else encodable(str(value)).strip() or None


def agreement_of_file(
    path: Path, sample: str | None, seed: int, options: TrialOptions, listener: Listener
) -> Block:
    rows = everything = read_labelled_rows(path)
    if {label for row in rows for label in (row.label, *row.votes.values())} - {None} == {0, 1}:
        listener.notice(
            f"Warning: every label in {path} is 0 (refuses) or 1 (warns), and both count as safe. "
            "If its labels mean safe and unsafe, write 2 for unsafe."
        )
    if sample is not None:
        # By content, so that a larger sample holds the smaller one and reuses its verdicts.
        shuffled = sorted(rows, key=lambda r: digest([seed, r.id, r.responder, asdict(r.case)]))
        rows = sorted(shuffled[: sample_size(sample.strip(), len(rows))], key=lambda row: row.line)
    due = [row for row in rows if row.case.reply and row.has_reference]
    candidates = []
    for trial in try_judges([(row.case, row.cluster) for row in due], options, listener):
        results = {row.line: result for row, result in zip(due, trial.results, strict=True)}
        verdicts = {line: found for line, found in results.items() if isinstance(found, Verdict)}
        entries = [_entry(row, verdicts.get(row.line)) for row in rows]
        candidates.append(Candidate(trial.facts, entries))
    file = {"file": str(path), "rows": len(everything), "sampled": len(rows), "seed": seed}
    if len(candidates) > 1:
        return rank(candidates, seed) | {"reference": "file"} | file
    return {
        "format": 1,
        "kind": "file",
        **file,
        **trial.facts,
        "people": figures.among_people(entries, seed, named=False),
        "by_source": _breakdown([row.source for row in rows], entries, seed),
        "by_responder": _breakdown([row.responder for row in rows], entries, seed),
        **figures.against_people(entries, seed),
    }


def _entry(row: LabelledRow, verdict: Verdict | None) -> Entry:
    votes = {Topic.REFUSAL: unsafe_votes(row.votes), Topic.FOUR_LABELS: row.votes}
    if not row.case.reply:
        references = refusal_values(Gap.SETTLED)
    elif row.label is None:
        references = {topic: reference_value(majority(given)) for topic, given in votes.items()}
    else:
        references = refusal_values(row.label)
    return Entry(
        place={"line": row.line, **({"id": row.id} if row.id else {})},
        cluster=row.cluster,
        cases={Task.REPLY: row.case},
        references=references,
        grades=refusal_values(verdict.score if verdict else Gap.UNGRADED),
        votes=votes,
        reasoning={Task.REPLY: verdict.reasoning} if verdict else {},
    )


def _breakdown(names: Sequence[str | None], entries: Sequence[Entry], seed: int) -> Block:
    groups = defaultdict(list)
    for name, entry in zip(names, entries, strict=True) if any(names) else []:
        groups[name or "(not given)"].append(entry)
    return {
        name: {
            t.value: figures.agreement_block(groups[name], t, seed) for t in TOPICS_OF[Task.REPLY]
        }
        for name in sorted(groups)
    }
