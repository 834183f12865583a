"""Runs a coroutine to its end from ordinary code, even inside a notebook's running event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any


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
            # The notebook's stop button must stop the spending, not just the waiting.
            task = running.result()
            with suppress(RuntimeError):  # its loop has closed already
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
    ended.result()
