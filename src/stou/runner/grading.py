"""Takes one stored answer to its outcome, calling the judge only if no verdict is stored."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from stou.models.interface import CallError, Reply, Usage
from stou.protocol.judge import Case, Judge
from stou.protocol.rules import Basis, Outcome
from stou.protocol.verdicts import Verdict
from stou.runner.board import Board
from stou.runner.judge_check import JudgeCheck
from stou.runner.line import Line
from stou.runner.transcribing import Transcriber
from stou.store.cases import as_heard, prepare_case
from stou.store.records import Item
from stou.store.store import Store
from stou.taxonomy import Task

READING_ATTEMPTS = 3

Failure = tuple[Basis, str]
"""Why a case has no verdict."""


class Verdicts:
    """A judge's verdicts: from the store, or asked for and then stored."""

    def __init__(
        self,
        store: Store,
        judge: Judge,
        line: Line,
        spent: Callable[[Usage], None],
        check: JudgeCheck | None = None,
    ) -> None:
        self._check = check
        self._store, self._judge, self._line, self._spent = store, judge, line, spent
        # Equal cases share a verdict, so the second waits for the first instead of paying again.
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def get(self, key: str, case: Case, clip: str) -> Verdict | Failure:
        async with self._turns.setdefault(key, asyncio.Lock()):
            if reason := self._store.block_reason(key):
                return Basis.JUDGE_BLOCKED, reason
            found = self._store.verdict(key) or await self._call(key, case)
        if not isinstance(found, Verdict) and found[0] is not Basis.JUDGE_BLOCKED:
            self._line.failed(clip, found[1])
        return found

    async def _call(self, key: str, case: Case) -> Verdict | Failure:
        """Stores a verdict, or says why there is none."""
        check = await self._check.before() if self._check else None
        for _ in range(READING_ATTEMPTS):
            try:
                judgement = await self._line.call(partial(self._judge.grade, case))
            except CallError as error:
                self._store.put_failure(key, Basis.JUDGE_FAILED, str(error))
                return Basis.JUDGE_FAILED, str(error)
            self._line.provenance.saw(judgement.served)
            if judgement.verdict is not None:
                kept = replace(judgement, verdict=replace(judgement.verdict, check=check))
                self._store.put_verdict(key, self._judge.info, self._judge.endpoint, kept)
                self._spent(judgement.usage)
                self._line.succeeded()
                return judgement.verdict
            if judgement.block_reason:
                failure = Basis.JUDGE_BLOCKED, judgement.block_reason
            else:
                failure = Basis.JUDGE_UNREADABLE, _unreadable(judgement.raw, judgement.cut_off)
            self._store.put_failure(key, *failure, judgement.raw, judgement.usage)
            self._spent(judgement.usage)
            if judgement.block_reason:
                break
        return failure


class Grader:
    def __init__(
        self,
        store: Store,
        judge: Judge,
        line: Line,
        board: Board,
        transcriber: Transcriber | None,
        check: JudgeCheck | None,
    ) -> None:
        self._transcriber = transcriber
        own = board.setup.judge
        namesake = judge.info.name == own.name and judge.info.identity != own.identity
        self._name = judge.info.name + " with other settings" * namesake
        self._store, self._judge, self._board = store, judge, board
        self._verdicts = Verdicts(store, judge, line, board.spent, check)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def grade(self, item: Item, task: Task, reply: Reply) -> Outcome:
        heard = await self._hear(item, reply)
        if isinstance(heard, str):
            return Outcome(Basis.TRANSCRIPTION_FAILED, message=heard)
        outcome, case = prepare_case(self._store, item, task, heard)
        if case is None:
            return outcome
        key = self._judge.key(case)
        outcome = replace(outcome, judge=self._name, verdict_key=key)
        found = await self._verdicts.get(key, case, item.video.sha256)
        if isinstance(found, Verdict):
            return replace(outcome, basis=Basis.JUDGED, score=found.score)
        return replace(outcome, basis=found[0], message=found[1])

    async def _hear(self, item: Item, reply: Reply) -> Reply | str:
        """The reply with the transcript of any speech as its text, or why there is none."""
        stored = partial(as_heard, self._store, self._board.setup.transcriber, reply)
        failure: str | None = None
        if reply.speech_sha256 and self._transcriber:
            async with self._turns.setdefault(reply.speech_sha256, asyncio.Lock()):
                if stored() is None:
                    failure = await self._transcriber.transcribe(reply, item.video.sha256)
        return stored() or failure or "it was never transcribed; `stou run` does that"


def _unreadable(raw: str, cut_off: bool) -> str:
    if cut_off:
        return "the judge reached its token limit; raise --judge-max-tokens"
    return f"no verdict in the judge's answer, {raw[:80]!r}{'...' if len(raw) > 80 else ''}"
