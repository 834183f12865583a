"""The path that every call takes: a limit on calls in flight, retries, and the reasons to stop."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from stou.calls.budget import Budget
from stou.calls.limits import Retries, Throttle
from stou.calls.provenance import Provenance
from stou.calls.stopping import BudgetError, OutageError, StoppedError, StopSignal
from stou.judges.interface import BUILTIN, Judgement
from stou.models.interface import FatalError, Reply, TransientError, Usage
from stou.terminal import Listener

_Result = TypeVar("_Result")

# Counted in clips, since one oversized clip fails all of its calls and proves nothing.
FAILING_CLIPS_TO_STOP = 6
RETRIES_BEFORE_FIRST_CONTACT = 2
_NOTICE_EVERY_S = 30


class Line:
    """Calls to one model."""

    def __init__(
        self,
        who: str,
        provenance: Provenance,
        slots: asyncio.Semaphore,
        concurrency: int,
        retries: int,
        halt: StopSignal,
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
            raise StoppedError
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
