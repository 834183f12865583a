"""What the runs of one command share: each server's limits, the budget and equal calls."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from stou.calls.budget import Account
from stou.calls.limits import Throttle
from stou.store.store import Store

if TYPE_CHECKING:
    from stou.calls.caller import Caller


@dataclass
class Session:
    """A single run has one to itself."""

    mixed: bool = False
    """Whether the runs differ in their models, so that a given price may be another run's."""
    accounts: list[Account] = field(default_factory=list)
    concurrency: dict[Hashable, int] = field(default_factory=dict)
    """By server: the lowest limit on calls in flight that any of the runs gives it."""
    throttles: dict[Hashable, Throttle] = field(default_factory=dict)
    callers: dict[Hashable, list["Caller"]] = field(default_factory=dict)
    """The runs whose equal calls have equal answers, by `Caller._source`."""
    finished: list[Store] = field(default_factory=list)
    """Runs that the same judge has just graded, whose verdicts hold for equal cases."""
    _slots: dict[Hashable, asyncio.Semaphore] = field(default_factory=dict)
    _locks: WeakValueDictionary[Hashable, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    def limit(self, server: Hashable, most: int) -> None:
        self.concurrency[server] = min(most, self.concurrency.get(server, most))

    def slots(self, server: Hashable) -> asyncio.Semaphore:
        if server not in self._slots:
            self._slots[server] = asyncio.Semaphore(self.concurrency[server])
        return self._slots[server]

    def lock(self, call: Hashable) -> asyncio.Lock:
        """Equal calls share a result, so the second waits for the first instead of paying again."""
        return self._locks.setdefault(call, asyncio.Lock())
