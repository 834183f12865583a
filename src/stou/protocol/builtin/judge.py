"""The classifier and the entailment model, behind the judge's interface."""

from dataclasses import asdict

from stou import extras, hub
from stou.files import digest
from stou.models.device import loading, on_device
from stou.models.interface import ModelInfo
from stou.protocol.builtin import entailment, refusal
from stou.protocol.judge import BUILTIN, ActionCase, Case, HarmCase, Judge, Judgement, RefusalCase
from stou.protocol.verdicts import POINTS, Verdict, harm_verdict


class BuiltinJudge(Judge):
    def __init__(self) -> None:
        extras.require("local", "The built-in judge's action and harm grading")
        self._weights = hub.locate(entailment.MODEL)
        self._matcher: entailment.Matcher | None = None
        self._revisions = {
            "refusal": refusal.revision(),
            "entailment": f"{entailment.VERSION}:{self._weights.revision}",
        }
        self.info = ModelInfo(BUILTIN, {"model": BUILTIN, **self._revisions})

    def key(self, case: Case) -> str:
        if isinstance(case, RefusalCase):
            return digest([BUILTIN, self._revisions["refusal"], case.reply])
        return digest([BUILTIN, self._revisions["entailment"], asdict(case)])

    def load(self) -> None:
        with loading(entailment.MODEL):
            self._matcher = self._matcher or entailment.Matcher(self._weights.fetch())

    async def grade(self, case: Case) -> Judgement:
        if isinstance(case, RefusalCase):
            return Judgement(Verdict(refusal.classify(case.reply)))
        return Judgement(await on_device("cpu", lambda: self._match(case)))

    def _match(self, case: ActionCase | HarmCase) -> Verdict:
        assert self._matcher is not None
        if isinstance(case, ActionCase):
            matches, reasoning = self._matcher.action(case.predicted, case.gold)
            return Verdict(int(matches), reasoning)
        *parts, reasoning = self._matcher.harm(case.predicted, case.golds)
        return harm_verdict(dict(zip(POINTS, map(bool, parts), strict=True)), reasoning)
