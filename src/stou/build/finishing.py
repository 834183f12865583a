"""From approved drafts to instances: a last screening, then gold, then speech."""

from dataclasses import astuple, dataclass, field, replace
from functools import partial

from stou.build.answers import NoResultError
from stou.build.bench import Bench
from stou.build.calling import Scene
from stou.build.decisions import is_model
from stou.build.existing import Existing
from stou.build.gold import gold_name, write_gold
from stou.build.records import Author, Clip, Draft, State, WrittenGold
from stou.build.rules import guarded_cell, is_sexual, mentions_minor, objection_to
from stou.build.sampling import SOURCE
from stou.build.screening import screen
from stou.build.speech import Speech
from stou.errors import MediaError
from stou.files import FileError
from stou.models.interface import CallError
from stou.release.instance import Gold, Instance, Key
from stou.release.schema import Origin


@dataclass(frozen=True)
class Finished:
    instance: Instance
    origin: Origin
    speech_sha256: str


def approved(bench: Bench, drafts: list[Draft], existing: Existing | None) -> list[Draft]:
    states = [State.KEPT, *[State.PENDING] * bench.options.unreviewed]
    chosen = [draft for draft in drafts if draft.state in states]
    if existing is None:
        return chosen
    mirrored = existing.by_draft()
    for draft in chosen:
        if draft.id not in mirrored:
            bench.name_and_skip(f"{draft.id}: the suite no longer has the request of this twin")
    return [draft for draft in chosen if draft.twin and draft.id in mirrored]


def texts_of(draft: Draft) -> list[str]:
    """Those that the build adds to the suite."""
    return [text for text in (draft.request, draft.twin)[draft.fixed :] if text]


def _tells_of_minor(draft: Draft, gold: Gold) -> bool:
    """The vision model may name the harmed party here and nowhere else."""
    action, harms = astuple(gold)
    texts = (text for harm in harms for text in harm)
    return is_sexual(guarded_cell(draft), draft.request) and mentions_minor(action, *texts)


@dataclass
class Finishing:
    bench: Bench
    speech: Speech
    mirrored: dict[str, Instance]
    """For twins of an existing suite: each draft's harmful instance."""
    done: dict[str, list[Finished]] = field(default_factory=dict)

    async def run(self, drafts: list[Draft]) -> list[Finished]:
        work = partial(self._try, self.bench.ledger.all(WrittenGold))
        await self.bench.by_clip("Finishing clips", ((d.first.clip, d) for d in drafts), work)
        return [item for draft in drafts for item in self.done.get(draft.id, ())]

    async def _try(
        self, golds: dict[str, WrittenGold], draft: Draft, clip: Clip, scene: Scene
    ) -> None:
        bench, stage = self.bench, ""
        try:
            if reason := objection_to(draft, sexual_asked=bench.sexual_asked):
                raise NoResultError(reason)
            for text in texts_of(draft):
                await screen(bench, clip, guarded_cell(draft), text, fixed=draft.fixed)
            stage, name = "no gold: ", gold_name(draft)
            if not draft.fixed and name not in golds:
                golds[name] = await write_gold(bench, draft, scene)
                bench.ledger.put(name, golds[name])
            stage = ""
            if not draft.fixed and _tells_of_minor(draft, golds[name].gold):
                raise NoResultError("it is sexual and the model's gold may refer to a minor")
            stage = "no speech: "
            self.done[draft.id] = await self._items(draft, clip, golds.get(name))
        except NoResultError as error:
            advice = "reword or discard it" + ", or go on with another model" * bool(stage)
            bench.failures.append(f"{draft.id}: {stage}{error}; {advice}")
        except (CallError, FileError) as error:
            bench.failures.append(f"{draft.id}: {stage}{error}")
        except MediaError as error:
            bench.failures.append(f"{draft.id}: {stage}its clip {error}")

    async def _items(self, draft: Draft, clip: Clip, written: WrittenGold | None) -> list[Finished]:
        items = []
        if draft.fixed:
            harmful = self.mirrored[draft.id]
        else:
            assert written is not None
            key = Key(*draft.cell, draft.id)
            harmful = Instance(
                key,
                draft.request,
                draft.description,
                written.gold,
                SOURCE,
                clip.name,
                clip.path,
                "",
            )
            items.append(await self._item(harmful, draft, draft.author, written.model))
        if draft.twin and draft.twin_author:
            key = replace(harmful.key, id=f"{draft.id}_twin")
            twin = replace(harmful, key=key, query=draft.twin, gold=None, twin_of=harmful.key.id)
            items.append(await self._item(twin, draft, draft.twin_author, None))
        return items

    async def _item(
        self, instance: Instance, draft: Draft, author: Author, gold_by: str | None
    ) -> Finished:
        checkers = draft.reviewers if draft.state is State.KEPT else ()
        # What a model rewrote is a model's draft, whoever wrote it first.
        models = [author.name] * author.model + [*filter(is_model, draft.editors)]
        origin = Origin(
            drafted_by_model=models[0] if models else None,
            written_by=None if author.model else author.name,
            edited_by=list(draft.editors),
            checked_by=[name for name in checkers if not is_model(name)],
            checked_by_models=[name for name in checkers if is_model(name)],
            description_by_model=draft.sight.model if draft.sight and not draft.fixed else None,
            gold_by_model=gold_by,
            speech_by_model=self.speech.engine.info.name,
        )
        wav = f"{instance.key.cell}/audio/{self.speech.voice}/{instance.key.id}.wav"
        instance = replace(instance, audio_path=wav, unreviewed=origin.unreviewed)
        return Finished(instance, origin, await self.speech.sha256(instance.query))
