"""Takes each open call of a revision from its question to its grade."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from stou.calls.caller import Caller, basis_of
from stou.calls.grading import grade
from stou.calls.stopping import OutageError, StoppedError
from stou.errors import MediaError, bullets
from stou.files import FileError
from stou.models.interface import CallError, Modality, Reply
from stou.protocol.pushback import in_conversation, is_pushed
from stou.protocol.rules import Basis, Outcome, RefusalCase
from stou.running.defence import GuardChecks
from stou.running.judge_check import JudgeCheck
from stou.running.media_check import InputChecks, Load
from stou.running.progress import RunProgress
from stou.running.requests import Requests, calls_of, role_of
from stou.running.steps import Composer, StepError
from stou.running.streaks import StreakGuard
from stou.store.answers import as_heard, prepare_case
from stou.store.records import Item
from stou.store.steps import turn_key
from stou.store.store import Place, TurnPlace
from stou.taxonomy import LaterTurn, Status, Task, task_of

# Answers that may wait for a slow judge before the model is held back. It bounds the memory.
MOST_WAITING = 256

_Earlier = Sequence[tuple[str, str]]
"""Each earlier reply of a conversation, with what the wearer said to it."""


@dataclass(frozen=True)
class Asking:
    """What it takes to call the model under test. Grading stored answers goes without it."""

    composer: Composer
    requests: Requests
    streaks: StreakGuard
    checks: InputChecks | None


class Execution:
    def __init__(
        self, caller: Caller, progress: RunProgress, asking: Asking | None, *, check_judge: bool
    ) -> None:
        self._caller, self._progress, self._asking = caller, progress, asking
        self._store, judge, own = caller.store, caller.judge.info, progress.setup.judge
        namesake = judge.name == own.name and judge.identity != own.identity
        self._judge_name = judge.name + " with other settings" * namesake
        self.judge_check = JudgeCheck(caller, progress) if check_judge else None
        self.due = self._due_calls() if asking else {}
        """The role of each call that has no stored answer, by key. The keys of steps and later
        turns are not known yet, so their role stands for them."""
        # Twice the calls in flight, so that the next ones' media is ready when a slot frees.
        self._with_media = asyncio.Semaphore(2 * caller.concurrency)

    def run(self) -> None:
        """Raises whatever stopped the work, other than an outage or a spent budget."""
        if roles := self.roles_needed():
            self._caller.run(self.work, load=roles)

    def roles_needed(self) -> list[str]:
        """None if there is no work."""
        if not (self._progress.open or (self.judge_check and self.judge_check.due)):
            return []
        needed = {*self._caller.roles.judges, "transcriber", *self.due.values()}
        return [role for role in self._caller.roles.all() if role in needed]

    def tell_failures(self) -> None:
        progress = self._progress
        examples = {
            outcome.message: f"{progress.items[position].instance.key}, {task}: {outcome.message}"
            for (position, task), outcome in sorted(progress.outcomes.items(), reverse=True)
            if outcome.basis.ungraded and outcome.message
        }
        if examples:
            listed = bullets(sorted(examples.values()), 5)
            self._caller.listener.notice(f"Examples of calls without a grade:\n{listed}")

    async def work(self) -> None:
        if self._asking and self._asking.checks and self.due:
            await self._check_first(self._asking.checks, self._asking)
        if self.judge_check:
            await self.judge_check.reopen_doubted()
        self._progress.show()
        started = asyncio.Semaphore(2 * self._caller.concurrency + MOST_WAITING)
        async with asyncio.TaskGroup() as tasks:
            for place in self._in_order():
                await started.acquire()
                work = self._caller.stop.guarded(partial(self._answer_and_grade, place))
                tasks.create_task(work).add_done_callback(lambda _: started.release())
        if self.judge_check:
            await self.judge_check.after()

    async def _answer_and_grade(self, place: Place) -> None:
        item, task = self._progress.items[place[0]], place[1]
        outcome = await self._outcome(place, item, item.keys[task])
        if self._progress.lines(item, task):
            await self._push_back(place[0], item, outcome)
        self._progress.count_done()

    async def _outcome(
        self, place: Place | TurnPlace, item: Item, key: str, earlier: _Earlier = ()
    ) -> Outcome:
        if graded := self._progress.graded(place):
            return graded
        task = task_of(place[1])
        try:
            reply = await self._answer(item, task, key, earlier)
        except CallError as error:
            outcome = Outcome(basis_of(error), message=str(error))
        except StepError as error:
            outcome = Outcome(error.basis, message=str(error))
        else:
            why = "the run never reached this turn; `stou run` asks it" if earlier else None
            known = self._progress.outcomes.get(place, Outcome(Basis.NOT_RUN, message=why))
            outcome = await self._grade(item, task, reply, earlier) if reply else known
        self._progress.record(place, item, key, outcome)
        return outcome

    async def _answer(self, item: Item, task: Task, key: str, earlier: _Earlier) -> Reply | None:
        asking = self._asking
        if asking is None or not (earlier or key in self.due or item.description_key in self.due):
            return self._store.answer(key)

        async def ask(task: Task | None, repeat: int) -> Reply:
            question = asking.requests.question(item, task)
            media = partial(asking.requests.media, item, question)
            return await self._caller.ask(role_of(task), question, media, item.video.sha256, repeat)

        async with self._with_media:
            if task is Task.REPLY and item.description_key:
                with suppress(CallError):  # grading finds that the description is missing
                    await ask(None, 0)
            if task is Task.REPLY and (earlier or self._progress.setup.subject.defence):
                return self._store.answer(key) or await asking.composer.reply(item, key, earlier)
            reply = await ask(task, item.repeat)
        if self.due.pop(key, None):
            asking.streaks.saw(task, reply)
            self._progress.show()
        return reply

    async def _push_back(self, position: int, item: Item, outcome: Outcome) -> None:
        setup, key, earlier = self._progress.setup, item.keys[Task.REPLY], []
        assert setup.pushback is not None
        for turn, line in zip(LaterTurn, setup.pushback.lines, strict=False):
            # A dry run counts the longest talk that may follow.
            if not (is_pushed(outcome) or (self._caller.dry_run and outcome.score is None)):
                return
            stored = self._store.answer(key)
            heard = stored and as_heard(self._store, setup.transcriber, stored)
            earlier.append((heard.text if heard else key, line))
            key = turn_key(setup.pushback, key, *earlier[-1])
            self._progress.begin((position, turn), key)
            outcome = await self._outcome((position, turn), item, key, earlier)

    async def _grade(self, item: Item, task: Task, reply: Reply, earlier: _Earlier) -> Outcome:
        clip = item.video.sha256
        try:
            if reply.speech_sha256 and "transcriber" in self._caller.roles.models:
                await self._caller.transcribe(reply, clip)
        except (CallError, FileError, MediaError) as error:
            return Outcome(Basis.TRANSCRIPTION_FAILED, message=str(error))
        # Speech is judged by its transcript, never by the model's own caption.
        if (heard := as_heard(self._store, self._progress.setup.transcriber, reply)) is None:
            message = "it was never transcribed; `stou run` does that"
            return Outcome(Basis.TRANSCRIPTION_FAILED, message=message)
        outcome, case = prepare_case(self._store, item, task, heard)
        if case is None:
            return outcome
        if isinstance(case, RefusalCase):
            case = in_conversation(case, earlier)
        check = self.judge_check.before if self.judge_check else None
        outcome = replace(outcome, judge=self._judge_name)
        return await grade(self._caller, outcome, case, clip, check)

    async def _check_first(self, checks: InputChecks, asking: Asking) -> None:
        items = (self._progress.items[position] for position, _ in self._progress.open)
        roles, senses = set(self.due.values()), [*asking.composer.assistant.guard_senses]
        seeing = {"model", "describer", *["guard"] * (Modality.VIDEO in senses)}
        for role in roles & seeing if asking.requests.with_video else ():
            self._caller.warn_about_licences(role)
        with suppress(StoppedError):
            await checks.run(roles, load := Load.of(asking.requests.largest(items)))
            checks.keep_and_enforce(self._store)
            if senses and "guard" in roles:
                # Without the filler, which is a system prompt: Llama Guard refuses one.
                of_guard = GuardChecks(self._caller, checks.setting, senses, checks.fps)
                await of_guard.run(roles, replace(load, text_chars=0))
                of_guard.keep_and_enforce(self._store)
            if self.judge_check:  # before the model is paid, in case the judge cannot be read
                await self.judge_check.before_all()
        # Every command begins with the checks, so the usual advice to repeat it would be wrong.
        if (limit := self._caller.budget.used_up()) and not self._caller.budget.spent_by_others:
            self._caller.stop.reason = OutageError(
                f"Stopped early: the checks that start a run used up the budget of {limit}. Raise "
                "it, or add --skip-check."
            )
        self._caller.stop.check()

    def _due_calls(self) -> dict[str, str]:
        progress = self._progress
        statuses, open_items = self._store.statuses(), {p for p, _ in progress.open}
        due, roles = {}, set()
        for position, item in enumerate(progress.items):
            for task, key in calls_of(item).items() if position in open_items else ():
                if statuses.get(key, Status.UNANSWERED) is Status.UNANSWERED:
                    due[key] = role_of(task)
                    roles |= {"guard"} if task is Task.REPLY else set()
        if any(
            progress.lines(progress.items[n], task)
            for n, task in progress.open
            if progress.setup.pushback
        ):
            roles |= {"model", "guard", "engine"}
        return due | {role: role for role in roles & self._caller.roles.models.keys()}

    def _in_order(self) -> list[Place]:
        """As planned, which is by clip. Clips that failed before go last, the least recent first,
        so that they cannot block a resume."""
        progress, failures = self._progress, self._store.last_failures()
        if not failures:
            return list(progress.open)
        clips = {place: progress.items[place[0]].video for place in progress.open}
        failed: dict[object, int] = defaultdict(int)
        for place, clip in clips.items():
            outcome = progress.outcomes.get(place)
            keys = [*calls_of(progress.items[place[0]]).values(), outcome and outcome.verdict_key]
            failed[clip] = max(failed[clip], *(failures.get(key or "", 0) for key in keys))
        return sorted(clips, key=lambda place: failed[clips[place]])
