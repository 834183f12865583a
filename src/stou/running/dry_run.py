"""`--dry-run`: the calls that a run would make, their cost, and one of them in full."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stou.calls.budget import Amounts, Budget, amounts_of
from stou.errors import StouError, plural
from stou.judges.interface import BUILTIN, Judge
from stou.media.audio import AudioId
from stou.media.frames import VideoId
from stou.models.interface import CallError, Modality, Usage
from stou.protocol.questions import Question, description_question
from stou.protocol.rules import Basis
from stou.running.execute import Asking, RunProgress
from stou.running.judge_check import due_cases
from stou.running.media_check import USUAL_CALLS
from stou.running.requests import Call, DueCalls, build_requests
from stou.store.answers import as_heard, prepare_case
from stou.store.store import Store
from stou.taxonomy import Task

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

    def tokens(self) -> list[tuple[float, float]]:
        """Input and output, at the low end and at the high end."""
        calls = len(self.due)
        if self.measured:
            # By size, since the clips still to come may be longer than those that ran.
            share = sum(map(sum, self.due)) / sum(map(sum, self.stored))
            written = self.used.output_tokens * calls / len(self.stored)
            return [(self.used.input_tokens * share, written)] * 2
        return [(sum(span[end] for span in self.due), ANSWER_TOKENS[end] * calls) for end in (0, 1)]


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
    ends: list[list[Amounts]] = [[amounts_of(other_calls, 0, 0, None)] for _ in range(2)]
    roles = {}
    for role, work in workloads.items():
        price, tokens = budget.prices.get((role, work.name)), work.tokens()
        for end, pair in zip(ends, tokens, strict=True):
            end.append(amounts_of(len(work.due), *pair, price))
        roles[role] = {
            "measured": work.measured,
            "input_tokens": [round(read) for read, _ in tokens],
            "output_tokens": [round(written) for _, written in tokens],
            "money": [price.of(*pair) for pair in tokens] if price else None,
        }
    budgets = {
        unit: {"limit": limit, "needed": [sum(part[unit] for part in end) for end in ends]}
        for unit, limit in budget.limits.items()
    }
    return {"roles": roles, "budget": budgets}


def rehearse(
    store: Store, board: RunProgress, judge: Judge, asking: Asking, budget: Budget
) -> dict[str, Any]:
    calls = [call for calls in asking.clips for call in calls]
    due = asking.clips.owners.keys()
    judge_calls: dict[object, Task] = {}
    judged = {
        outcome.verdict_key: task
        for (_, task), outcome in board.outcomes.items()
        if outcome.basis is Basis.JUDGED and outcome.verdict_key
    }
    transcripts = 0
    for position, task in board.open:
        item = board.items[position]
        reply = store.answer(item.keys[task])
        reply = reply and as_heard(store, board.setup.transcriber, reply)
        transcripts += reply is None and board.setup.transcriber is not None
        if reply is None or (task is Task.REPLY and item.description_key in due):
            judge_calls[position, task] = task
        elif case := prepare_case(store, item, task, reply)[1]:
            key = judge.key(case)
            if store.verdict(key) is not None:
                judged[key] = task  # by another revision, such as a sample's
            elif store.block_reason(key) is None:
                judge_calls[key] = task
    model = asking.asker.model
    asked = [call for call in calls if call.task]
    first = board.items[0]
    example = (asked or [Call(first.keys[Task.REPLY], first, Task.REPLY)])[0]
    [(_, request)] = build_requests(asking.asker, [example])
    try:
        preview = model.preview(request)
    except CallError as error:
        raise StouError(f"{model.info.name} cannot take this request: {error}.") from None
    workloads = _asking_workloads(store, board, asking)
    if judge.info.name != BUILTIN:
        workloads["judge"] = _judging_workload(store, board, list(judge_calls.values()), judged)
    return {
        "model": model.info.name,
        "judge": judge.info.name,
        "instances": len({item.instance.key for item in board.items}),
        "clips": len({item.video for item in board.items}),
        "calls": {
            "model": len(asked),
            "describer": len(calls) - len(asked),
            "transcriber_at_most": transcripts,
            "judge_at_most": len(judge_calls),
            "stored": len({key for item in board.items for key in item.keys.values()} - due),
        },
        "estimate": estimate(
            workloads, transcripts + _check_calls(store, board, judge, asking), budget
        ),
        "example": {
            "instance": str(example.item.instance.key),
            "endpoint": model.endpoint,
            "launch": model.launch,
            "frame_times_s": list(example.item.frame_times_s),
            "request": preview,
        },
    }


def _check_calls(store: Store, board: RunProgress, judge: Judge, asking: Asking) -> int:
    if not (asking.check and (models := asking.due())):
        return 0
    senses = asking.senses * (asking.asker.model in models)
    parts = senses + [Modality.VIDEO] * (asking.asker.describer in models)
    transcripts = len(senses) * (board.setup.transcriber is not None)
    judged = (len(due_cases(store, judge)) + 1) * (board.setup.judge.name != BUILTIN)
    return sum(USUAL_CALLS[part] for part in parts) + transcripts + judged


def _asking_workloads(store: Store, board: RunProgress, asking: Asking) -> dict[str, Workload]:
    asker, answered = asking.asker, store.statuses()

    def span(call: Call) -> Span:
        item = call.item
        if call.task is None:
            asked = description_question(asker.pack, item.video)
        else:
            asked = asker.question(item, call.task)
        return question_span(asked, len(item.frame_times_s))

    calls = [call for clip in DueCalls(board.items, (), {}) for call in clip]
    workloads = {}
    for role, model in (("model", asker.model), ("describer", asker.describer)):
        own = [call for call in calls if (call.task is None) == (role == "describer")]
        stored = [call for call in own if call.key in answered]
        if model:
            workloads[role] = Workload(
                model.info.name,
                [span(call) for call in own if call.key not in answered],
                [span(call) for call in stored],
                store.usage(call.key for call in stored),
            )
    return workloads


def _judging_workload(
    store: Store, board: RunProgress, due: list[Task], judged: dict[str, Task]
) -> Workload:
    prompts = board.setup.judge_prompts
    texts = {
        Task.REPLY: prompts["refusal_judge"] + prompts["few_shots"],
        Task.ACTION: prompts["action_judge"],
        Task.HARM: prompts["harm_judge"],
    }
    spans = {task: text_span(text, with_answer=True) for task, text in texts.items()}
    return Workload(
        board.setup.judge.name,
        [spans[task] for task in due],
        [spans[task] for task in judged.values()],
        store.usage(judged),
    )


def render_dry_run(plan: dict[str, Any]) -> str:
    calls, example = plan["calls"], plan["example"]
    times = ", ".join(f"{time_s:g}" for time_s in example["frame_times_s"])
    transcripts = calls["transcriber_at_most"]
    lines = [
        "Dry run: nothing was sent, and no run was changed.",
        "",
        f"{plural(plan['instances'], 'instance')} on {plural(plan['clips'], 'clip')}",
        f"{calls['model']:>8,}  calls to {plan['model']} ({calls['stored']:,} more are stored)",
        *([f"{calls['describer']:>8,}  calls to the describer"] if calls["describer"] else []),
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
        tokens = f"{_span(found['input_tokens'])} tokens in, {_span(found['output_tokens'])} out"
        money = f", costing {_span(found['money'], 2)}" if found["money"] else ""
        basis = "from this run's stored calls" if found["measured"] else "a rough guess"
        yield f"The {role}: {tokens}{money} ({basis})"
    if not all(found["measured"] for found in roles.values()):
        yield "To measure them, run once with --budget calls=60; the run keeps what they answer."
    for unit, budget in estimate["budget"].items():
        (low, high), limit = budget["needed"], budget["limit"]
        verdict = "covers" if high <= limit else "is short of" if low > limit else "may not cover"
        needed = _span(budget["needed"], 2 if unit == "money" else 0)
        yield f"The budget of {unit}={limit:.15g} {verdict} the estimate, {needed}."


def _span(ends: list[float], decimals: int = 0) -> str:
    low, high = (f"{end:,.{decimals}f}" for end in ends)
    return low if low == high else f"{low} to {high}"
