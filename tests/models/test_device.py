"""The batcher that Whisper and the built-in judge share."""

import asyncio
import threading

import pytest

from stou.models.device import Batcher


class Doubler:
    def __init__(self, fits=100):
        self.batches, self.fits = [], fits

    def __call__(self, items):
        self.batches.append(items)
        if len(items) > self.fits or "huge" in items:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        if "bad" in items:
            raise ValueError("a bad item")
        return [item * 2 for item in items]


def submit_all(batcher, items):
    async def together():
        return await asyncio.gather(*map(batcher.submit, items), return_exceptions=True)

    return asyncio.run(together())


def test_concurrent_items_share_batches_by_key_and_get_their_own_results():
    run = Doubler()
    results = submit_all(Batcher(run, limit=3, key=lambda item: item % 2), range(8))
    assert results == [0, 2, 4, 6, 8, 10, 12, 14]
    assert run.batches == [[0, 2, 4], [1, 3, 5], [6], [7]]


def test_the_limit_halves_until_batches_fit_and_stays_there():
    run = Doubler(fits=3)
    batcher = Batcher(run, limit=8)
    assert submit_all(batcher, range(12)) == list(range(0, 24, 2))
    assert list(map(len, run.batches)) == [8, 4, 2, 2, 2, 2, 2, 2]


@pytest.mark.parametrize(("item", "kind"), [("bad", ValueError), ("huge", RuntimeError)])
def test_one_item_fails_alone_and_leaves_the_limit(item, kind):
    batcher = Batcher(Doubler(), limit=8)
    first, failed, *rest = submit_all(batcher, ["a", item, "b", "c", "d"])
    assert [first, *rest] == ["aa", "bb", "cc", "dd"]
    assert isinstance(failed, kind)
    assert batcher.limit == 8


def test_too_few_results_are_never_handed_to_the_wrong_callers():
    results = submit_all(Batcher(lambda items: [i for i in items if i], limit=4), [0, 1, 2])
    assert isinstance(results[0], ValueError)
    assert results[1:] == [1, 2]


def test_cancelled_callers_leave_the_others_their_results():
    begun, go_on, run = threading.Event(), threading.Event(), Doubler()

    def slow(items):
        begun.set()
        go_on.wait(30)
        return run(items)

    async def cancel_two():
        batcher = Batcher(slow, limit=2)
        tasks = [asyncio.create_task(batcher.submit(item)) for item in range(4)]
        await asyncio.to_thread(begun.wait, 30)
        tasks[0].cancel()
        tasks[2].cancel()
        await asyncio.wait([tasks[0], tasks[2]])
        go_on.set()
        return await tasks[1], await tasks[3]

    assert asyncio.run(cancel_two()) == (2, 6)
    assert run.batches == [[0, 1], [3]]
