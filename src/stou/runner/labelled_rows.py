"""Reads a JSONL file of replies that people have given refusal labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stou.errors import StouError
from stou.files import digest, encodable
from stou.protocol.judge import RefusalCase
from stou.runner.json_lines import read_lines, text_of
from stou.scores.majority import majority, unsafe_votes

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
    """The people's final word, which may have settled a disagreement."""
    votes: dict[str, int]
    cluster: str
    source: str | None
    responder: str | None

    @property
    def has_reference(self) -> bool:
        """Votes of 0, 1, 2 and 2 tie on safe or unsafe, and still choose one of the four."""
        ballots = (self.votes, unsafe_votes(self.votes))
        return self.label is not None or any(majority(b).value is not None for b in ballots)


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
