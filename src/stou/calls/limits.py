"""When a failed call is tried again, and how many calls may be in flight."""

import asyncio
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from stou.models.interface import FatalError, TransientError

_Result = TypeVar("_Result")

FIRST_WAIT_S = 0.5
LONGEST_BACKOFF_S = 30
LONGEST_RETRY_AFTER_S = 600
# A rate limit is no fault of the call and costs nothing, so it gets this many times the tries.
RATE_LIMIT_RETRY_FACTOR = 3


async def with_retries(
    attempt: Callable[[], Awaitable[_Result]],
    limit: Callable[[TransientError], int],
    sleep: Callable[[float], Awaitable[None]],
    on_wait: Callable[[TransientError, float], None],
) -> _Result:
    """`limit` says how many more tries a call that failed in some way may have."""
    failures = {False: 0, True: 0}  # rate limits apart, so neither uses up the other's tries
    while True:
        try:
            return await attempt()
        except TransientError as error:
            failures[error.rate_limited] += 1
            factor = RATE_LIMIT_RETRY_FACTOR if error.rate_limited else 1
            if failures[error.rate_limited] > limit(error) * factor:
                raise
            on_wait(error, wait_s := _wait_s(error, sum(failures.values())))
        await sleep(wait_s)


def _wait_s(error: TransientError, tries: int) -> float:
    if error.retry_after_s is None:
        backoff_s = min(LONGEST_BACKOFF_S, FIRST_WAIT_S * 2.0 ** min(tries - 1, 16))
        return backoff_s * random.uniform(0.5, 1)
    if error.retry_after_s > LONGEST_RETRY_AFTER_S:
        raise FatalError(
            f"The server asks for a wait of {error.retry_after_s / 60:,.0f} minutes ({error}). "
            "Run the same command again after that."
        )
    # With jitter, so that the rejected calls do not all return at once.
    return error.retry_after_s * random.uniform(1, 1.2)


class Throttle:
    """Calls in flight to one model: halved on a rate limit, then slowly raised again."""

    def __init__(self, most: int, *, slow_start: bool = False) -> None:
        """`slow_start` starts with one call, and doubles the number each round."""
        self._most = most
        self._limit = 1.0 if slow_start else float(most)
        self._in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._cuts = 0
        self._paused_until_s = 0.0

    @property
    def limit(self) -> int:
        return int(self._limit)

    @asynccontextmanager
    async def turn(self, sleep: Callable[[float], Awaitable[None]]) -> AsyncIterator[None]:
        await self._enter()
        cuts = self._cuts
        try:
            # A wait that the server names holds for every call, not just the one that it refused.
            if (wait_s := self._paused_until_s - time.monotonic()) > 0:
                await sleep(wait_s)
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
        # Halve once per burst of 429s, not once per rejected call.
        if cuts_at_start == self._cuts:
            self._cuts += 1
            self._limit = max(1, min(self._limit, self._in_flight) / 2)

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
        self._in_flight -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._in_flight < self.limit:
            if not (admitted := self._waiting.popleft()).cancelled():
                self._in_flight += 1
                admitted.set_result(None)
