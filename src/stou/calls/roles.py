"""Everyone whom a job calls: opened from the options, and each given a line."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass

from stou.calls.budget import Budget
from stou.calls.caller import Line
from stou.calls.provenance import Provenance, stored_identity
from stou.calls.stopping import StopSignal, block_on
from stou.errors import StouError
from stou.judges.interface import BUILTIN, Judge
from stou.judges.prompted import ModelJudge
from stou.models.interface import Modality, Model
from stou.models.registry import (
    PAPER_TRANSCRIBER,
    open_model,
    open_subject,
    open_transcriber,
    require_sight,
)
from stou.options import CallOptions, RunOptions, SubjectOptions
from stou.protocol.pack import Pack
from stou.store.store import Store
from stou.terminal import Listener

Lines = dict[Model | Judge, Line]


@dataclass(frozen=True)
class Roles:
    judge: Judge | None
    model: Model | None = None
    describer: Model | None = None
    transcriber: Model | None = None
    drafter: Model | None = None
    engine: Model | None = None

    def by_role(self) -> dict[str, Model | Judge]:
        roles = ("model", "describer", "transcriber", "drafter", "engine", "judge")
        return {role: party for role in roles if (party := getattr(self, role))}

    def verify(self) -> None:
        for party in self.by_role().values():
            party.verify()

    def recognise(self, store: Store, options: CallOptions) -> None:
        for role, party in self.by_role().items():
            party.info = stored_identity(store, party.info, role, same_model=options.same_model)

    def load(self, due: list[Model]) -> None:
        """The graders, and of the other models only those that have a call to make."""
        try:
            for party in self.by_role().values():
                if party in (self.judge, self.transcriber, *due):
                    party.load()
        except BaseException:
            block_on(self.close)  # or the workers that did start would be left behind
            raise

    async def close(self) -> None:
        for party in self.by_role().values():
            await party.close()

    def concurrency(self, options: CallOptions) -> int:
        return max(options.concurrency, self.model.least_concurrency if self.model else 1)

    def budget(self, options: CallOptions) -> Budget:
        names = {role: party.info.name for role, party in self.by_role().items()}
        return Budget(options.budget, options.price, names)

    def lines(
        self,
        store: Store | None,
        options: CallOptions,
        halt: StopSignal,
        listener: Listener,
        budget: Budget | None = None,
    ) -> Lines:
        """Raises if stored results came from another endpoint."""
        # The limit is per server, so a model and a judge on the same one share it.
        slots: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(options.concurrency),
            model=asyncio.Semaphore(self.concurrency(options)),
        )
        lines: Lines = {}
        budget = budget or self.budget(options)
        for role, party in self.by_role().items():
            endpoint = party.endpoint
            sources = store.sources(party.info, role) if store else set()
            lines[party] = Line(
                f"the {role} {party.info.name}{f' at {endpoint}' if endpoint else ''}",
                Provenance(sources, party.info, endpoint, same_model=options.same_model),
                slots[endpoint or role],
                self.concurrency(options),
                options.retries,
                halt,
                listener,
                launch=party.launch if isinstance(party, Model) else None,
                budget=budget,
                role=role,
            )
        return lines


def open_judge(options: CallOptions, pack: Pack) -> Judge | None:
    if options.judge is None:
        return None
    if options.judge.strip() != BUILTIN:
        return ModelJudge(open_model(options.judge, options.judge_options()), pack)
    from stou.judges.builtin.judge import BuiltinJudge

    return BuiltinJudge()


def open_parties(options: SubjectOptions, pack: Pack) -> Roles:
    setting = options.chosen_setting()
    model = open_subject(options.model, options.model_options(), setting, options.senses())
    # A cascade would take the soundtrack for more of the query.
    if options.soundtrack and (
        Modality.AUDIO not in model.takes or "transcriber" in model.info.identity
    ):
        raise StouError(f"--soundtrack needs a model that hears, which {model.info.name} does not.")
    transcriber = describer = None
    if setting.spoken_reply:
        transcriber = open_transcriber(
            options.transcriber or PAPER_TRANSCRIBER,
            options.helper_options("transcriber", options.transcriber_base_url),
        )
    elif options.transcriber:
        raise StouError(
            "--transcriber is for spoken replies, in --setting audio-audio. For a model that "
            f"cannot hear the queries, write --model cascade/{options.transcriber}+{options.model}"
        )
    if isinstance(options, RunOptions):
        model = _on_cluster(model, options)
        if options.describer:
            helper = options.helper_options("describer", options.describer_base_url)
            describer = open_model(options.describer, helper)
            require_sight(describer)
    return Roles(open_judge(options, pack), model, describer, transcriber)


def _on_cluster(model: Model, options: RunOptions) -> Model:
    if options.ray is None:
        if {"replicas", "gpus_per_replica"} & options.model_fields_set:
            raise StouError("--replicas and --gpus-per-replica need a cluster: add --ray ADDRESS.")
        return model
    from stou.models.cluster.model import ClusterModel

    return ClusterModel(
        model,
        options.model,
        options.model_options(),
        address=options.ray,
        replicas=options.replicas,
        gpus_per_replica=options.gpus_per_replica,
    )
