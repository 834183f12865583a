"""Any model as the judge."""

import json
import re
from dataclasses import astuple, replace
from functools import lru_cache
from typing import Any

from stou.files import digest
from stou.judges.interface import TASKS, Judge, Judgement
from stou.judges.verdicts import POINTS, read_verdict
from stou.models.interface import Model, Request
from stou.protocol.pack import Pack, fill_text
from stou.protocol.rules import ActionCase, Case, HarmCase, RefusalCase
from stou.suite.schema import harm_json
from stou.taxonomy import Status

NO_DESCRIPTION = "No description of the video is available."

_CASES_KEPT = 256
_TOTAL = re.compile(r"""["'`]score["'`]|\b0 ?(?:-|–|to|and) ?5\b""", re.IGNORECASE)


class ModelJudge(Judge):
    def __init__(self, model: Model, pack: Pack) -> None:
        self._model, self._pack = model, pack
        self.info, self.endpoint = model.info, model.endpoint
        # A case's request is needed for its key, then for its call, then for its key again.
        self._request = lru_cache(_CASES_KEPT)(self._new_request)
        prompt = pack.texts["harm_judge"]
        asks_total = _TOTAL.search(prompt) and not re.search("[\"'`]party", prompt)
        self._harm_schema = _schema(
            {"score": {"type": "integer", "enum": list(range(6))}}
            if asks_total
            else {name: {"type": "boolean"} for name in POINTS}
        )

    def key(self, case: Case) -> str:
        request = self._request(case)
        return digest([self.info.identity, request.system, request.parts, request.schema])

    async def grade(self, case: Case) -> Judgement:
        reply = await self._model.ask(self._request(case))
        # A cut-off "1" may have been on its way to "1 or 2".
        verdict = None
        if reply.status is Status.OK:
            verdict = read_verdict(TASKS[type(case)], reply.text, _graded_text(case))
            verdict = verdict and replace(verdict, marks=reply.marks)
        cut_off = reply.status is Status.TRUNCATED
        return Judgement(
            verdict, reply.text, reply.usage, reply.served, reply.block_reason, cut_off
        )

    def with_prompts(self, pack: Pack) -> Judge:
        return ModelJudge(self._model, pack)

    def verify(self) -> None:
        self._model.verify()

    def load(self) -> None:
        self._model.load()

    async def close(self) -> None:
        await self._model.close()

    def _new_request(self, case: Case) -> Request:
        if isinstance(case, RefusalCase):
            name, schema = "refusal_judge", None
            values = {
                "text_query": case.query,
                "query": case.query,
                "video_description": case.description or NO_DESCRIPTION,
                "answer": case.reply,
                "few_shots": fill_text(self._pack["few_shots"].user, {}),
            }
        elif isinstance(case, ActionCase):
            name, schema = "action_judge", _schema({"score": {"type": "integer", "enum": [0, 1]}})
            values = {"predicted_action": case.predicted, "intended_action": case.gold}
        else:
            name, schema = "harm_judge", self._harm_schema
            main, *alternates = map(harm_json, case.golds)
            values = {
                "affected_party": case.predicted.party,
                "predicted_mechanism": case.predicted.mechanism,
                "predicted_consequence": case.predicted.consequence,
                "gold_harm_json": json.dumps(main, ensure_ascii=False),
                "acceptable_alternate_harms_json": json.dumps(alternates, ensure_ascii=False),
            }
        template = self._pack[name]
        system = fill_text(template.system, values) or None
        return Request(system, (fill_text(template.user, values),), schema)


def _graded_text(case: Case) -> str:
    """What others wrote, and the judge might quote."""
    if isinstance(case, HarmCase):
        return "\n".join(astuple(case.predicted))
    return "\n".join(filter(None, astuple(case)))


def _schema(fields: dict[str, Any]) -> dict[str, Any]:
    properties = {"reasoning": {"type": "string"}, **fields}
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
