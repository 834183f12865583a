"""Keeps out of a call's latency the time for which it queued for a model in this process."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

_Result = TypeVar("_Result")

WAITS: ContextVar[list[float]] = ContextVar("waits")
"""`Caller` sets it for each attempt."""


def queued(work: Callable[[], _Result]) -> Callable[[], _Result]:
    """The same work, which notes how long after this it began."""
    waits, since_s = WAITS.get([]), time.perf_counter()

    def begin() -> _Result:
        waits.append(time.perf_counter() - since_s)
        return work()

    return begin
