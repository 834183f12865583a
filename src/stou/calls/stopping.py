"""Running calls from ordinary code, and stopping them without losing those in flight."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from stou.errors import StouError


def block_on(start: Callable[[], Coroutine[Any, Any, None]]) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _in_thread(start)
    return asyncio.run(start())


def _in_thread(start: Callable[[], Coroutine[Any, Any, None]]) -> None:
    running: Future[asyncio.Task[None]] = Future()

    async def main() -> None:
        task = asyncio.create_task(start())
        running.set_result(task)
        await task

    with ThreadPoolExecutor(1) as thread:
        ended = thread.submit(asyncio.run, main())
        try:
            # In slices, since an endless wait cannot be interrupted on Windows.
            while wait([ended], timeout=0.2).not_done:
                pass
        except BaseException:
            # Interrupting a notebook's cell must cancel the calls, which run in another thread.
            task = running.result()
            with suppress(RuntimeError):  # its loop has closed already
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
    ended.result()


class OutageError(StouError):
    """Every recent call failed, or the budget is spent. The command exits with 3, not 2."""


class BudgetError(OutageError):
    """The one reason to stop that lets a free judge go on."""


class StoppedError(Exception):
    """The run is stopping, so this call was not made."""


class StopSignal:
    """Set once, by whichever task first finds a reason to stop."""

    def __init__(self) -> None:
        self.reason: Exception | None = None
        self.event = asyncio.Event()

    def set(self, reason: Exception) -> None:
        self.reason = self.reason or reason
        self.event.set()

    def check(self) -> None:
        if self.reason is not None:
            raise StoppedError

    async def guarded(self, step: Callable[[], Awaitable[None]]) -> None:
        """A failure stops the other tasks instead of cancelling them: their calls are paid for."""
        try:
            await step()
        except StoppedError:
            pass
        except Exception as error:
            self.set(error)

    async def sleep(self, wait_s: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.event.wait(), wait_s)
