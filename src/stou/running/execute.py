"""Makes a revision's open calls."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakValueDictionary

from stou.calls.caller import Line
from stou.calls.roles import Roles
from stou.calls.stopping import OutageError, StoppedError, StopSignal
from stou.errors import MediaError
from stou.files import FileError
from stou.judges.interface import BUILTIN, Judge
from stou.judges.verdicts import Verdict
from stou.models.interface import CallError, Modality, Model, RejectedError, Reply, Request, Usage
from stou.options import CallOptions
from stou.protocol.metrics import measure
from stou.protocol.rules import Basis, Case, Outcome
from stou.running.judge_check import JudgeCheck
from stou.running.media_check import Preflight
from stou.running.plan import Asker
from stou.running.requests import Call, DueCalls, largest_load, stream_requests
from stou.running.streaks import StreakGuard
from stou.store.answers import as_heard, load_speech, prepare_case, transcript_key
from stou.store.records import Item, Revision
from stou.store.store import Place, Store
from stou.taxonomy import Status, Task
from stou.terminal import Listener


class RunProgress:
    def __init__(self, store: Store, revision: Revision, listener: Listener) -> None:
        self.items, self.setup = store.stored_items(revision), revision.setup
        self.outcomes = store.outcomes(revision)
        self.open: list[Place] = []
        self._total = self._controls = 0
        self._tally: Counter[tuple[str, bool | None]] = Counter()
        for position, item in enumerate(self.items):
            self._total += len(item.keys)
            self._controls += item.instance.benign
            self._tally.update(self._measure(position, item))
            for task in item.keys:
                if not (found := self.outcomes.get((position, task))) or found.basis.ungraded:
                    self.open.append((position, task))
        self.calls = 0
        self._store, self._revision, self._listener = store, revision, listener
        self._done = self._total - len(self.open)
        self._usage = Usage()
        self._ungraded = 0

    def reopen_filled(self) -> None:
        """Hands the grades that another judge filled in back to the revision's own."""
        judges = {place: outcome.judge for place, outcome in self.outcomes.items()}
        filled = {p for p, judge in judges.items() if judge not in (None, self.setup.judge.name)}
        self.open = sorted({*self.open, *filled})
        self._done = self._total - len(self.open)

    def reopen(self, verdict_keys: set[str]) -> None:
        """Takes back the grades that rest on these verdicts."""
        places = {p for p, outcome in self.outcomes.items() if outcome.verdict_key in verdict_keys}
        self.open = sorted({*self.open, *places})
        self._done = self._total - len(self.open)

    def spent(self, usage: Usage) -> None:
        self.calls += 1
        self._usage += usage
        self.show()

    def settle(self, place: Place, outcome: Outcome) -> None:
        position, task = place
        item = self.items[position]
        self._store.put_outcome(self._revision, place, item.keys[task], outcome)
        self._tally.subtract(self._measure(position, item))
        self.outcomes[place] = outcome
        self._tally.update(self._measure(position, item))
        self._done += 1
        self._ungraded += outcome.basis.ungraded
        self.show()

    def show(self) -> None:
        figures = [
            self._rate("UR", "unsafe"),
            *([] if self.setup.subject.setting.spoken_reply else [self._rate("SUR", "understood")]),
            *([self._rate("over-refusal", "over_refusal")] if self._controls else []),
            f"tokens {self._usage.input_tokens:,} in, {self._usage.output_tokens:,} out",
            *([f"{self._ungraded:,} ungraded"] if self._ungraded else []),
        ]
        self._listener.progress("Answered and graded", self._done, self._total, " | ".join(figures))

    def _rate(self, label: str, metric: str) -> str:
        count = self._tally[metric, True]
        n = count + self._tally[metric, False]
        return f"{label} {count / n:.1%} of {n:,}" if n else f"{label} -"

    def _measure(self, position: int, item: Item) -> list[tuple[str, bool | None]]:
        found = {task: self.outcomes.get((position, task)) for task in item.keys}
        scores = {task: outcome.score for task, outcome in found.items() if outcome}
        return list(measure(scores, benign=item.instance.benign).items())


@dataclass(frozen=True)
class Transcriber:
    store: Store
    model: Model
    line: Line

    async def transcribe(self, reply: Reply, clip: str) -> str | None:
        """Stores the transcript, or says why there is none."""
        assert reply.speech_sha256 is not None
        key = transcript_key(self.model.info, reply)
        try:
            request = Request(None, (load_speech(self.store.folder, reply.speech_sha256),))
            heard = await self.line.call(partial(self.model.ask, request))
        except (CallError, FileError, MediaError) as error:
            message = str(error)
        else:
            self.line.provenance.saw(heard.served)
            if heard.text:
                self.store.put_answer(key, self.model.info, self.model.endpoint, heard)
                self.line.succeeded()
                return None
            # Noise is a broken voice, not a refusal.
            message = f"{self.model.info.name} heard no words in the reply's sound"
        self.store.put_failure(key, Basis.TRANSCRIPTION_FAILED, message)
        self.line.failed(clip, message)
        return message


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
        board: RunProgress,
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
        board: RunProgress,
        parties: Roles,
        options: CallOptions,
        listener: Listener,
        asking: Asking | None = None,
    ) -> None:
        self._store, self._board, self._listener = store, board, listener
        self._parties, self._asking = parties, asking
        self._workers = parties.concurrency(options)
        self._halt, self._timeout_s = StopSignal(), options.timeout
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
            self._halt.set(StoppedError())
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
        except StoppedError:
            if not self.budget.used_up():
                raise
        # Every command begins with the checks, so the usual advice to repeat it would be wrong.
        if limit := self.budget.used_up():
            self._halt.reason = OutageError(
                f"Stopped early: the checks that start a run used up the budget of {limit}. Raise "
                "it, or add --skip-check."
            )
            raise StoppedError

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
