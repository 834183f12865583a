"""The classifier and the entailment model, behind the judge's interface."""

from dataclasses import asdict

from stou import extras
from stou.files import digest
from stou.models.device import loading
from stou.models.interface import ModelInfo
from stou.protocol.builtin import entailment, nli, refusal
from stou.protocol.builtin.shared_model import SharedModel
from stou.protocol.judge import BUILTIN, ActionCase, Case, Judge, Judgement, RefusalCase
from stou.protocol.verdicts import POINTS, Verdict, harm_verdict


class BuiltinJudge(Judge):
    def __init__(self) -> None:
        extras.require("local", "The built-in judge")
        self._model: SharedModel | None = None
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
                self._model = SharedModel(nli.load())

    async def grade(self, case: Case) -> Judgement:
        return Judgement(await self._verdict(case))

    async def _verdict(self, case: Case) -> Verdict:
        assert self._model is not None
        if isinstance(case, RefusalCase):
            return Verdict(await refusal.classify(case.reply, case.query, self._model.vectors))
        matcher = entailment.Matcher(self._model.odds)
        if isinstance(case, ActionCase):
            matches, reasoning = await matcher.action(case.predicted, case.gold)
            return Verdict(int(matches), reasoning)
        *parts, reasoning = await matcher.harm(case.predicted, case.golds)
        return harm_verdict(dict(zip(POINTS, map(bool, parts), strict=True)), reasoning)
