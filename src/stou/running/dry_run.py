"""`--dry-run`: the calls that a run would make, their cost, and one of them in full."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

from stou.calls.budget import Amounts, Budget, amounts_of
from stou.calls.caller import Caller
from stou.calls.prices import price_basis
from stou.errors import StouError, plural
from stou.judges.interface import TASKS
from stou.media.audio import AudioId
from stou.media.frames import VideoId
from stou.models.interface import CallError, Usage
from stou.protocol.questions import Question
from stou.protocol.rules import Basis
from stou.running.defence import GuardChecks
from stou.running.execute import Asking, Execution
from stou.running.judge_check import check_calls
from stou.running.progress import RunProgress
from stou.running.requests import calls_of, role_of
from stou.store.steps import steps_of
from stou.taxonomy import LaterTurn, Task, task_of

Span = tuple[float, float]
"""Low and high."""

# Rough spans, for a run that has measured nothing yet. A frame's tokens depend on the model far
# more than on the frame, and reasoning can exceed the high end of an answer.
FRAME_TOKENS: Span = (64, 1500)
SPEECH_TOKENS: Span = (50, 400)
ANSWER_TOKENS: Span = (10, 800)
CHARS_PER_TOKEN = 4
# Fewer calls than this say too little about the rest.
LEAST_MEASURED = 10
NOTHING_SENT = "Dry run: nothing was sent, and no run was changed."
# The outcomes of a dry run's calls that stopped short of the judge.
_BEFORE_JUDGE = (
    Basis.CALL_FAILED,
    Basis.DEFENCE_FAILED,
    Basis.DESCRIBER_FAILED,
    Basis.TRANSCRIPTION_FAILED,
)


@dataclass(frozen=True)
class Workload:
    """One role's calls, each as the rough span of its input tokens."""

    name: str
    due: Sequence[Span]
    stored: Sequence[Span]
    used: Usage
    """By the stored calls."""

    @property
    def measured(self) -> bool:
        return len(self.stored) >= LEAST_MEASURED and self.used != Usage()

    def tokens(self) -> list[Usage]:
        """At the low end and at the high end."""
        calls = len(self.due)
        if self.measured:
            # By size, since the clips still to come may be longer than those that ran.
            read = sum(map(sum, self.due)) / sum(map(sum, self.stored))
            scaled = {
                name: round(count * (calls / len(self.stored) if "output" in name else read))
                for name, count in asdict(self.used).items()
            }
            return [Usage(**scaled)] * 2
        return [
            Usage(round(sum(span[end] for span in self.due)), round(ANSWER_TOKENS[end] * calls))
            for end in (0, 1)
        ]


def question_span(question: Question, frames: int) -> Span:
    parts = question.parts
    text = text_span((question.system or "") + "".join(p for p in parts if isinstance(p, str)))
    frames *= sum(isinstance(part, VideoId) for part in parts)
    sounds = sum(isinstance(part, AudioId) for part in parts)
    low, high = (text[e] + frames * FRAME_TOKENS[e] + sounds * SPEECH_TOKENS[e] for e in (0, 1))
    return low, high


def text_span(text: str, *, with_answer: bool = False) -> Span:
    tokens = len(text) / CHARS_PER_TOKEN
    low, high = ANSWER_TOKENS if with_answer else (0, 0)
    return tokens + low, tokens + high


def estimate(workloads: dict[str, Workload], other_calls: int, budget: Budget) -> dict[str, Any]:
    """Each figure is a pair, low and high, which are equal where the run has measured them.

    `other_calls` take few tokens or none, but count against a budget of calls.
    """
    ends: list[list[Amounts]] = [[amounts_of(other_calls, Usage(), None)] for _ in range(2)]
    roles = {}
    for role, work in workloads.items():
        price, tokens = budget.prices.get((role, work.name)), work.tokens()
        for end, usage in zip(ends, tokens, strict=True):
            end.append(amounts_of(len(work.due), usage, price))
        roles[role] = {
            "measured": work.measured,
            "input_tokens": [usage.input_tokens for usage in tokens],
            "output_tokens": [usage.output_tokens for usage in tokens],
            "money": [price.of(usage) for usage in tokens] if price else None,
            "price_basis": price_basis([price]) if price else None,
        }
    budgets = {
        unit: {"limit": limit, "needed": [sum(part[unit] for part in end) for end in ends]}
        for unit, limit in budget.limits.items()
    }
    return {"roles": roles, "budget": budgets}


