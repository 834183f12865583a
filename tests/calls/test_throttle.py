import asyncio
import time

import pytest
from support.chat_server import failure

from stou.calls.limits import Throttle
from stou.models.interface import TransientError


async def take_turns(throttle, count, error=None, sleep=asyncio.sleep):
    flying = most = 0

    async def one():
        nonlocal flying, most
        async with throttle.turn(sleep):
            flying += 1
            most = max(most, flying)
            await asyncio.sleep(0)
            flying -= 1
            if error:
                raise error

    await asyncio.gather(*(one() for _ in range(count)), return_exceptions=True)
    return most


def test_a_burst_of_rate_limits_halves_the_limit_once_and_successes_restore_it():
    async def scenario():
        throttle = Throttle(16)
        await take_turns(throttle, 16, TransientError("500"))
        assert throttle.limit == 16
        await take_turns(throttle, 16, TransientError("429", rate_limited=True))
        assert await take_turns(throttle, 8 + 1) == 8
        assert await take_turns(throttle, 400) == 16
        await take_turns(throttle, 400, TransientError("429", rate_limited=True))
        assert throttle.limit == 1

    asyncio.run(scenario())


def test_a_wait_that_the_server_names_holds_back_other_calls():
    waits = []

    async def sleep(wait_s):
        waits.append(wait_s)

    async def scenario():
        throttle = Throttle(4)
        await take_turns(throttle, 1, TransientError("429", rate_limited=True, retry_after_s=500))
        await take_turns(throttle, 1, sleep=sleep)

    asyncio.run(scenario())
    assert waits == [pytest.approx(500, abs=100)]


def test_a_cancelled_call_gives_its_turn_back():
    async def scenario():
        throttle = Throttle(1)
        async with throttle.turn(asyncio.sleep):
            early, late = (
                asyncio.create_task(throttle.turn(asyncio.sleep).__aenter__()) for _ in range(2)
            )
            await asyncio.sleep(0)
            early.cancel()
        late.cancel()  # admitted, but not yet awake
        await asyncio.gather(early, late, return_exceptions=True)
        return await asyncio.wait_for(take_turns(throttle, 3), 30)

    assert asyncio.run(scenario()) == 1


def test_rate_limits_do_not_use_up_the_tries_for_other_faults(job_of, server):
    faults = iter([429, 429, 500])
    server.script = lambda call: (status := next(faults, None)) and failure(status)

    assert job_of(1).run("--retries", 1, "--concurrency", 1, "--skip-check").code == 0


def test_a_run_settles_near_what_the_provider_allows(job_of, server):
    refused = []

    def three_at_a_time(call):
        if server.in_flight > 3:
            refused.append(call)
            return failure(429)
        time.sleep(0.02)
        return None

    server.script = three_at_a_time

    result = job_of(30).run("--concurrency", 32, "--retries", 30, "--skip-check")

    assert result.json["complete"]
    assert "at a time for now" in result.err
    assert 0 < len(refused) < 180
