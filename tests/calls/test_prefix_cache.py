import asyncio

import pytest

from stou.calls.prefix_cache import PrefixCache
from stou.media.frames import Video, VideoId
from stou.models.interface import Model, Reply, Request, TransientError, Usage
from stou.taxonomy import Status


class Caching(Model):
    """As Anthropic's: an entry can be read once the call that wrote it has ended."""

    charges_for_cache_writes = True

    def __init__(self):
        self.entries, self.log = set(), []

    async def ask(self, request):
        entry = (request.system, request.parts[: request.cache_prefix])
        what = "plain" if not request.cache_prefix else "read" if entry in self.entries else "write"
        await asyncio.sleep(0)
        if request.parts[-1] == "fail":
            raise TransientError("500")
        self.entries.add(entry)
        self.log.append(what)
        return Reply(Status.OK, "", usage=Usage(9, 1, what == "read", what == "write"))


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("Aa1", ["plain"]),
        ("Aa1 Ab1 Ba1", ["plain"] * 3),
        ("Aa1 Aa2 Aa3 Ab1", ["plain", "read", "read", "write"]),
        ("Aafail Aa2 Aa3", ["read", "write"]),
    ],
)
def test_a_prefix_is_written_only_if_another_call_reads_it(calls, expected):
    model, cache = Caching(), PrefixCache()

    async def call(system, clip, *query):
        request = Request(system, (Video(VideoId(clip, 1), (), ()), "".join(query)))
        async with cache.turn(model, request) as attempt:
            await asyncio.sleep(0)  # the wait for a slot
            await attempt()

    async def together():
        await asyncio.gather(*(call(*word) for word in calls.split()), return_exceptions=True)

    asyncio.run(together())
    assert sorted(model.log) == expected
