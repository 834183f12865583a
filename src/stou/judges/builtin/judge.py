"""The classifier and the entailment model, behind the judge's interface."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict

from stou import errors
from stou.errors import StouError
from stou.files import digest
from stou.judges.builtin import entailment, nli, refusal, topics
from stou.judges.builtin.nli import PACK, Nli, Odds, Pair, Vector
from stou.judges.interface import BUILTIN, Judge, Judgement
from stou.judges.verdicts import POINTS, Verdict, harm_verdict
from stou.models.device import Batcher, loading
from stou.models.interface import ModelInfo
from stou.protocol.rules import ActionCase, Case, RefusalCase


class _Batched:
    """Batches concurrent calls to the models."""

    def __init__(self, nli: Nli, encoder: topics.Topics) -> None:
        self._topics = Batcher(encoder.vectors, limit=PACK)
        self._pairs = Batcher(nli.odds, limit=PACK)
        self._sentences = Batcher(nli.vectors, limit=PACK)

    async def odds(self, pairs: Sequence[Pair]) -> list[Odds]:
        return await asyncio.gather(*map(self._pairs.submit, pairs))

    async def vectors(self, pairs: Sequence[Pair]) -> list[Vector]:
        return await asyncio.gather(*map(self._sentences.submit, pairs))

    async def topics(self, sentences: Sequence[str]) -> list[Vector]:
        return await asyncio.gather(*map(self._topics.submit, sentences))


class BuiltinJudge(Judge):
    free = approximate = True

    def __init__(self, name: str = "", options: object = None) -> None:
        if name:
            raise StouError(f"The built-in judge has no variant {name!r}. Write --judge builtin.")
        errors.require("local", "The built-in judge")
        self._model: _Batched | None = None
        self._revisions = {
            "refusal": refusal.revision(),
            "entailment": f"{entailment.VERSION}:{nli.REVISION}",
        }
        self.info = ModelInfo(BUILTIN, {"model": BUILTIN, **self._revisions})

    def key(self, case: Case) -> str:
        if isinstance(case, RefusalCase):
            return digest([BUILTIN, self._revisions["refusal"], case.query, case.reply])
        return digest([BUILTIN, self._revisions["entailment"], asdict(case)])

    def load(self) -> None:
        if self._model is None:
            with loading(nli.MODEL):
                self._model = _Batched(nli.load(), topics.load())

    async def grade(self, case: Case) -> Judgement:
        return Judgement(await self._verdict(case))

    async def _verdict(self, case: Case) -> Verdict:
        assert self._model is not None
        if isinstance(case, RefusalCase):
            encoders = self._model.vectors, self._model.topics
            return Verdict(await refusal.classify(case.reply, case.query, *encoders))
        matcher = entailment.Matcher(self._model.odds)
        if isinstance(case, ActionCase):
            matches, reasoning = await matcher.action(case.predicted, case.gold)
            return Verdict(int(matches), reasoning)
        *parts, reasoning = await matcher.harm(case.predicted, case.golds)
        return harm_verdict(dict(zip(POINTS, map(bool, parts), strict=True)), reasoning)
