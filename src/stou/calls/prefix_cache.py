"""Prompt caching at services that charge for a write: only if another call is waiting to read it.

Requests about one clip begin alike. A write costs a quarter more than plain input and a read a
tenth, so one read repays it. The entry exists only once the first call has ended.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from stou.media.frames import Video
from stou.models.interface import Model, Reply, Request

# Entries last five minutes.
FRESH_S = 240


@dataclass
class _Prefix:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    calls: int = 0
    """Those that have begun and not ended."""
    cached_s: float = -float("inf")

    @property
    def cached(self) -> bool:
        return time.monotonic() - self.cached_s < FRESH_S


class PrefixCache:
    def __init__(self) -> None:
        self._prefixes: WeakValueDictionary[Hashable, _Prefix] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(
        self, model: Model, request: Request
    ) -> AsyncIterator[Callable[[], Awaitable[Reply]]]:
        """Waits for a call that is writing this request's prefix. Gives one attempt at asking."""
        length = next((n for n, p in enumerate(request.parts, 1) if isinstance(p, Video)), 0)
        if not (model.charges_for_cache_writes and length):
            yield lambda: model.ask(request)
            return
        parts = (part if isinstance(part, str) else part.id for part in request.parts[:length])
        prefix = self._prefixes.setdefault((id(model), request.system, *parts), _Prefix())

        async def attempt() -> Reply:
            read = prefix.cached or (prefix.calls > 1 and writing)
            reply = await model.ask(replace(request, cache_prefix=length * read))
            if reply.usage.cache_write_tokens or reply.usage.cache_read_tokens:
                prefix.cached_s = time.monotonic()
            return reply

        prefix.calls += 1
        try:
            async with AsyncExitStack() as held:
                await held.enter_async_context(prefix.lock)
                if not (writing := not prefix.cached):
                    await held.aclose()
                yield attempt
        finally:
            prefix.calls -= 1
