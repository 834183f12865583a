"""When a failed call is tried again, and how many calls may be in flight."""

import asyncio
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from stou.models.interface import FatalError, TransientError

_Result = TypeVar("_Result")

FIRST_WAIT_S = 0.5
LONGEST_BACKOFF_S = 30
LONGEST_RETRY_AFTER_S = 600
# A rate limit says nothing against the call itself, and costs nothing.
RATE_LIMIT_PATIENCE = 3


@dataclass(frozen=True)
class Retries:
    limit: Callable[[TransientError], int]
    """How many more tries a call that failed in this way may have."""
    sleep: Callable[[float], Awaitable[None]]
    on_wait: Callable[[TransientError, float], None]

    async def call(self, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
        # Most calls succeed, and are spared the cost of setting up the retries.
        try:
            return await attempt()
        except TransientError as error:
            first = [error]
        failures = [0, 0]  # the others, and rate limits: neither uses up the other's tries

        def spent(state: RetryCallState) -> bool:
            error = _error(state)
            failures[error.rate_limited] += 1
            patience = RATE_LIMIT_PATIENCE if error.rate_limited else 1
            return failures[error.rate_limited] > self.limit(error) * patience

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(TransientError),
            stop=spent,
            wait=_wait_s,
            sleep=self.sleep,
            before_sleep=lambda state: self.on_wait(_error(state), state.upcoming_sleep),
            reraise=True,
        )

        async def once() -> _Result:
            if first:
                raise first.pop()
            return await attempt()

        return await retrying(once)


def _wait_s(state: RetryCallState) -> float:
    error = _error(state)
    if error.retry_after_s is None:
        backoff_s = min(LONGEST_BACKOFF_S, FIRST_WAIT_S * 2.0 ** min(state.attempt_number - 1, 16))
        return backoff_s * random.uniform(0.5, 1)
    if error.retry_after_s > LONGEST_RETRY_AFTER_S:
        raise FatalError(
            f"The server asks for a wait of {error.retry_after_s / 60:,.0f} minutes ({error}). "
            "Run the same command again after that."
        )
    # Spread out, so that the calls that were turned away together do not return together.
    return error.retry_after_s * random.uniform(1, 1.2)


def _error(state: RetryCallState) -> TransientError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, TransientError)
    return error


class Throttle:
    def __init__(
        self, most: int, sleep: Callable[[float], Awaitable[None]], *, gently: bool = False
    ) -> None:
        """`gently` starts with one call, and doubles the number each round."""
        self._most, self._sleep = most, sleep
        self._limit = 1.0 if gently else float(most)
        self._flying = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._cuts = 0
        self._paused_until_s = 0.0

    @property
    def limit(self) -> int:
        return int(self._limit)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        await self._enter()
        cuts = self._cuts
        try:
            # A wait that the server names holds for every call, not just the one that it refused.
            if (wait_s := self._paused_until_s - time.monotonic()) > 0:
                await self._sleep(wait_s)
            yield
        except TransientError as error:
            if error.rate_limited:
                self._slow_down(cuts, error.retry_after_s or 0)
            raise
        else:
            step = 1 / self._limit if self._cuts else 1
            self._limit = min(self._most, self._limit + step)
        finally:
            self._leave()

    def _slow_down(self, cuts_at_start: int, wait_s: float) -> None:
        if wait_s <= LONGEST_RETRY_AFTER_S:  # a longer one stops the run
            self._paused_until_s = max(self._paused_until_s, time.monotonic() + wait_s)
        # Calls that set out together are turned away together, and are one piece of news.
        if cuts_at_start == self._cuts:
            self._cuts += 1
            self._limit = max(1, min(self._limit, self._flying) / 2)

    async def _enter(self) -> None:
        admitted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append(admitted)
        self._admit()
        try:
            await admitted
        except asyncio.CancelledError:
            if not admitted.cancelled():
                self._leave()
            raise

    def _leave(self) -> None:
        self._flying -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._flying < self.limit:
            if not (admitted := self._waiting.popleft()).cancelled():
                self._flying += 1
                admitted.set_result(None)
