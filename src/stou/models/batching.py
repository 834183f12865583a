"""Joins concurrent callers' items into batches, for work that is cheaper by the batch."""

import asyncio
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from stou.models.device import device_thread, is_out_of_memory, release_memory

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Callers that start together arrive over a few turns of the event loop.
GATHER_S = 0.005


def settle(future: Future[_Result], outcome: _Result | Exception) -> None:
    """For work that its caller may cancel up to the last moment."""
    if not future.set_running_or_notify_cancel():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


@dataclass(eq=False)
class _Entry(Generic[_Item, _Result]):
    item: _Item
    group: Hashable
    result: Future[_Result] = field(default_factory=Future)


class Batcher(Generic[_Item, _Result]):
    """`run` gets up to `limit` items of one `key`, on the device's thread, and returns a result
    for each, in order. It must be safe to repeat: a batch that raises is run again in parts, so
    that only the caller of a bad item gets the exception."""

    def __init__(
        self,
        run: Callable[[list[_Item]], Sequence[_Result]],
        *,
        limit: int,
        device: str = "cpu",
        key: Callable[[_Item], Hashable] = lambda _: None,
    ) -> None:
        self.limit = limit
        """Halves whenever a batch runs out of memory."""
        self._run, self._device, self._key = run, device, key
        self._lock = threading.Lock()
        self._waiting: list[_Entry[_Item, _Result]] = []

    async def submit(self, item: _Item) -> _Result:
        """A cancelled item is left out, or if its batch has begun, its result is dropped."""
        entry: _Entry[_Item, _Result] = _Entry(item, self._key(item))
        with self._lock:
            self._waiting.append(entry)
        try:
            try:
                await asyncio.sleep(GATHER_S)
            finally:
                # A turn for each item, cancelled or not, so that none can be left waiting.
                device_thread(self._device).submit(self._turn)
            return await asyncio.wrap_future(entry.result)
        finally:
            entry.result.cancel()

    def _turn(self) -> None:
        batch: list[_Entry[_Item, _Result]] = []
        with self._lock:
            waiting, self._waiting = self._waiting, []
            for entry in waiting:
                if batch and (len(batch) >= self.limit or entry.group != batch[0].group):
                    self._waiting.append(entry)
                elif entry.result.set_running_or_notify_cancel():
                    batch.append(entry)
        if batch:
            limit = self.limit
            if not self._settle(batch):
                self.limit = limit  # one oversized item says nothing about the size of batches

    def _settle(self, batch: list[_Entry[_Item, _Result]]) -> bool:
        """Whether each item fitted in memory, if only alone."""
        try:
            pairs = list(zip(batch, self._run([entry.item for entry in batch]), strict=True))
        except Exception as error:
            short = is_out_of_memory(error)
            if len(batch) == 1:
                batch[0].result.set_exception(error)
                return not short
        else:
            for entry, result in pairs:
                entry.result.set_result(result)
            return True
        # Out here, since the exception holds on to the failed batch's tensors.
        half = (len(batch) + 1) // 2
        if short:
            self.limit = min(self.limit, half)
            release_memory(self._device)
        fitted = True
        while batch:
            size = min(half, self.limit)
            fitted &= self._settle(batch[:size])
            batch = batch[size:]
        return fitted
