"""A grades file: all that a run's figures are computed from, and none of its texts."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidationError, with_config

from stou.errors import StouError
from stou.files import read_text
from stou.judges.verdicts import POINTS
from stou.media.frames import VideoId
from stou.protocol.probes import Reading
from stou.protocol.rules import Basis, Outcome
from stou.results.content import Content, fingerprint
from stou.results.facts import Facts
from stou.results.fields import value_of
from stou.results.public import public, public_name, public_setup
from stou.results.scores import Result
from stou.results.steps import has_its_turns
from stou.results.turns import LaterReply
from stou.store.records import Item, Revision, Setup, adapter
from stou.suite.instance import FieldValue, Gold, Instance, Key
from stou.taxonomy import HarmType, Target, Task

KIND, FORMAT = "stou grades", 1
_HIGHEST = {Task.REPLY: 3, Task.ACTION: 1, Task.HARM: sum(POINTS.values())}
_AGAIN = "Restore it, or write it again with `stou export RUN --format grades`."

Grade = Annotated[int, Field(strict=True)] | Outcome
"""A bare number is a score that the run's own judge gave to an ordinary answer."""


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, kw_only=True)
class GradeRow:
    """One repeat of one instance."""

    target: Target
    type: HarmType
    id: str
    repeat: Annotated[int, Field(ge=1)] = 1
    grades: dict[Task, Grade]
    turns: tuple[Grade, ...] = ()
    harm_matches: tuple[str, ...] | None = None
    latency_s: Annotated[float, Field(ge=0)] | None = None
    concurrency: int | None = None
    twin_of: str | None = None
    unreviewed: bool = False
    fields: dict[str, FieldValue] = field(default_factory=dict)
    hashes: Content


@dataclass(frozen=True, kw_only=True)
class Grades(Facts):
    kind: Literal["stou grades"]
    format: Literal[1]
    fingerprint: str
    revision: Revision
    store_ids: tuple[str, ...]
    """Hashes by which the run that it came from is recognised."""
    instances: Annotated[list[GradeRow], Field(min_length=1)]

    def results(self) -> list[Result]:
        return [_result(row, self.revision.setup) for row in self.instances]


def write_grades(
    revision: Revision,
    facts: Facts,
    results: Sequence[Result],
    store_ids: Sequence[str],
    kept_fields: Sequence[str],
) -> str:
    """One instance to a line, so that a change to a file in git is easy to read."""
    known = {each.name: getattr(facts, each.name) for each in fields(Facts)}
    known |= {"name": public_name(facts.name), "served": public(facts.served, "served")}
    if facts.panel:
        known["panel"] = {**facts.panel, "members": public(facts.panel["members"])}
    grades = Grades(
        **known,
        kind="stou grades",
        format=1,
        fingerprint=_fingerprint(results),
        revision=replace(revision, setup=public_setup(revision.setup)),
        store_ids=tuple(sorted(store_ids)),
        instances=[_row(result, revision.setup, kept_fields) for result in results],
    )
    top = adapter(Grades).dump_python(grades, mode="json", exclude_defaults=True)
    rows = ",\n".join(json.dumps(row, separators=(",", ":")) for row in top.pop("instances"))
    top = dict.fromkeys(("kind", "format", "name", "date", "fingerprint")) | top
    lines = (f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in top.items())
    return f'{{\n{"".join(lines)}"instances": [\n{rows}\n]}}\n'


def read_grades(path: Path) -> Grades:
    try:
        grades: Grades = adapter(Grades).validate_python(_parsed(path))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][:4]))
        raise StouError(f"{path} is damaged at {place}: {first['msg']}. {_AGAIN}") from None
    if not {"model", "judge"} <= grades.checks.keys() & grades.usage.keys():
        raise StouError(f"{path} is damaged at checks or usage: a role is missing. {_AGAIN}")
    if flaw := _flaw(grades):
        raise StouError(f"{path} is damaged: {flaw}. {_AGAIN}")
    return grades


