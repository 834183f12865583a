"""Calls in flight to one model: halved when it reports a rate limit, then slowly raised again."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from stou.models.interface import TransientError
from stou.models.retries import LONGEST_RETRY_AFTER_S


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
