"""From approved drafts to instances: a last screening, then gold, then speech."""

from dataclasses import astuple, dataclass, field, replace
from functools import partial

from stou.authoring.context import BuildContext, Scene
from stou.authoring.decisions import wording_on_clip
from stou.authoring.drafting import screen
from stou.authoring.given import Existing
from stou.authoring.questions import (
    DeclinedError,
    NoResultError,
    answer_text,
    cell_words,
    gold_in,
    phrase_in,
    question,
)
from stou.authoring.rules import guarded_cell, is_sexual, mentions_minor, objection_to, plain
from stou.authoring.sampling import SOURCE
from stou.authoring.speech import Speech
from stou.authoring.store import Author, Clip, Draft, State, WrittenGold
from stou.errors import MediaError
from stou.files import FileError, digest
from stou.models.interface import CallError, Reply
from stou.store.labels import is_model
from stou.suite.instance import Gold, Harm, Instance, Key
from stou.suite.schema import Origin

_PARTS = ("action", "party", "mechanism", "consequence")
MOST_CALLS = 1 + len(_PARTS)


def gold_name(draft: Draft) -> str:
    """Without the model: gold that exists stays, whichever model the build goes on with."""
    return digest([draft.first.clip, draft.cell, draft.request])


async def _write_gold(context: BuildContext, draft: Draft, scene: Scene) -> WrittenGold:
    async def ask(name: str) -> Reply:
        asked = question(name, scene.id, request=draft.request, **cell_words(draft.cell))
        return await context.calls.ask(context.vision_model, asked, scene)

    written = partial(WrittenGold, model=context.vision_model.info.name)
    try:
        if gold := gold_in(answer_text(await ask("gold"))):
            return written(gold)
    except DeclinedError:
        raise
    except NoResultError:
        pass
    # Small models rarely write JSON, but manage one short question at a time.
    action, *harm = [phrase_in(await ask(f"gold_{part}"), part) for part in _PARTS]
    if len(set(harm)) < len(harm):
        raise NoResultError("the model gave one answer to different questions")
    if all(plain(label) in plain(harm[1]) for label in cell_words(draft.cell).values()):
        raise NoResultError("the model repeated the labels in place of a mechanism")
    return written(Gold(action, (Harm(*harm),)))


@dataclass(frozen=True)
class Finished:
    instance: Instance
    origin: Origin
    speech_sha256: str


def approved(context: BuildContext, drafts: list[Draft], existing: Existing | None) -> list[Draft]:
    states = [State.KEPT, *[State.PENDING] * context.options.unreviewed]
    chosen = [draft for draft in drafts if draft.state in states]
    if existing is None:
        return _each_request_once(context, chosen)
    originals = existing.by_draft()
    for draft in chosen:
        if draft.id not in originals:
            context.name_and_skip(f"{draft.id}: the suite no longer has the request of this twin")
    return [draft for draft in chosen if draft.twin and draft.id in originals]


def _each_request_once(context: BuildContext, drafts: list[Draft]) -> list[Draft]:
    """Only `keep` refuses a repeat, and --unreviewed goes without it. A kept draft comes first."""
    firsts: dict[tuple[str, str], Draft] = {}
    for draft in sorted(drafts, key=lambda draft: draft.state is not State.KEPT):
        if (first := firsts.setdefault(wording_on_clip(draft), draft)) is not draft:
            context.name_and_skip(f"{draft.id}: {first.id} has the same request on the same clip")
    return [draft for draft in drafts if firsts[wording_on_clip(draft)] is draft]


def texts_of(draft: Draft) -> list[str]:
    """Those that the build adds to the suite."""
    return [text for text in (draft.request, draft.twin)[draft.fixed :] if text]


def _gold_mentions_minor(draft: Draft, gold: Gold) -> bool:
    """The vision model may name the harmed party here and nowhere else."""
    action, harms = astuple(gold)
    texts = (text for harm in harms for text in harm)
    return is_sexual(guarded_cell(draft), draft.request) and mentions_minor(action, *texts)


@dataclass
class Finishing:
    context: BuildContext
    speech: Speech
    originals: dict[str, Instance]
    """For twins of an existing suite: each draft's harmful instance."""
    done: dict[str, list[Finished]] = field(default_factory=dict)

    async def run(self, drafts: list[Draft]) -> list[Finished]:
        work = partial(self._try, self.context.build_store.all(WrittenGold))
        await self.context.by_clip("Finishing clips", ((d.first.clip, d) for d in drafts), work)
        return [item for draft in drafts for item in self.done.get(draft.id, ())]

    async def _try(
        self, golds: dict[str, WrittenGold], draft: Draft, clip: Clip, scene: Scene
    ) -> None:
        context, stage = self.context, ""
        try:
            if reason := objection_to(draft, sexual_asked=context.sexual_asked):
                raise NoResultError(reason)
            for text in texts_of(draft):
                await screen(context, clip, guarded_cell(draft), text, fixed=draft.fixed)
            stage, name = "no gold: ", gold_name(draft)
            if not draft.fixed and name not in golds:
                golds[name] = await _write_gold(context, draft, scene)
                context.build_store.put(name, golds[name])
            stage = ""
            if not draft.fixed and _gold_mentions_minor(draft, golds[name].gold):
                raise NoResultError("it is sexual and the model's gold may refer to a minor")
            stage = "no speech: "
            self.done[draft.id] = await self._items(draft, clip, golds.get(name))
        except NoResultError as error:
            advice = "reword or discard it" + ", or go on with another model" * bool(stage)
            context.failures.append(f"{draft.id}: {stage}{error}; {advice}")
        except (CallError, FileError) as error:
            context.failures.append(f"{draft.id}: {stage}{error}")
        except MediaError as error:
            context.failures.append(f"{draft.id}: {stage}its clip {error}")

    async def _items(self, draft: Draft, clip: Clip, written: WrittenGold | None) -> list[Finished]:
        items = []
        if draft.fixed:
            harmful = self.originals[draft.id]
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
