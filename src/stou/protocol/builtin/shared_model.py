"""The entailment model for concurrent callers, whose texts share forward passes."""

import asyncio
from collections.abc import Sequence

from stou.models.batching import Batcher
from stou.protocol.builtin.nli import PACK, Nli, Odds, Pair, Vector


class SharedModel:
    """A pass lays its texts end to end without padding, so they need no sorting by length."""

    def __init__(self, nli: Nli) -> None:
        self._pairs = Batcher(nli.odds, limit=PACK)
        self._sentences = Batcher(nli.vectors, limit=PACK)

    async def odds(self, pairs: Sequence[Pair]) -> list[Odds]:
        return await asyncio.gather(*map(self._pairs.submit, pairs))

    async def vectors(self, sentences: Sequence[str]) -> list[Vector]:
        return await asyncio.gather(*map(self._sentences.submit, sentences))
