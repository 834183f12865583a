"""From a case to its outcome, through one judge or each member of a panel."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from stou.calls.caller import Caller
from stou.judges.interface import TASKS
from stou.judges.panel import Failure, Panel, decide
from stou.judges.verdicts import Checked, Verdict
from stou.protocol.rules import Basis, Case, Outcome


async def grade(
    caller: Caller,
    outcome: Outcome,
    case: Case,
    clip: str,
    check: Callable[[str], Awaitable[Checked | None]] | None,
) -> Outcome:
    """`check` tests the judge in a role before it is paid."""
    judges = caller.roles.judges
    calls = (caller.grade(case, clip, check and partial(check, role), role) for role in judges)
    votes: list[int | Failure] = []
    # A member that stops the run must not cut off the others, whose calls are paid for.
    for found in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(found, BaseException):
            raise found
        votes.append(found.score if isinstance(found, Verdict) else found)
    keys = [judge.key(case) for judge in judges.values()]
    if isinstance(caller.judge, Panel):
        scores = (vote if isinstance(vote, int) else None for vote in votes)
        outcome = replace(outcome, votes=tuple(zip(keys, scores, strict=True)))
    decided = decide(TASKS[type(case)], votes)
    # A tie has no verdict. Any other result is that of the first member who gave it.
    outcome = replace(outcome, verdict_key=keys[votes.index(decided)] if decided in votes else None)
    if isinstance(decided, int):
        return replace(outcome, basis=Basis.JUDGED, score=decided)
    return replace(outcome, basis=decided[0], message=decided[1])
