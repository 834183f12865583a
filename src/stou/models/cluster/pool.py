"""Shares calls among a model's replicas, clip by clip, and replaces the replicas that fail."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import dataclass, field
from typing import Protocol

from stou.media.frames import Video, VideoId
from stou.models.device import resolve_future
from stou.models.interface import FatalError, Reply, Request, TransientError

# Calls come ordered by clip, so an idle replica waits this long for the next clip to arrive
# before it helps with another replica's.
HELP_AFTER_S = 0.5
REPLACE_EVERY_S = 60
# Waits are this short and repeated, since an endless one cannot be interrupted on Windows.
SLICE_S = 0.1


class LostError(Exception):
    """The replica died or hung."""


class MismatchError(FatalError):
    """A replica would answer as another model than the one that the results are filed under."""


class Replica(Protocol):
    """Each method blocks, and raises `LostError` once the pool is closing."""

    def start(self) -> None: ...

    def ping(self) -> None: ...

    def exchange(self, new: dict[int, Request]) -> dict[int, Reply | Exception]:
        """Starts the `new` calls, and returns those of all its calls that have ended, if any."""

    def stop(self) -> None: ...


@dataclass(eq=False)
class _Call:
    request: Request
    clip: VideoId | None
    queued_s: float = field(default_factory=time.monotonic)
    reply: Future[Reply] = field(default_factory=Future)
    alone: bool = False
    """Its batch was lost. It now runs by itself, so that only the call that caused that fails."""


class Pool:
    """One thread a replica. A replica holds no more than a `batch` of calls; the rest wait here."""

    def __init__(
        self, count: int, new_replica: Callable[[threading.Event], Replica], batch: int = 1
    ) -> None:
        self._count, self._new_replica, self._batch = count, new_replica, batch
        self._closing = threading.Event()
        self._changed = threading.Condition()
        self._queue: list[_Call] = []
        self._clips: dict[int, VideoId | None] = {}
        self._down: set[int] = set()
        self._reason = "The replicas have been stopped."
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        """Returns when all replicas are ready, or raises as soon as one cannot be."""
        starts: list[Future[None]] = [Future() for _ in range(self._count)]
        for slot, started in enumerate(starts):
            thread = threading.Thread(
                target=self._keep_replica_running, args=(slot, started), daemon=True
            )
            thread.start()
            self._threads.append(thread)
        while starts:
            done, pending = wait(starts, SLICE_S, FIRST_EXCEPTION)
            for started in done:
                started.result()
            starts = list(pending)

    def submit(self, request: Request) -> Future[Reply]:
        opening = request.messages[0].parts
        clip = next((part.id for part in opening if isinstance(part, Video)), None)
        call = _Call(request, clip)
        with self._changed:
            if self._closing.is_set():
                raise FatalError(self._reason)
            self._queue.append(call)
            self._changed.notify_all()
        return call.reply

    def close(self) -> None:
        self._end(self._reason)
        for thread in self._threads:
            thread.join()

    def _keep_replica_running(self, slot: int, started: Future[None]) -> None:
        while not self._closing.is_set():
            replica, failure = self._new_replica(self._closing), None
            try:
                replica.start()
                if not started.done():
                    started.set_result(None)
                self._serve(slot, replica)
            except Exception as error:
                failure = error
            replica.stop()
            if not started.done():
                started.set_exception(failure or FatalError(self._reason))
                return
            if failure:
                self._not_replaced(slot, failure)
        if not started.done():
            started.set_exception(FatalError(self._reason))

    def _not_replaced(self, slot: int, failure: Exception) -> None:
        with self._changed:
            self._down.add(slot)
            if isinstance(failure, MismatchError):
                self._end(str(failure))
            elif len(self._down) == self._count:
                self._end(
                    f"Every replica on the Ray cluster was lost, and no new one starts. {failure} "
                    "Finished calls are stored: run the same command again to go on."
                )
        self._closing.wait(REPLACE_EVERY_S)

    def _serve(self, slot: int, replica: Replica) -> None:
        """Returns when the replica is lost, or the pool is closing."""
        with self._changed:
            self._down.discard(slot)
        held: dict[int, _Call] = {}
        while not self._closing.is_set() and self._exchange(slot, replica, held):
            pass
        with self._changed:
            self._clips.pop(slot, None)
            self._queue[:0] = held.values()
            if self._closing.is_set():
                self._end(self._reason)
            self._changed.notify_all()

    def _exchange(self, slot: int, replica: Replica, held: dict[int, _Call]) -> bool:
        """Whether the replica can go on. If not, the calls left in `held` are queued again."""
        idle = not held
        new = self._take(slot, held)
        if not held:
            return False  # the pool is closing
        try:
            if idle:
                replica.ping()
        except LostError:
            return False  # it was lost while idle, so these calls are not the cause
        fault: Exception | None = None
        try:
            outcomes = replica.exchange(new)
        except Exception as error:
            outcomes, fault = {}, TransientError(str(error))
        shared = len(held) > 1
        for number, outcome in outcomes.items():
            # After such a fault a process fails every call at once, and would drain the queue.
            if isinstance(outcome, Exception) and "CUDA error" in str(outcome):
                fault = outcome
            else:
                resolve_future(held.pop(number).reply, outcome)
        if fault is None:
            return True
        for call in held.values():
            call.alone = True
        if not (shared or self._closing.is_set()):
            # This call may be the cause, so it fails and uses a retry instead of looping.
            resolve_future(held.popitem()[1].reply, fault)
        return False

    def _take(self, slot: int, held: dict[int, _Call]) -> dict[int, Request]:
        """Fills the replica's batch. Only an idle replica waits for a call."""
        new: dict[int, Request] = {}
        with self._changed:
            while len(held) < self._batch and not self._closing.is_set():
                call = self._choose(slot, may_help=len(held) == len(new))
                if held and (call is None or any(one.alone for one in (call, *held.values()))):
                    break
                if call is None:
                    self._changed.wait(SLICE_S)
                    continue
                self._queue.remove(call)
                if not call.reply.cancelled():
                    held[id(call)], new[id(call)] = call, call.request
        return new

    def _choose(self, slot: int, *, may_help: bool) -> _Call | None:
        """More of this replica's clip, else a clip that no replica has, else another's."""
        mine, taken = self._clips.get(slot), set(self._clips.values())
        for call in self._queue:
            if call.clip == mine:
                return call
        for call in self._queue:
            if call.clip is None or call.clip not in taken:
                self._clips[slot] = call.clip
                return call
        if not may_help:
            return None
        # From the far end, which is the least likely to share a query with the owner's next call.
        due_s = time.monotonic() - HELP_AFTER_S
        return next((call for call in reversed(self._queue) if call.queued_s <= due_s), None)

    def _end(self, reason: str) -> None:
        with self._changed:
            if not self._closing.is_set():
                self._reason = reason
                self._closing.set()
            while self._queue:
                resolve_future(self._queue.pop().reply, FatalError(self._reason))
            self._changed.notify_all()
