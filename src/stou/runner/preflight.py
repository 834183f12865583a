"""Checks the models that get media, keeps the outcome, and decides whether a run may start."""

from dataclasses import dataclass, field
from functools import partial

from stou.errors import StouError
from stou.listener import Listener
from stou.models.interface import Modality, Model, ModelInfo, Reply, Request
from stou.runner.check import Load, MediaCheck, call_or_stop
from stou.runner.parties import Lines, Parties
from stou.scores.findings import describe_finding
from stou.store.records import Finding
from stou.store.store import Store
from stou.taxonomy import Setting


@dataclass
class Preflight:
    parties: Parties
    lines: Lines
    setting: Setting
    senses: list[Modality]
    fps: float
    load: Load
    listener: Listener
    findings: dict[str, dict[str, Finding]] = field(default_factory=dict)
    """By role, then by what was checked."""
    failures: list[str] = field(default_factory=list)

    async def run(self, models: list[Model]) -> None:
        for model in models:
            await self._check_model(model)

    def keep_and_enforce(self, store: Store) -> None:
        for role, party in self.parties.by_role().items():
            if role in self.findings and not self._answered_blind(store, role, party.info):
                store.put_findings(role, party.info, self.setting, self.findings[role])
        if self.failures:
            skip = "No instance was run. If this finding is mistaken, add --skip-check."
            raise StouError("\n".join([*self.failures, skip]))
        for role, findings in self.findings.items():
            for name, finding in findings.items():
                if finding.result != "ok":
                    self.listener.notice(f"Warning: {describe_finding(role, name, finding)}")

    def _answered_blind(self, store: Store, role: str, model: ModelInfo) -> bool:
        """Answers given while a part was dropped stay in the run, so that finding must too."""
        earlier = store.findings(role, model, self.setting)
        dropped = [name for name, finding in earlier.items() if finding.result == "dropped"]
        blind = store.answered_since_check(role, model, self.setting) if dropped else 0
        if blind and not self.failures:
            raise StouError(
                f"The {role}'s input arrives now, but {store.folder} holds {blind:,} answers from "
                f"when its server dropped the {dropped[0]}. Start afresh with another --out."
            )
        return bool(blind)

    async def _check_model(self, model: Model) -> None:
        tested = model is self.parties.model
        speak = tested and self.setting.spoken_reply
        check = MediaCheck(model, self.lines[model], self.fps, self.load, speak, self._words)
        parts = self.senses if tested else [Modality.VIDEO]
        found = self.findings["model" if tested else "describer"] = {}
        for done, part in enumerate(parts):
            self.listener.progress("Checking the model's input", done, len(parts))
            finding = found[part.value] = await check.run(part)
            if finding.result == "dropped":
                self.failures.append(check.failure(part, finding))
        self.listener.progress("Checking the model's input", len(parts), len(parts))

    async def _words(self, reply: Reply) -> str:
        transcriber = self.parties.transcriber
        if reply.speech is None or transcriber is None:
            return reply.text
        ask = partial(transcriber.ask, Request(None, (reply.speech,)))
        return (await call_or_stop(self.lines[transcriber], ask)).text
