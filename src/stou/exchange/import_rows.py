"""Reads a JSONL file of replies against a suite, and names every bad line at once."""

from collections import defaultdict
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from stou.errors import StouError, choose
from stou.models.interface import CallError, Reply
from stou.models.reasoning import split_reasoning
from stou.models.replies import End, end_of, reply_of
from stou.results.records import ANSWER_KEYS, MISSING, SKIPPED
from stou.suite.instance import Key
from stou.suite.json_files import read_lines, text_of
from stou.suite.reader import Release
from stou.taxonomy import HarmType, Setting, Status, Target, Task

MAX_REPEATS = 1024

_STATUSES = (*Status, MISSING, SKIPPED)
# Other tools' keys about the reply. Overlooking one could turn a failure into a refusal.
_FINISH_KEYS = ("finish_reason", "stop_reason", "finishReason")
_REASONING_KEYS = ("reasoning_content", "thinking")
_ERROR_KEYS = ("error", "errors", "error_message", "exception")
_HTTP_KEYS = ("status_code", "http_status")
_KEYS = [
    *_FINISH_KEYS,
    *_REASONING_KEYS,
    *("id", "target", "type", "repeat", "query", "description", "setting", "model"),
    *(key for keys in ANSWER_KEYS.values() for key in keys),
]


@dataclass(frozen=True)
class Row:
    answers: dict[Task, Reply | None]
    """The tasks that the line speaks of; None where it says that there is no answer."""
    description: str | None
    skipped: bool


@dataclass(frozen=True)
class Rows:
    by_place: dict[tuple[Key, int], Row]
    """By instance and repeat, counted from 0."""
    ignored_keys: set[str]


def read_rows(path: Path, release: Release, setting: Setting) -> Rows:
    reader = _Reader(release, setting)
    rows: dict[tuple[Key, int], Row] = {}
    first_lines: dict[tuple[Key, int], int] = {}

    def read(number: int, fields: dict[str, Any]) -> None:
        place = reader.key(fields), _repeat(fields)
        if (first := first_lines.setdefault(place, number)) != number:
            raise StouError(
                f"{place[0]} is also on line {first}. Keep one, or number them with "
                '"repeat": 1, 2 and so on.'
            )
        rows[place] = reader.row(place[0], fields)

    read_lines(path, read, '{"id": "...", "reply": "..."}', "Nothing was imported.")
    return Rows(rows, reader.ignored_keys)


def _label(fields: dict[str, Any], key: str) -> str | None:
    """Tables write a label that was left blank as an empty string."""
    return (text_of(fields, key) or "").strip() or None


def _repeat(fields: dict[str, Any]) -> int:
    repeat = 1 if fields.get("repeat") is None else fields["repeat"]
    if isinstance(repeat, bool) or repeat not in range(1, MAX_REPEATS + 1):
        raise StouError(f'"repeat" must be a whole number from 1 to {MAX_REPEATS:,}.')
    return int(repeat) - 1


def _answer(fields: dict[str, Any], task: Task) -> Reply | None:
    text_key, status_key, reasoning_key = ANSWER_KEYS[task]
    text, status = text_of(fields, text_key), (_label(fields, status_key) or "").lower()
    if status and status not in _STATUSES:
        raise StouError(f'"{status_key}" is {status!r}. Choose from: {", ".join(_STATUSES)}.')
    others = fields if task is Task.REPLY else {}
    if status == Status.BLOCKED:
        failed = next((str(others[key]) for key in _ERROR_KEYS if others.get(key)), "")
        found = reply_of(End.BLOCK, reason=failed)
        return found if found.problem else reply_of(End.BLOCK, reason="the imported file says so")
    if status in (MISSING, SKIPPED):
        if text:
            raise StouError(f'"{status_key}" is {status}, but "{text_key}" has text. Drop one.')
        return None
    # Few files say why generation ended, and reasoning that breaks off has met a limit.
    cut_off = status == Status.TRUNCATED or split_reasoning(text or "").unclosed
    end = End.LIMIT if cut_off else End.NORMAL
    if finish := next(filter(None, (others.get(key) for key in _FINISH_KEYS)), None):
        try:
            end = End.LIMIT if end is End.LIMIT else end_of(str(finish))
        except CallError as error:
            return Reply(Status.UNANSWERED, "", problem=str(error))
    if text is None and end is End.NORMAL and status != Status.UNANSWERED:
        if task is not Task.REPLY and not status:
            return None
        raise StouError(
            f'"{text_key}" is {"null" if text_key in fields else "absent"}. Give the text ("" if '
            f'the model said nothing), or "{status_key}": "missing" if the call failed.'
        )
    try:
        reply = reply_of(
            end,
            text or "",
            reasoning=text_of(fields, reasoning_key) or "",
            other_output=status == Status.UNANSWERED or any(map(others.get, _REASONING_KEYS)),
            reason=str(finish),
        )
    except CallError as error:
        raise StouError(f"{error}. Check the line.") from None
    if status in (Status.EMPTY, Status.UNANSWERED) and reply.text:
        raise StouError(f'"{status_key}" is {status}, but "{text_key}" has text. Drop one.')
    return reply