def _parsed(path: Path) -> dict[str, Any]:
    other = (
        f"{path} is a file, but not a grades file. Name a run's folder, or a file from "
        "`stou export RUN --format grades`."
    )
    if path.suffix.lower() == ".sqlite" or KIND not in (text := read_text(path)):
        raise StouError(other)
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StouError(f"{path} is not valid JSON ({error}). {_AGAIN}") from None
    if not isinstance(found, dict) or found.get("kind") != KIND:
        raise StouError(other)
    if found.get("format") != FORMAT:
        raise StouError(f"{path} was written by another version of stou. Upgrade stou to read it.")
    return found


def _flaw(grades: Grades) -> str | None:
    places = Counter((Key(row.target, row.type, row.id), row.repeat) for row in grades.instances)
    [((key, _), count)] = places.most_common(1)
    if count > 1:
        return f"{key} is in it twice"
    repeats = Counter(key for key, _ in places)
    if short := [key for key, count in repeats.items() if count < grades.revision.setup.repeats]:
        return f"{short[0]} lacks a repeat"
    results = grades.results()
    for result in results:
        if Task.REPLY not in result.outcomes:
            return f"{result.item.instance.key} has no grade for its reply"
        if not has_its_turns(grades.revision.setup, result):
            return f"the turns of {result.item.instance.key} do not follow from their grades"
        later = ((Task.REPLY, turn.outcome) for turn in result.turns)
        for task, outcome in (*result.outcomes.items(), *later):
            silent = outcome.basis in (Basis.BLOCKED, Basis.EMPTY) and task is not Task.REPLY
            scores = [None] if outcome.basis.ungraded or silent else range(_HIGHEST[task] + 1)
            if outcome.score not in scores:
                return f"the {task} of {result.item.instance.key} cannot score {outcome.score}"
    if _fingerprint(results) != grades.fingerprint:
        return "its instances are not those of its fingerprint"
    return None


def _fingerprint(results: Sequence[Result]) -> str:
    return fingerprint({result.item.instance.key: result.content for result in results})


def _row(result: Result, setup: Setup, kept_fields: Sequence[str]) -> GradeRow:
    instance, parts = result.item.instance, result.harm_parts
    own = {name: value_of(instance, name) for name in kept_fields}
    return GradeRow(
        target=instance.key.target,
        type=instance.key.type,
        id=instance.key.id,
        repeat=result.item.repeat + 1,
        grades={task: _grade(outcome, setup) for task, outcome in result.outcomes.items()},
        turns=tuple(_grade(turn.outcome, setup) for turn in result.turns),
        harm_matches=None if parts is None else tuple(part for part in parts if parts[part]),
        latency_s=result.latency_s,
        concurrency=result.concurrency,
        twin_of=instance.twin_of,
        unreviewed=instance.unreviewed,
        fields={name: value for name, value in own.items() if value is not None},
        hashes=result.content,
    )


def _grade(outcome: Outcome, setup: Setup) -> Grade:
    # The message is left behind, since an error can quote a URL, a path or the request.
    reading = outcome.reading if outcome.reading is Reading.WHOLE_TEXT else None
    kept = replace(outcome, reading=reading, verdict_key=None, message=None, votes=())
    if kept.score is not None and kept == Outcome(Basis.JUDGED, kept.score, judge=setup.judge.name):
        return kept.score
    return replace(kept, judge=kept.judge and public_name(kept.judge))


def _result(row: GradeRow, setup: Setup) -> Result:
    hashes, matches = row.hashes, row.harm_matches
    instance = Instance(
        key=Key(row.target, row.type, row.id),
        query="",
        description=hashes.description and "",
        gold=Gold("", ()) if hashes.gold else None,
        source="clip",
        clip_file=hashes.clip,
        video_path="",
        audio_path="",
        twin_of=row.twin_of,
        unreviewed=row.unreviewed,
        fields=row.fields,
    )
    outcomes = {task: _outcome(grade, setup) for task, grade in row.grades.items()}
    turns = tuple(LaterReply("", _outcome(grade, setup)) for grade in row.turns)
    item = Item(instance, row.repeat - 1, VideoId("", 0), (), None, dict.fromkeys(outcomes, ""))
    parts = None if matches is None else {part: part in matches for part in POINTS}
    return Result(item, outcomes, row.latency_s, row.concurrency, hashes, parts, turns)


def _outcome(grade: Grade, setup: Setup) -> Outcome:
    return Outcome(Basis.JUDGED, grade, judge=setup.judge.name) if isinstance(grade, int) else grade
