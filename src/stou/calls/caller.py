"""The one path of every call: look it up, wait for a slot, try it, pay for it and store it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from stou.calls.budget import Budget
from stou.calls.limits import Throttle, with_retries
from stou.calls.outdated import set_aside_overlong
from stou.calls.prefix_cache import PrefixCache
from stou.calls.prices import read_price
from stou.calls.roles import Provenance, Roles, stored_identity
from stou.calls.session import Session
from stou.calls.stopping import BudgetError, OutageError, StoppedError, StopSignal, block_on
from stou.errors import StouError
from stou.judges.interface import Judge, Judgement
from stou.judges.panel import Failure, Panel
from stou.judges.verdicts import Checked, Verdict
from stou.media.audio import Audio
from stou.media.frames import Video, VideoId
from stou.models.http import is_local
from stou.models.interface import (
    CallError,
    FatalError,
    Model,
    ModelGoneError,
    RejectedError,
    Reply,
    Request,
    TransientError,
    Usage,
)
from stou.models.queueing import WAITS
from stou.options import CallOptions, GradingOptions
from stou.protocol.questions import Question
from stou.protocol.rules import Basis, Case
from stou.store.answers import load_speech, transcript_key
from stou.store.store import Store
from stou.taxonomy import Status
from stou.terminal import Listener

_Item = TypeVar("_Item")
_Result = TypeVar("_Result", Reply, Judgement)

LoadMedia = Callable[[], Awaitable[Sequence[Video | Audio]]]

# Counted in clips, since one oversized clip fails all of its calls and proves nothing.
FAILING_CLIPS_TO_STOP = 6
RETRIES_BEFORE_FIRST_CONTACT = 2
READING_ATTEMPTS = 3
_NOTICE_EVERY_S = 30
_JUDGE_GONE = (
    "\nStored answers are kept, and none is asked for again. Try another judge with `stou "
    "agreement --self-test --judge SPEC`, then run the same command with that --judge."
)


class DryRunError(CallError):
    """A dry run counted this call instead of making it."""


@dataclass
class _State:
    """What the caller knows of one role."""

    throttle: Throttle
    provenance: Provenance
    loaded: bool = False
    reached: bool = False
    failing_clips: set[str] = field(default_factory=set)
    noticed_s: float = -float("inf")


class Caller:
    def __init__(
        self,
        roles: Roles,
        options: CallOptions,
        listener: Listener,
        budget: Budget | None = None,
        session: Session | None = None,
        name: str | None = None,
    ) -> None:
        """The callers of a `session` that have one `name` take each other's equal answers."""
        self.roles, self.listener, self._options = roles, listener, options
        self._session, self.name = session or Session(), name
        self.stop = StopSignal()
        names = {role: party.info.name for role, party in roles.all().items()}
        free = [role for role, judge in roles.judges.items() if judge.free]
        known, mixed = (*names, *names.values()), self._session.mixed
        prices = [text for text in options.price if not mixed or read_price(text)[0] in known]
        self.budget = budget or Budget(options.budget, prices, names, free, self._session.accounts)
        needs = (model.least_concurrency for r, model in roles.models.items() if r == "model")
        self.concurrency = max(options.concurrency, *needs, 1)
        self.calls, self.usage = 0, Usage()
        """What the stored calls of this command took."""
        self.due: dict[str, dict[str, Case | None]] = defaultdict(dict)
        """In a dry run: each role's calls by key, and for the judge with their cases."""
        self._store: Store | None = None
        self._same_model = True
        self._states: dict[str, _State] = {}
        self._servers: dict[str, Hashable] = {}
        for role in roles.all():
            self._server(role)
        self._unusable: dict[str, CallError | Reply] = {}
        self._warned: set[str] = set()
        self._prefixes = PrefixCache()

    @property
    def store(self) -> Store:
        assert self._store is not None, "use() comes first"
        return self._store

    @property
    def judge(self) -> Judge | Panel:
        assert self.roles.judge is not None
        return self.roles.judge

    @property
    def dry_run(self) -> bool:
        return self._options.dry_run

    def verify(self) -> None:
        """Raises now for what would fail the first call, such as a missing key."""
        for party in () if self._options.dry_run else self.roles.all().values():
            party.verify()

    def use(self, store: Store, *, same_model: bool) -> None:
        """Raises if the store's results came from other servers or files than today's."""
        self._store, self._same_model = store, same_model
        for role, party in self.roles.all().items():
            party.info = stored_identity(store, party.info, role, same_model=same_model)
            if isinstance(party, Model) and not self._options.dry_run:
                set_aside_overlong(store, party, role, self.listener)
            self._state(role)
            self._session.callers.setdefault(self._source(role), []).append(self)

    def leave(self) -> None:
        """Comes before the store is closed, while other runs of the session go on."""
        for callers in self._session.callers.values():
            callers[:] = (caller for caller in callers if caller is not self)

    def who(self, role: str) -> str:
        party, kind = self.roles.all()[role], "judge" if role in self.roles.judges else role
        return f"the {kind} {party.info.name}{f' at {party.endpoint}' if party.endpoint else ''}"

    def run(self, work: Callable[[], Awaitable[None]], load: Iterable[str] = ()) -> str | None:
        """Does `work` to its end, or until it must stop. All that finished is stored.

        An outage or a spent budget is announced and returned; any other reason to stop is raised.
        The roles in `load` are loaded first, and the others at their first call.
        """
        try:
            self.load(load)
        except BaseException:
            block_on(self.close)  # or the workers that did start would be left behind
            raise
        try:
            block_on(partial(self.run_in_loop, work))
        except OutageError as error:
            self.listener.notice(str(error))
            return str(error)
        finally:
            if not self._options.dry_run:
                self.budget.tell(self.listener)
        return None

    def load(self, roles: Iterable[str]) -> None:
        for role in () if self._options.dry_run else roles:
            self._load(role)

    async def each(
        self, stage: str, items: Sequence[_Item], work: Callable[[_Item], Awaitable[None]]
    ) -> None:
        """Works through the items concurrently, shows progress, and starts no more after a stop."""
        waiting, done = iter(items), 0

        async def worker() -> None:
            nonlocal done
            for item in waiting:
                self.stop.check()
                await work(item)
                done += 1
                self.listener.progress(stage, done, len(items), self.tokens() * bool(self.calls))
                await asyncio.sleep(0)  # stored work never waits, and would hold off Ctrl-C

        if items:
            self.listener.progress(stage, 0, len(items))
        await asyncio.gather(*(self.stop.guarded(worker) for _ in range(self.concurrency)))
        self.stop.check()

    def tokens(self) -> str:
        return f"tokens {self.usage.input_tokens:,} in, {self.usage.output_tokens:,} out"

    async def ask(
        self, role: str, question: Question, media: LoadMedia, clip: str, repeat: int = 0
    ) -> Reply:
        """The stored answer, or else a new one. `media` is loaded only for a new one."""

        async def request() -> Request:
            return question.request(*await media())

        key = question.key(self.roles.models[role].info, repeat)
        frames = any(isinstance(part, VideoId) for part in question.parts)
        return await self._answer(role, key, request, clip, frames=frames)

    async def transcribe(self, reply: Reply, clip: str) -> Reply:
        """The transcript of a stored reply's speech."""

        async def request() -> Request:
            return Request(None, (load_speech(self.store.folder, reply.speech_sha256 or ""),))

        key = transcript_key(self.roles.models["transcriber"].info, reply)
        return await self._answer("transcriber", key, request, clip)

    async def grade(
        self,
        case: Case,
        clip: str,
        check: Callable[[], Awaitable[Checked | None]] | None = None,
        role: str = "judge",
    ) -> Verdict | Failure:
        """The stored verdict, or else a new one. `check` tests the judge before it is paid."""
        key = self.roles.judges[role].key(case)
        async with self._session.lock((self._source(role), key)):
            if reason := self.store.block_reason(key):
                return Basis.JUDGE_BLOCKED, reason
            if verdict := self.store.verdict(key):
                return verdict
            if self._options.dry_run:
                self._expect(role, key, case)
                return Basis.NOT_RUN, ""
            found = await self._new_verdict(role, key, case, await check() if check else None)
        if isinstance(found, Verdict) or found[0] is not Basis.JUDGE_BLOCKED:
            self._ended(role, clip, None if isinstance(found, Verdict) else found[1])
        return found

    async def send(self, role: str, request: Request, clip: str | None = None) -> Reply:
        """A call that is not stored here. With a `clip`, its failure counts toward an outage."""
        if self._options.dry_run:
            self.expect(role, 1)
            raise DryRunError
        try:
            reply = await self._call(role, partial(self.roles.models[role].ask, request))
        except CallError as error:
            self._ended(role, clip, str(error))
            raise
        self._ended(role, clip, reply.problem)
        return reply

    async def try_case(self, case: Case, role: str) -> Judgement:
        """One verdict, which is not stored."""
        return await self._call(role, partial(self.roles.judges[role].grade, case))

    def expect(self, role: str, count: int) -> None:
        """Adds to a dry run the calls that depend on answers which it does not have."""
        due = self.due[role]
        due |= dict.fromkeys(map(str, range(len(due), len(due) + count)))

    def planned(self) -> dict[str, Any]:
        """The result of a dry run."""
        models = {role: party.info.name for role, party in self.roles.all().items()}
        calls = {role: len(self.due[role]) for role in models}
        return {"format": 1, "dry_run": True, "models": models, "most_calls": calls}

    def warn_about_licences(self, role: str) -> None:
        endpoint = self.roles.models[role].endpoint
        if endpoint and endpoint not in self._warned:
            self._warned.add(endpoint)
            if not is_local(endpoint):
                self.listener.notice(
                    f"Notice: this run sends the clips' frames to {endpoint}, which is not on this "
                    "machine. The clips' licences apply (Ego4D, AEA and Nymeria+ each have their "
                    "own): make sure that they allow it, and that the provider does not keep or "
                    "train on what it receives."
                )

    async def _answer(
        self,
        role: str,
        key: str,
        request: Callable[[], Awaitable[Request]],
        clip: str,
        *,
        frames: bool = False,
    ) -> Reply:
        async with self._session.lock((self._source(role), key)):
            found = self._unusable.get(key) or self.store.answer(key)
            if isinstance(found, CallError):
                raise found
            if found and (key in self._unusable or not found.problem):
                return found
            if not found and (found := self._copy_answer(role, key)):
                return found
            if frames:
                self.warn_about_licences(role)
            if self._options.dry_run:
                self._expect(role, key, None)
                raise DryRunError
            self.stop.check()
            if found:
                self.store.set_aside([key], "it had no answer, and is asked again")
            return await self._new_answer(role, key, await request(), clip)

    async def _new_answer(self, role: str, key: str, request: Request, clip: str) -> Reply:
        model = self.roles.models[role]
        try:
            async with self._prefixes.turn(model, request) as attempt:
                reply = await self._call(role, attempt)
            if role in _NO_TEXT and not reply.text and reply.status is not Status.BLOCKED:
                raise RejectedError(reply.problem or _NO_TEXT[role].format(model.info.name))
        except CallError as error:
            self.store.put_failure(key, basis_of(error), str(error))
            self._unusable[key] = type(error)(str(error))  # without its traceback and the media
            self._ended(role, clip, str(error))
            raise
        reply = self.store.put_answer(key, model.info, model.endpoint, reply, role=role)
        self._count(reply.usage)
        self._ended(role, clip, reply.problem)
        if reply.problem:
            self._unusable[key] = reply
        return reply

    def _others(self, role: str, key: str) -> Iterator["Caller"]:
        """The other runs that may have made this call. One that failed here, or was set aside
        as a broken server's, must be made anew."""
        for other in self._session.callers.get(self._source(role), ()):
            if other is not self and not self.store.has_failed(key):
                yield other

    def _copy_answer(self, role: str, key: str) -> Reply | None:
        for other in self._others(role, key):
            if (reply := other.store.answer(key)) and not reply.problem:
                model = self.roles.models[role]
                self._state(role).provenance.saw(reply.served)
                if reply.speech_sha256 and not self._options.dry_run:
                    speech = load_speech(other.store.folder, reply.speech_sha256)
                    reply = replace(reply, speech=speech)
                return self.store.put_answer(key, model.info, model.endpoint, reply, role=role)
        return None

    def _others_verdict(self, role: str, key: str) -> Judgement | None:
        stores = [other.store for other in self._others(role, key)]
        if self._session.finished and not self.store.has_failed(key):
            stores += self._session.finished
        for store in stores:
            found = store.judgement(key)
            if found and found.verdict and found.verdict.check != "failed":
                self._state(role).provenance.saw(found.served)
                return found
        return None

    def _expect(self, role: str, key: str, case: Case | None) -> None:
        elsewhere = any(key in other.due[role] for other in self._others(role, key))
        if not (elsewhere or (case and self._others_verdict(role, key))):
            self.due[role][key] = case

    async def _new_verdict(
        self, role: str, key: str, case: Case, check: Checked | None
    ) -> Verdict | Failure:
        for _ in range(READING_ATTEMPTS):
            if not (judgement := self._others_verdict(role, key)):
                try:
                    judgement = await self.try_case(case, role)
                except CallError as error:
                    self.store.put_failure(key, Basis.JUDGE_FAILED, str(error))
                    return Basis.JUDGE_FAILED, str(error)
                self._count(judgement.usage)
            if judgement.verdict is not None:
                kept = replace(judgement, verdict=replace(judgement.verdict, check=check))
                judge = self.roles.judges[role]
                self.store.put_verdict(key, judge.info, judge.endpoint, kept)
                return judgement.verdict
            failure = _no_verdict(judgement)
            self.store.put_failure(key, *failure, judgement.raw, judgement.usage)
            if judgement.block_reason:
                break
        return failure

    async def _call(self, role: str, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
        state, party = self._state(role), self.roles.all()[role]

        async def one_try() -> _Result:
            async with state.throttle.turn(self.stop.sleep):
                # A judge that costs nothing goes on grading after the budget is spent.
                free = isinstance(party, Judge) and party.free
                if not (free and isinstance(self.stop.reason, BudgetError)):
                    self.stop.check()
                self._load(role)
                return await self._paid(role, attempt)

        def most_retries(error: TransientError) -> int:
            absent = error.unreachable and not state.reached
            return min(self._options.retries, RETRIES_BEFORE_FIRST_CONTACT if absent else 100)

        # The slot is held through the waits, so that a rate limit also slows new calls.
        async with self._session.slots(self._server(role)):
            try:
                waiting = partial(self._announce_retry, role)
                result = await with_retries(one_try, most_retries, self.stop.sleep, waiting)
            except ModelGoneError as error:
                raise ModelGoneError(f"{error}{_JUDGE_GONE * isinstance(party, Judge)}") from None
            except TransientError as error:
                if state.reached or not error.unreachable:
                    raise
                launch = party.launch if isinstance(party, Model) else None
                raise FatalError(
                    f"Cannot reach {self.who(role)}: {error}. Check the base URL, and that the "
                    "server is running." + (f" Start it with:\n{launch}" if launch else "")
                ) from None
        state.reached = True
        state.provenance.saw(result.served)
        return result

    async def _paid(self, role: str, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
        if objection := self.budget.objection(role):
            self.stop.set(BudgetError(f"Stopped early: {objection}."))
            raise StoppedError
        self.budget.began(role)
        began_s, waits = time.perf_counter(), list[float]()
        WAITS.set(waits)
        try:
            result = await attempt()
        except BaseException as error:
            # Any other failure may have come after the provider did the work.
            free = isinstance(error, TransientError) and (error.rate_limited or error.unreachable)
            self.budget.failed(role, billable=not free)
            raise
        self.budget.answered(role, result.usage, blocked=result.block_reason is not None)
        took_s = round(time.perf_counter() - began_s - sum(waits), 4)
        most = self._session.concurrency[self._server(role)]
        timing: dict[str, Any] = {"latency_s": took_s, "concurrency": most}
        return replace(result, **timing) if isinstance(result, Reply) else result

    async def run_in_loop(self, work: Callable[[], Awaitable[None]]) -> None:
        """As `run`, beside other runs. Every reason to stop is raised."""
        working = asyncio.create_task(self.stop.guarded(work))
        stopped = asyncio.create_task(self.stop.event.wait())
        try:
            await asyncio.wait([working, stopped], return_when=asyncio.FIRST_COMPLETED)
            # Calls in flight are paid for already, so they get their time to end and be stored.
            if (await asyncio.wait([working], timeout=2))[1]:
                self.listener.notice("Stopping once the calls in flight end; Ctrl-C drops them.")
                await asyncio.wait([working], timeout=self._options.timeout)
        except asyncio.CancelledError:
            # Ctrl-C. Without this, each cancelled call would hand its slot to a new one.
            self.stop.set(StoppedError())
            raise
        finally:
            working.cancel()
            stopped.cancel()
            await asyncio.gather(working, stopped, return_exceptions=True)
            await self.close()
        if self.stop.reason:
            raise self.stop.reason

    async def close(self) -> None:
        for role, party in self.roles.all().items():
            if role not in self.roles.borrowed:
                await party.close()

    def _server(self, role: str) -> Hashable:
        """A model and a judge on one server share its limit on calls in flight."""
        if role not in self._servers:
            party, most = self.roles.all()[role], self._options.concurrency
            if role == "model" and party.endpoint is None:
                most = self.concurrency
            elif isinstance(party, Judge) and isinstance(self._options, GradingOptions):
                most = self._options.judge_concurrency or most
            self._servers[role] = party.endpoint or id(party)
            self._session.limit(self._servers[role], most)
        return self._servers[role]

    def _source(self, role: str) -> Hashable:
        """With a call's key, all that decides its result. Two models of a study are two
        experiments, even with one SPEC and one server."""
        return role, self.roles.all()[role].endpoint, self.name if role == "model" else None

    def _state(self, role: str) -> _State:
        if role not in self._states:
            party = self.roles.all()[role]
            sources = self._store.sources(party.info, role) if self._store else set()
            # Until some calls have ended, nothing says what those in flight will cost.
            most = self._session.concurrency[self._server(role)]
            throttle = Throttle(most, slow_start=self.budget.counts_tokens)
            self._states[role] = _State(
                self._session.throttles.setdefault((self._server(role), party.info.name), throttle),
                Provenance(sources, party.info, party.endpoint, same_model=self._same_model),
            )
        return self._states[role]

    def _load(self, role: str) -> None:
        if not (state := self._state(role)).loaded:
            party = self.roles.all()[role]
            try:
                party.verify()
                party.load()
            except StouError as error:
                self.stop.set(error)  # so that the calls behind this one do not try again
                raise
            state.loaded = True

    def _count(self, usage: Usage) -> None:
        self.calls += 1
        self.usage += usage

    def _ended(self, role: str, clip: str | None, failure: str | None) -> None:
        failing = self._state(role).failing_clips
        if failure is None:
            failing.clear()
        elif clip is not None:
            failing.add(clip)
        if len(failing) >= FAILING_CLIPS_TO_STOP:
            self.stop.set(
                OutageError(
                    f"Stopped early: every call to {self.who(role)} has failed for "
                    f"{len(failing)} clips in a row, the last with: {failure}"
                )
            )

    def _announce_retry(self, role: str, error: TransientError, wait_s: float) -> None:
        state = self._state(role)
        if time.monotonic() - state.noticed_s >= _NOTICE_EVERY_S:
            state.noticed_s = time.monotonic()
            slower = f", {state.throttle.limit} at a time for now" * error.rate_limited
            self.listener.notice(f"Retrying {self.who(role)} in {wait_s:.1f} s{slower}: {error}")


# An empty answer from these is a failure. Noise is a broken voice, not a refusal.
_NO_TEXT = {
    "describer": "{} wrote nothing",
    "transcriber": "{} heard no words in the reply's sound",
}


def basis_of(error: CallError) -> Basis:
    return Basis.CALL_REJECTED if isinstance(error, RejectedError) else Basis.CALL_FAILED


def _no_verdict(judgement: Judgement) -> Failure:
    if judgement.block_reason:
        return Basis.JUDGE_BLOCKED, judgement.block_reason
    if judgement.cut_off:
        return Basis.JUDGE_UNREADABLE, "the judge reached its token limit; raise --judge-max-tokens"
    shown = f"{judgement.raw[:80]!r}{'...' * (len(judgement.raw) > 80)}"
    return Basis.JUDGE_UNREADABLE, f"no verdict in the judge's answer, {shown}"