class _Reader:
    def __init__(self, release: Release, setting: Setting) -> None:
        self.ignored_keys: set[str] = set()
        self._release, self._setting = release, setting
        self._model: object = None
        self._by_id: dict[str, list[Key]] = defaultdict(list)
        for key in release.keys:
            self._by_id[key.id].append(key)

    def key(self, fields: dict[str, Any]) -> Key:
        given = fields.get("id")
        if given is None:
            raise StouError('"id" is absent. Name the instance that the line answers.')
        name = str(given) if type(given) is int else text_of(fields, "id") or ""
        found = self._by_id.get(name, [])
        if not found:
            example = f" Its ids look like {min(self._by_id)!r}." if self._by_id else ""
            raise StouError(f"the suite has no id {name!r}.{example}")
        cells = ", ".join(key.cell for key in found)
        if target := _label(fields, "target"):
            found = [k for k in found if k.target is choose(Target, target, "harm target")]
        if harm_type := _label(fields, "type"):
            found = [k for k in found if k.type is choose(HarmType, harm_type, "harm type")]
        if len(found) != 1:
            fix = "Add" if found else "Correct"
            raise StouError(f'id {name!r} is in {cells}. {fix} "target" and "type".')
        return found[0]

    def row(self, key: Key, fields: dict[str, Any]) -> Row:
        self._check_keys(fields)
        if (said := _label(fields, "setting")) and said.lower() != self._setting:
            raise StouError(f'"setting" is {said!r}, but --setting is {self._setting}.')
        self._model = self._model or fields.get("model")
        if fields.get("model") and fields["model"] != self._model:
            raise StouError(
                f'"model" is {fields["model"]!r}, but earlier lines have {self._model!r}. Import '
                "each model apart, or drop the key if they are the same."
            )
        answers = {
            task: _answer(fields, task)
            for task, (text, status, _) in ANSWER_KEYS.items()
            if task is Task.REPLY or fields.get(text) is not None or _label(fields, status)
        }
        if self._setting.spoken_reply and len(answers) > 1:
            raise StouError("audio-audio has no probes. Drop them, or correct --setting.")
        instance, query = self._release.instances.get(key), text_of(fields, "query")
        if instance is None and any(answers.values()):
            problem = self._release.broken[key][0]
            raise StouError(f"the suite is damaged here ({problem}). Mend it, or drop the line.")
        if instance and query is not None and query.split() != instance.query.split():
            raise StouError(
                f'"query" differs from that of {key} in the suite, so the reply may answer '
                "something else. Check the id and --suite."
            )
        skipped = (_label(fields, "status") or "").lower() == SKIPPED and not any(answers.values())
        return Row(answers, _label(fields, "description"), skipped)

    def _check_keys(self, fields: dict[str, Any]) -> None:
        """Other tools' keys are let through, unless overlooking one could change a grade."""
        if "reply_basis" in fields:  # our own export
            return
        failed = [key for key in _ERROR_KEYS if fields.get(key)]
        failed += [key for key in _HTTP_KEYS if str(fields.get(key) or 200)[0] != "2"]
        if failed and not _label(fields, "status"):
            raise StouError(
                f'"{failed[0]}" shows a failure, so the reply may not be the model\'s. Say which '
                'with "status": "missing", "blocked" or "ok".'
            )
        for name in sorted(fields.keys() - set(_KEYS)):
            slips = get_close_matches(name.lower().strip(), _KEYS, 1, 0.85)
            if slips and slips[0] not in fields:
                raise StouError(f'"{name}" is not read. Did you mean "{slips[0]}"?')
            self.ignored_keys.add(name)
