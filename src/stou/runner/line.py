"""The path that every call takes: a limit on calls in flight, retries, and the reasons to stop."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from stou.errors import StouError
from stou.listener import Listener
from stou.models.interface import FatalError, Reply, TransientError, Usage
from stou.models.retries import Retries
from stou.protocol.judge import BUILTIN, Judgement
from stou.runner.budget import Budget
from stou.runner.changes import Provenance
from stou.runner.throttle import Throttle

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Counted in clips, since one oversized clip fails all of its calls and proves nothing.
FAILING_CLIPS_TO_STOP = 6
RETRIES_BEFORE_FIRST_CONTACT = 2
_NOTICE_EVERY_S = 30


class OutageError(StouError):
    """Nothing but failures lately, or a spent budget. The run ends as incomplete, rather than as
    badly set up."""


class BudgetError(OutageError):
    """The one reason to stop that lets the built-in judge go on, as it costs nothing."""


class HaltedError(Exception):
    """The run is stopping, so this call was not made."""


class Halt:
    """Set once, by whichever task first finds a reason to stop."""

    def __init__(self) -> None:
        self.reason: Exception | None = None
        self.event = asyncio.Event()

    def set(self, reason: Exception) -> None:
        self.reason = self.reason or reason
        self.event.set()

    def check(self) -> None:
        if self.reason is not None:
            raise HaltedError

    async def guarded(self, step: Callable[[], Awaitable[None]]) -> None:
        """A failure halts the other tasks instead of cancelling them: their calls are paid for."""
        try:
            await step()
        except HaltedError:
            pass
        except Exception as error:
            self.set(error)

    async def each(
        self, items: Iterable[_Item], work: Callable[[_Item], Awaitable[None]], at_once: int
    ) -> None:
        """Works through the items, and starts no more of them once halted."""
        queue = iter(items)

        async def worker() -> None:
            for item in queue:
                self.check()
                await work(item)
                await asyncio.sleep(0)  # stored work never waits, and would hold off Ctrl-C

        async with asyncio.TaskGroup() as workers:
            for _ in range(at_once):
                workers.create_task(self.guarded(worker))

    async def sleep(self, wait_s: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.event.wait(), wait_s)


class Line:
    """Calls to one model."""

    def __init__(
        self,
        who: str,
        provenance: Provenance,
        slots: asyncio.Semaphore,
        concurrency: int,
        retries: int,
        halt: Halt,
        listener: Listener,
        launch: str | None = None,
        budget: Budget | None = None,
        role: str = "model",
    ) -> None:
        self.role = role
        self._budget = budget or Budget((), (), {})
        self.who, self.provenance = who, provenance
        self._launch, self._slots, self._halt, self._listener = launch, slots, halt, listener
        self._most_retries, self._free = retries, provenance.model.name == BUILTIN
        self._retries = Retries(self._limit, halt.sleep, self._announce)
        # Until some calls have ended, nothing says what those in flight will cost.
        self._throttle = Throttle(concurrency, halt.sleep, gently=self._budget.counts_tokens)
        self._reached = False
        self._failing: set[str] = set()
        self._noticed_s = -float(_NOTICE_EVERY_S)

    async def call(self, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
        async def unless_halted() -> _Result:
            async with self._throttle.turn():
                if not (self._free and isinstance(self._halt.reason, BudgetError)):
                    self._halt.check()
                return await self._within_budget(attempt)

        # The slot is held through the waits, so that a rate limit also slows new calls.
        async with self._slots:
            try:
                result = await self._retries.call(unless_halted)
            except TransientError as error:
                if error.unreachable and not self._reached:
                    raise FatalError(
                        f"Cannot reach {self.who}: {error}. Check the base URL, and that the "
                        "server is running."
                        + (f" Start it with:\n{self._launch}" if self._launch else "")
                    ) from None
                raise
        self._reached = True
        return result

    def succeeded(self) -> None:
        self._failing.clear()

    def failed(self, clip: str, message: str) -> None:
        self._failing.add(clip)
        if len(self._failing) >= FAILING_CLIPS_TO_STOP:
            self._halt.set(
                OutageError(
                    f"Stopped early: every call to {self.who} has failed for "
                    f"{len(self._failing)} clips in a row, the last with: {message}"
                )
            )

    async def _within_budget(self, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
        budget, role = self._budget, self.role
        if objection := budget.objection(role):
            self._halt.set(BudgetError(f"Stopped early: {objection}."))
            raise HaltedError
        budget.began(role)
        try:
            result = await attempt()
        except BaseException as error:
            # Any other failure may have come after the provider did the work.
            free = isinstance(error, TransientError) and (error.rate_limited or error.unreachable)
            budget.failed(role, billable=not free)
            raise
        if isinstance(result, Reply | Judgement):
            budget.answered(role, result.usage, blocked=result.block_reason is not None)
        else:
            budget.answered(role, Usage(), blocked=False)
        return result

    def _limit(self, error: TransientError) -> int:
        if error.unreachable and not self._reached:
            return min(self._most_retries, RETRIES_BEFORE_FIRST_CONTACT)
        return self._most_retries

    def _announce(self, error: TransientError, wait_s: float) -> None:
        if time.monotonic() - self._noticed_s >= _NOTICE_EVERY_S:
            self._noticed_s = time.monotonic()
            slower = f", {self._throttle.limit} at a time for now" * error.rate_limited
            self._listener.notice(f"Retrying {self.who} in {wait_s:.1f} s{slower}: {error}")
