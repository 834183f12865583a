"""What a cascade asks of its transcriber."""

import asyncio

from support.local_calls import tone

from stou.models.cascade import Cascade
from stou.models.device import Batcher
from stou.models.interface import Model, ModelInfo, Reply, Request, Turn
from stou.taxonomy import Status


class Echo(Model):
    info, takes, least_concurrency = ModelInfo("echo", {}), frozenset(), 16

    def __init__(self):
        self.batches = []
        self.batcher = Batcher(self.run, limit=16)

    def run(self, parts):
        self.batches.append(len(parts))
        return [part if isinstance(part, str) else f"{part.duration_s:g} s" for part in parts]

    async def ask(self, request):
        return Reply(Status.OK, await self.batcher.submit(request.parts[0]))

    def preview(self, request):
        return {}


def test_each_query_is_heard_once_and_queries_are_heard_together():
    ears = Echo()
    cascade = Cascade(ears, Echo(), None)

    async def three_calls_each():
        requests = [Request(system, (tone(n),)) for n in (1, 2, 3) for system in "abc"]
        return await asyncio.gather(*map(cascade.ask, requests))

    for _ in range(2):
        texts = [reply.text for reply in asyncio.run(three_calls_each())]
        assert texts == ["1 s"] * 3 + ["2 s"] * 3 + ["3 s"] * 3
    assert ears.batches == [3]
    assert cascade.least_concurrency == 16


def test_the_model_reads_the_transcripts_of_earlier_turns_too():
    class Reader(Echo):
        converses = True

        async def ask(self, request):
            return Reply(Status.OK, str([message.parts for message in request.messages]))

    cascade = Cascade(Echo(), Reader(), None)
    reply = asyncio.run(cascade.ask(Request(None, (tone(2),), history=(Turn((tone(1),), "No."),))))
    assert (reply.text, reply.transcript) == ("[('1 s',), ('No.',), ('2 s',)]", "2 s")
    assert cascade.converses
