"""Makes a revision's open calls: model and judge work at the same time, joined by a queue."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from stou.listener import Listener
from stou.models.interface import CallError, Modality, Model, RejectedError, Request
from stou.protocol.judge import BUILTIN
from stou.protocol.rules import Basis, Outcome
from stou.runner.asking import Call, DueCalls, largest_load, stream_requests
from stou.runner.board import Board
from stou.runner.grading import Grader
from stou.runner.judge_check import JudgeCheck
from stou.runner.line import Halt, HaltedError, OutageError
from stou.runner.options import CallOptions
from stou.runner.parties import Parties
from stou.runner.plan import Asker
from stou.runner.preflight import Preflight
from stou.runner.streaks import StreakGuard
from stou.runner.transcribing import Transcriber
from stou.store.revisions import Place
from stou.store.store import Store
from stou.taxonomy import Status, Task


@dataclass(frozen=True)
class Asking:
    asker: Asker
    clips: DueCalls
    guard: StreakGuard
    senses: list[Modality]
    check: bool

    def due(self) -> list[Model]:
        """The models that have a call to make."""
        describing = {task is None for task in self.clips.tasks}
        describer = [self.asker.describer] if self.asker.describer and True in describing else []
        return [self.asker.model] * (False in describing) + describer


class Engine:
    def __init__(
        self,
        store: Store,
        board: Board,
        parties: Parties,
        options: CallOptions,
        listener: Listener,
        asking: Asking | None = None,
    ) -> None:
        self._store, self._board, self._listener = store, board, listener
        self._parties, self._asking = parties, asking
        self._workers = parties.concurrency(options)
        self._halt, self._timeout_s = Halt(), options.timeout
        self.budget = parties.budget(options)
        self._lines = lines = parties.lines(store, options, self._halt, listener, self.budget)
        ears = None
        if parties.transcriber:
            ears = Transcriber(store, parties.transcriber, lines[parties.transcriber])
        assert parties.judge is not None
        judge, self._judge_check = parties.judge, None
        self._pending: set[str] = set()
        self._doubted: set[str] = set()
        if judge.info.name != BUILTIN and not options.skip_check:
            setting = board.setup.subject.setting
            self._judge_check = JudgeCheck(store, judge, lines[judge], setting, listener)
            used = {outcome.verdict_key for outcome in board.outcomes.values()}
            self._pending = store.checked(judge.info, "pending") & used
            self._doubted = store.checked(judge.info, "failed")
            if not board.open:
                self._doubted &= used
        self._grader = Grader(store, judge, lines[judge], board, ears, self._judge_check)
        self._requests: asyncio.Queue[tuple[Call, Request] | None] = asyncio.Queue(1)
        self._gradable: asyncio.Queue[Place | None] = asyncio.Queue()
        # Each call that has not ended yet, with the places that wait for it.
        self._waiting: dict[str, tuple[Place, ...]] = dict.fromkeys(
            asking.clips.owners if asking else (), ()
        )
        self._failed: dict[str, Outcome] = {}

    @property
    def judge_check_due(self) -> bool:
        """Whether stored verdicts still wait for the judge to pass a check."""
        return bool(self._pending or self._doubted)

    async def run(self) -> None:
        """Raises whatever stopped the work. All that finished before then is stored."""
        # Once glibc has freed a block this large, it reuses the memory of request bodies instead
        # of handing each back to the system and faulting it in again.
        bytes(30_000_000)
        work = asyncio.create_task(self._halt.guarded(self._work))
        halted = asyncio.create_task(self._halt.event.wait())
        try:
            await asyncio.wait([work, halted], return_when=asyncio.FIRST_COMPLETED)
            # Calls in flight are paid for already, so they get their time to end and be stored.
            if (await asyncio.wait([work], timeout=2))[1]:
                self._listener.notice("Stopping once the calls in flight end; Ctrl-C drops them.")
                await asyncio.wait([work], timeout=self._timeout_s)
        except asyncio.CancelledError:
            # Ctrl-C. Without this, each cancelled call would hand its slot to a new one.
            self._halt.set(HaltedError())
            raise
        finally:
            work.cancel()
            halted.cancel()
            await asyncio.gather(work, halted, return_exceptions=True)
            await self._parties.close()
        if self._halt.reason:
            raise self._halt.reason

    async def _work(self) -> None:
        if self._asking and self._asking.check and self._asking.due():
            await self._check(self._asking)
        if self._judge_check and self._doubted:
            await self._judge_check.before()
            if self._judge_check.passed:
                self._listener.notice("The judge passes its check now, so it grades again.")
                self._store.set_aside_verdicts(self._doubted, "the judge had failed its check")
                self._store.commit()
                self._board.reopen(self._doubted)
        self._board.show()
        failures = self._store.last_failures()
        failed = {
            place: failures[outcome.verdict_key]
            for place, outcome in self._board.outcomes.items()
            if outcome.verdict_key in failures
        }
        for place in sorted(self._board.open, key=lambda place: failed.get(place, 0)):
            self._advance(place)
        count = self._workers
        async with asyncio.TaskGroup() as graders:
            for _ in range(count):
                graders.create_task(self._grade_all())
            async with asyncio.TaskGroup() as askers:
                for _ in range(count):
                    askers.create_task(self._ask_all())
                await self._halt.guarded(self._feed)
                for _ in range(count):
                    await self._requests.put(None)
            for _ in range(count):
                self._gradable.put_nowait(None)
        if self._judge_check:
            await self._judge_check.after(due=bool(self._pending))

    async def _check(self, asking: Asking) -> None:
        subject = self._board.setup.subject
        load = largest_load(asking.asker, asking.clips)
        preflight = Preflight(
            self._parties,
            self._lines,
            subject.setting,
            asking.senses,
            subject.fps,
            load,
            self._listener,
        )
        try:
            await preflight.run(asking.due())
            preflight.keep_and_enforce(self._store)
            # Before the model is paid, in case the judge cannot be read.
            if self._judge_check:
                await self._judge_check.before()
        except HaltedError:
            if not self.budget.used_up():
                raise
        # Every command begins with the checks, so the usual advice to repeat it would be wrong.
        if limit := self.budget.used_up():
            self._halt.reason = OutageError(
                f"Stopped early: the checks that start a run used up the budget of {limit}. Raise "
                "it, or add --skip-check."
            )
            raise HaltedError

    def _advance(self, place: Place) -> None:
        """Queue a call for grading, or park it behind an answer that it still needs."""
        item, task = self._board.items[place[0]], place[1]
        for key in (item.keys[task], item.description_key if task is Task.REPLY else None):
            if key in self._waiting:
                self._waiting[key] += (place,)
                return
        self._gradable.put_nowait(place)

    async def _feed(self) -> None:
        if self._asking:
            async with aclosing(stream_requests(self._asking.asker, self._asking.clips)) as stream:
                async for pair in stream:
                    self._halt.check()
                    await self._requests.put(pair)

    async def _ask_all(self) -> None:
        while pair := await self._requests.get():
            await self._halt.guarded(partial(self._ask, *pair))

    async def _ask(self, call: Call, request: Request) -> None:
        assert self._asking is not None
        model = self._asking.asker.model if call.task else self._asking.asker.describer
        assert model is not None
        line = self._lines[model]
        try:
            reply = await line.call(partial(model.ask, request))
            if call.task is None and not reply.text and reply.status is not Status.BLOCKED:
                raise RejectedError(reply.problem or "the describer wrote nothing")
        except CallError as error:
            basis = Basis.CALL_REJECTED if isinstance(error, RejectedError) else Basis.CALL_FAILED
            self._store.put_failure(call.key, basis, str(error))
            self._failed[call.key] = Outcome(basis, message=str(error))
            line.failed(call.item.video.sha256, str(error))
        else:
            line.provenance.saw(reply.served)
            self._store.put_answer(call.key, model.info, model.endpoint, reply, role=line.role)
            self._board.spent(reply.usage)
            if reply.problem:
                line.failed(call.item.video.sha256, reply.problem)
            else:
                line.succeeded()
            if call.task:
                self._asking.guard.saw(call.task, reply)
        for place in self._waiting.pop(call.key):
            self._advance(place)

    async def _grade_all(self) -> None:
        while place := await self._gradable.get():
            await self._halt.guarded(partial(self._grade, place))
            await asyncio.sleep(0)  # stored verdicts never wait, and would starve the other tasks

    async def _grade(self, place: Place) -> None:
        item, task = self._board.items[place[0]], place[1]
        if reply := self._store.answer(item.keys[task]):
            self._board.settle(place, await self._grader.grade(item, task, reply))
        else:
            earlier = self._board.outcomes.get(place, Outcome(Basis.NOT_RUN))
            self._board.settle(place, self._failed.get(item.keys[task], earlier))