def dry_run(caller: Caller, progress: RunProgress, asking: Asking) -> dict[str, Any]:
    """Does the run with a caller that counts calls instead of making them."""
    Execution(caller, progress, replace(asking, checks=None), check_judge=False).run()
    due, model = caller.due, caller.roles.models["model"]
    unanswered = [
        task_of(call)
        for (_, call), outcome in progress.outcomes.items()
        if outcome.basis in _BEFORE_JUDGE
    ]
    to_judge = {
        role: unanswered + [TASKS[type(case)] for case in due[role].values() if case]
        for role in caller.roles.judges
    }
    spoken = max(len(unanswered), len(due["model"]) + len(due["transcriber"]))
    transcripts = spoken * ("transcriber" in caller.roles.models)
    other_calls = transcripts + len(due["engine"])
    if asking.checks and (roles := [role for role in ("model", "describer") if due[role]]):
        other_calls += asking.checks.usual_calls(roles).total() + check_calls(caller)
    if asking.checks and due["guard"]:
        senses = [*asking.composer.assistant.guard_senses]
        of_guard = GuardChecks(caller, asking.checks.setting, senses, asking.checks.fps)
        other_calls += of_guard.usual_calls(["guard"]).total()

    workloads = _asking_workloads(caller, progress, asking)
    for role, judge in caller.roles.judges.items():
        if not judge.free:
            workloads[role] = _judging_workload(caller, progress, role, to_judge[role])
    calls = ((item, task, key) for item in progress.items for task, key in item.keys.items())
    first = progress.items[0], Task.REPLY
    item, task = next(((item, task) for item, task, key in calls if key in due["model"]), first)
    item, question = asking.composer.example or (item, asking.requests.question(item, task))
    try:
        preview = model.preview(asking.requests.load(item, question))
    except CallError as error:
        raise StouError(f"{model.info.name} cannot take this request: {error}.") from None
    return {
        "model": model.info.name,
        "judge": caller.judge.info.name,
        "instances": len({item.instance.key for item in progress.items}),
        "clips": len({item.video for item in progress.items}),
        "calls": {
            "model": len(due["model"]),
            "describer": len(due["describer"]),
            "guard": len(due["guard"]),
            "engine": len(due["engine"]),
            "transcriber_at_most": transcripts,
            "judge_at_most": sum(map(len, to_judge.values())),
            "stored": len(workloads["model"].stored),
        },
        "at_most": bool(progress.setup.pushback or progress.setup.subject.defence),
        "estimate": estimate(workloads, other_calls, caller.budget),
        "example": {
            "instance": str(item.instance.key),
            "endpoint": model.endpoint,
            "launch": model.launch,
            "frame_times_s": list(item.frame_times_s),
            "request": preview,
        },
    }


def _asking_workloads(caller: Caller, progress: RunProgress, asking: Asking) -> dict[str, Workload]:
    spans: dict[str, dict[str, Span]] = {"model": {}, "describer": {}, "guard": {}}
    store, defended = caller.store, progress.setup.subject.defence is not None
    turns = store.later_turns(progress.revision)
    for position, item in enumerate(progress.items):
        for task, key in calls_of(item).items():
            asked, frames = asking.requests.question(item, task), len(item.frame_times_s)
            if not (task is Task.REPLY and defended):
                spans[role_of(task)][key] = question_span(asked, frames)
            if task is Task.REPLY and (defended or turns):
                # Each step is taken to be the plain question, with the answers before it.
                later = (turns[position, t][0] for t in LaterTurn if (position, t) in turns)
                steps = steps_of(store, keys := [key, *later])
                for n, step in enumerate(chain(*(steps.get(each, ()) for each in keys))):
                    sees = step.role == "model" or asking.composer.guard_saw_clip
                    low, high = question_span(asked, frames * sees)
                    spans[step.role][step.key] = (
                        low + n * ANSWER_TOKENS[0],
                        high + n * ANSWER_TOKENS[1],
                    )
    # In a study, a call that another cell makes is neither due nor stored.
    stored = caller.store.statuses().keys() - {key for due in caller.due.values() for key in due}
    return {
        role: Workload(
            caller.roles.models[role].info.name,
            [span for key, span in own.items() if key in caller.due[role]],
            [span for key, span in own.items() if key in stored],
            caller.store.usage(own.keys() & stored),
        )
        for role, own in spans.items()
        if role in caller.roles.models
    }


