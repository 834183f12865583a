"""When a failed call is tried again, and after how long."""

import random
from collections.abc import Awaitable, Callable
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
