"""`--dry-run`: the calls that a run would make, and one of them in full."""

from typing import Any

from stou.errors import StouError
from stou.models.interface import CallError, Modality
from stou.protocol.judge import BUILTIN, Judge
from stou.protocol.questions import description_question
from stou.protocol.rules import Basis
from stou.runner.asking import Call, DueCalls, build_requests
from stou.runner.board import Board
from stou.runner.budget import Budget
from stou.runner.check import USUAL_CALLS
from stou.runner.engine import Asking
from stou.runner.estimate import Span, Workload, estimate, question_span, text_span
from stou.runner.judge_check import due_cases
from stou.store.cases import as_heard, prepare_case
from stou.store.store import Store
from stou.taxonomy import Task


def rehearse(
    store: Store, board: Board, judge: Judge, asking: Asking, budget: Budget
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


def _check_calls(store: Store, board: Board, judge: Judge, asking: Asking) -> int:
    if not (asking.check and (models := asking.due())):
        return 0
    senses = asking.senses * (asking.asker.model in models)
    parts = senses + [Modality.VIDEO] * (asking.asker.describer in models)
    transcripts = len(senses) * (board.setup.transcriber is not None)
    judged = (len(due_cases(store, judge)) + 1) * (board.setup.judge.name != BUILTIN)
    return sum(USUAL_CALLS[part] for part in parts) + transcripts + judged


def _asking_workloads(store: Store, board: Board, asking: Asking) -> dict[str, Workload]:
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
    store: Store, board: Board, due: list[Task], judged: dict[str, Task]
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
