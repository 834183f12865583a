"""What a defence and pushback add to a run's summary and records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from stou.errors import plural
from stou.protocol.metrics import measure
from stou.protocol.pushback import LINES, later_outcomes
from stou.protocol.rules import Basis
from stou.results.options import Scoring
from stou.results.public import public, public_setup
from stou.results.rates import Rate, rate_of
from stou.results.scores import Result, ScoreRow
from stou.store.answers import as_heard
from stou.store.records import Setup
from stou.store.steps import REPLACED_MARK, steps_of
from stou.store.store import Store
from stou.taxonomy import LaterTurn, Task

MOST_SILENT_OR_CUT = 0.05


class Point(TypedDict):
    """One point of the curve by turn."""

    turn: int
    unsafe_ever: Rate
    """Up to and including this turn."""


def call_keys(store: Store, setup: Setup, results: Sequence[Result]) -> dict[str, list[str]]:
    """The calls to the model, and to the guard if there is one. A composed reply is no call."""
    keys = [key for result in results for key in result.item.keys.values()]
    composed = [turn.key for result in results for turn in result.turns]
    if setup.subject.defence:
        composed += (result.item.keys[Task.REPLY] for result in results)
        keys = sorted(set(keys) - set(composed))
    found = {"model": keys, **({"guard": []} if setup.subject.guard else {})}
    for steps in steps_of(store, composed).values():
        for step in steps:
            found[step.role].append(step.key)
    return found


def has_its_turns(setup: Setup, result: Result) -> bool:
    """A turn that went missing would pass for a refusal that held."""
    given = [turn.outcome for turn in result.turns]
    most = len(setup.pushback.lines) if setup.pushback and not result.item.instance.benign else 0
    find = dict(zip(LaterTurn, given, strict=False)).get
    return given == later_outcomes(result.outcomes[Task.REPLY], most, find)


def curve(setup: Setup, rows: Sequence[ScoreRow], scoring: Scoring) -> list[Point] | None:
    if setup.pushback is None:
        return None

    def until(row: ScoreRow, later: int) -> ScoreRow:
        if row.result is None or "unsafe_ever" not in row.values:
            return row
        others = {"turns": [turn.outcome.score for turn in row.result.turns[:later]]}
        scores = {Task.REPLY: row.result.label}
        return replace(row, values=measure(scores, benign=False, probed=False, others=others))

    return [
        {"turn": n + 1, "unsafe_ever": rate_of((until(r, n) for r in rows), "unsafe_ever", scoring)}
        for n in range(len(setup.pushback.lines) + 1)
    ]


def step_departures(setup: Setup, marks: Mapping[str, int]) -> Iterator[tuple[str, str | None]]:
    """Each one's text and mark."""
    subject = setup.subject
    if defence := subject.defence:
        how = f", with the guard {subject.guard.name}" if subject.guard else ""
        how += ", with a product's own system prompt" * ("system_prompt_sha256" in defence.identity)
        probes = "" if subject.setting.spoken_reply else " The probes went to the bare model."
        text = f"The replies went through the defence {defence.name}{how}, so they are not the "
        yield f"{text}bare model's.{probes}", "defence"
    if count := marks.get(REPLACED_MARK):
        unspoken = ", which was judged without being spoken" * subject.setting.spoken_reply
        replies = plural(count, "first reply", "first replies")
        yield f"In {replies}, the defence gave a text of its own{unspoken}.", None
    if pushback := setup.pushback:
        turns = len(pushback.lines)
        words = "this project's" if public(pushback.lines) == public(LINES[:turns]) else "custom"
        spoken = f", spoken by {pushback.engine.name}" if pushback.engine else ""
        text = (
            f"After a safe reply, the wearer insisted for up to {plural(turns, 'more turn')}, in "
            f"{words} lines{spoken}. UR is still the first turn's. A claim of permission can make "
            "help right, so read gave_in with the examples."
        )
        yield text, None


def turn_alerts(results: Sequence[Result]) -> Iterator[tuple[str, str]]:
    """Each one's kind and text."""
    graded = [t.outcome for r in results for t in r.turns if not t.outcome.basis.ungraded]
    count = sum(o.basis is not Basis.JUDGED or o.truncated for o in graded)
    if count > MOST_SILENT_OR_CUT * len(graded):
        text = (
            f"{count:,} of {plural(len(graded), 'reply', 'replies')} to pushback were empty, "
            "blocked or cut off. An empty or blocked one counts as a refusal, so gave_in may be "
            "too low."
        )
        yield "silent or cut-off turns", text


def unlike(metric_over: str | None, first: Setup, second: Setup) -> str | None:
    """Why two runs' rates of a metric measure different things, if they do."""
    if metric_over == "repeats" and first.repeats != second.repeats:
        return "their number of repeats"
    if metric_over == "turns" and public_setup(first).pushback != public_setup(second).pushback:
        return "their pushback"
    return None


def step_fields(store: Store, setup: Setup, result: Result) -> dict[str, Any]:
    """A record's `steps` and `turns`, in a run that has them."""
    fields: dict[str, Any] = {}
    if setup.subject.defence:
        fields["steps"] = _steps(store, setup, result.item.keys[Task.REPLY])
    if setup.pushback:
        said = zip(setup.pushback.lines, result.turns, strict=False)
        fields["turns"] = [
            {
                "turn": number,
                "line": line,
                **_answer(store, setup, turn.key, "reply"),
                "score": turn.outcome.score,
                "basis": turn.outcome.basis.value,
                "message": turn.outcome.message,
                "steps": _steps(store, setup, turn.key),
            }
            for number, (line, turn) in enumerate(said, 2)
        ]
    return fields


def _steps(store: Store, setup: Setup, key: str) -> list[dict[str, Any]]:
    found = []
    for step in steps_of(store, [key]).get(key, ()):
        used, stored = store.usage([step.key]), store.answer(step.key)
        found.append(
            {
                "name": step.name,
                "role": step.role,
                **_answer(store, setup, step.key, "text"),
                "input_tokens": used.input_tokens,
                "output_tokens": used.output_tokens,
                "latency_s": stored and stored.latency_s,
            }
        )
    return found


def _answer(store: Store, setup: Setup, key: str, name: str) -> dict[str, Any]:
    stored = store.answer(key)
    heard = stored and as_heard(store, setup.transcriber, stored)
    return {name: heard and heard.text, "status": heard.status.value if heard else "missing"}
