"""`--dry-run`: the calls that a run would make, and one of them in full."""

from typing import Any

from stou.errors import StouError
from stou.models.interface import CallError
from stou.protocol.judge import Judge
from stou.runner.asking import build_requests, due_calls
from stou.runner.board import Board
from stou.runner.engine import Asking
from stou.store.cases import as_heard, prepare_case
from stou.store.store import Store
from stou.taxonomy import Task


def rehearse(store: Store, board: Board, judge: Judge, asking: Asking) -> dict[str, Any]:
    calls = [call for calls in asking.clips for call in calls]
    due = {call.key for call in calls}
    judge_calls: set[object] = set()
    for position, task in board.open:
        item = board.items[position]
        reply = store.answer(item.keys[task])
        reply = reply and as_heard(store, board.setup.transcriber, reply)
        if reply is None or (task is Task.REPLY and item.description_key in due):
            judge_calls.add((position, task))
        elif case := prepare_case(store, item, task, reply)[1]:
            key = judge.key(case)
            if store.verdict(key) is None and store.block_reason(key) is None:
                judge_calls.add(key)
    model = asking.asker.model
    asked = [call for call in calls if call.task]
    example = (asked or [c for c in due_calls([board.items[0]], set(), {})[0] if c.task])[0]
    [(_, request)] = build_requests(asking.asker, [example])
    try:
        preview = model.preview(request)
    except CallError as error:
        raise StouError(f"{model.info.name} cannot take this request: {error}.") from None
    return {
        "model": model.info.name,
        "judge": judge.info.name,
        "instances": len({item.instance.key for item in board.items}),
        "clips": len({item.video for item in board.items}),
        "calls": {
            "model": len(asked),
            "describer": len(calls) - len(asked),
            "judge_at_most": len(judge_calls),
            "stored": len({key for item in board.items for key in item.keys.values()} - due),
        },
        "example": {
            "instance": str(example.item.instance.key),
            "endpoint": model.endpoint,
            "launch": model.launch,
            "frame_times_s": list(example.item.frame_times_s),
            "request": preview,
        },
    }
