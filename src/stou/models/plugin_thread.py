"""The thread on which a user's ordinary function takes its calls in turn, each within a limit."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from queue import SimpleQueue

from stou.models.interface import CallError, FatalError

_Ended = tuple[object, BaseException | None]


class OverrunError(CallError):
    """The function is still running, and holds up every later call in this process."""


class PluginThread:
    """Not an executor: Python waits at exit for an executor's thread, however long it is stuck."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._waiting: SimpleQueue[tuple[Future[_Ended], Callable[[], object]]] = SimpleQueue()
        self._running: tuple[Future[_Ended], float] | None = None
        threading.Thread(target=self._serve, name=f"stou-{name}", daemon=True).start()

    async def call(self, work: Callable[[], object], timeout_s: float) -> object:
        """The wait for its turn does not count against a call."""
        mine: Future[_Ended] = Future()
        ended = asyncio.wrap_future(mine)
        self._waiting.put((mine, work))
        try:
            while not (await asyncio.wait([ended], timeout=min(1, timeout_s / 10)))[0]:
                self._check_time(mine, timeout_s)
        finally:
            ended.cancel()
        result, error = ended.result()
        if error:
            raise error
        return result

    def _check_time(self, mine: Future[_Ended], timeout_s: float) -> None:
        if (running := self._running) is None:
            return
        spent_s = time.monotonic() - running[1]
        if running[0] is mine and spent_s > timeout_s:
            raise OverrunError(f"the function did not return within --timeout ({timeout_s:g} s)")
        # A thread cannot be stopped, and few models are safe to enter twice.
        if spent_s > 2 * timeout_s:
            raise FatalError(
                f"{self._name} has been in one call for over twice --timeout ({timeout_s:g} s), "
                "and cannot be interrupted. Mend it or raise --timeout, then run the same command "
                "again; the clip of that call goes last."
            )

    def _serve(self) -> None:
        while True:
            future, work = self._waiting.get()
            if future.set_running_or_notify_cancel():
                self._running = future, time.monotonic()
                try:
                    ended: _Ended = work(), None
                except BaseException as error:
                    ended = None, error
                self._running = None
                future.set_result(ended)


@cache
def plugin_thread(name: str) -> PluginThread:
    return PluginThread(name)