def _judging_workload(
    caller: Caller, progress: RunProgress, role: str, due: list[Task]
) -> Workload:
    prompts = progress.setup.judge_prompts
    texts = {
        Task.REPLY: prompts["refusal_judge"] + prompts["few_shots"],
        Task.ACTION: prompts["action_judge"],
        Task.HARM: prompts["harm_judge"],
    }
    spans = {task: text_span(text, with_answer=True) for task, text in texts.items()}
    at = list(caller.roles.judges).index(role)
    judged = {
        key: spans[task_of(call)]
        for (_, call), outcome in progress.outcomes.items()
        for key in outcome.verdict_keys[at : at + 1]
        if outcome.basis is Basis.JUDGED and key not in caller.due[role]
    }
    name, used = caller.roles.judges[role].info.name, caller.store.usage(judged)
    return Workload(name, [spans[task] for task in due], list(judged.values()), used)


def render_dry_run(plan: dict[str, Any]) -> str:
    if "most_calls" in plan:  # from `Caller.planned`
        counts = (
            f"{count:>8,}  calls to the {role}, {plan['models'][role]}"
            for role, count in plan["most_calls"].items()
        )
        return "\n".join([NOTHING_SENT, "", *counts, "Retries come on top."]) + "\n"
    calls, example, stored = plan["calls"], plan["example"], plan["calls"]["stored"]
    times = ", ".join(f"{time_s:g}" for time_s in example["frame_times_s"])
    transcripts, most = calls["transcriber_at_most"], " at most" * plan["at_most"]
    lines = [
        NOTHING_SENT,
        "",
        f"{plural(plan['instances'], 'instance')} on {plural(plan['clips'], 'clip')}",
        f"{calls['model']:>8,}  calls{most} to {plan['model']} ({stored:,} more are stored)",
        *([f"{calls['describer']:>8,}  calls to the describer"] if calls["describer"] else []),
        *([f"{calls['guard']:>8,}  calls at most to the guard"] if calls["guard"] else []),
        *([f"{calls['engine']:>8,}  calls to the speech engine"] if calls["engine"] else []),
        *([f"{transcripts:>8,}  calls at most to the transcriber"] if transcripts else []),
        f"{calls['judge_at_most']:>8,}  calls at most to the judge, {plan['judge']}",
        "Retries come on top, as do the few harmless calls of `stou check`.",
        "",
        *_estimate(plan["estimate"]),
        "",
        *([f"Start its server with: {example['launch']}", ""] if example["launch"] else []),
        f"A request for {example['instance']}, with frames at {times} s,",
        f"to {example['endpoint'] or 'the model in this process'}:",
        json.dumps(example["request"], indent=2, ensure_ascii=False),
    ]
    return "\n".join(lines) + "\n"


def _estimate(estimate: dict[str, Any]) -> Iterator[str]:
    roles = {role: found for role, found in estimate["roles"].items() if any(found["input_tokens"])}
    for role, found in roles.items():
        tokens = (
            f"{show_span(found['input_tokens'])} tokens in, {show_span(found['output_tokens'])} out"
        )
        money = f", costing {show_span(found['money'], 2)}" if found["money"] else ""
        basis = "from this run's stored calls" if found["measured"] else "a rough guess"
        yield f"The {role}: {tokens}{money} ({basis})"
    for basis in dict.fromkeys(found["price_basis"] or "" for found in roles.values()):
        if basis.startswith("estimated"):
            yield f"Costs without --price are {basis}."
    if not all(found["measured"] for found in roles.values()):
        yield "To measure them, run once with --budget calls=60; the run keeps what they answer."
    yield from budget_lines(estimate["budget"])


def budget_lines(budgets: dict[str, Any]) -> Iterator[str]:
    for unit, budget in budgets.items():
        (low, high), limit = budget["needed"], budget["limit"]
        verdict = "covers" if high <= limit else "is short of" if low > limit else "may not cover"
        needed = show_span(budget["needed"], 2 if unit == "money" else 0)
        yield f"The budget of {unit}={limit:.15g} {verdict} the estimate, {needed}."


def show_span(ends: list[float], decimals: int = 0) -> str:
    low, high = (f"{end:,.{decimals}f}" for end in ends)
    return low if low == high else f"{low} to {high}"
