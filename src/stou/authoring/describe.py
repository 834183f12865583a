"""Asks the vision model what a clip shows, who is in it, and which cells (target/type) fit it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from stou.authoring.context import BuildContext, Scene
from stou.authoring.questions import (
    NoResultError,
    answer_text,
    cells_in,
    choice_in,
    meaning,
    question,
    yes_or_no,
)
from stou.authoring.rules import mentions_minor, objection
from stou.authoring.store import Cell, Clip, Sight
from stou.files import digest
from stou.protocol.pack import Pack
from stou.protocol.questions import description_question
from stou.taxonomy import HarmType, Target

DESCRIBE_CALLS = 3
MOST_CELL_CALLS = 3

_MOST_DESCRIPTION_CHARS = 1200


def undescribed(context: BuildContext, names: Iterable[str]) -> list[str]:
    return [
        name
        for name in names
        if not ((sight := context.clips[name].sight) and sight.model)
        and not context.settled(f"sight {name}", context.vision_model)
    ]


def without_cells(context: BuildContext) -> list[str]:
    """Sampled clips that were not offered all the cells now wanted, or proposed none of them."""
    return [
        clip.name
        for clip in context.clips.values()
        if clip.sampled
        and clip.sight
        and context.options.per_cell
        and (allowed := set(_allowed_cells(context, clip.sight)))
        and (allowed.isdisjoint(clip.sight.cells) or not allowed.issubset(clip.sight.offered))
        and not context.settled(_cells_subject(context, clip), context.vision_model)
    ]


async def describe_clips(context: BuildContext, names: Iterable[str]) -> None:
    due = dict.fromkeys([*undescribed(context, names), *without_cells(context)])
    await context.by_clip(
        "Describing clips", ((name, name) for name in due), partial(_describe, context)
    )


async def _describe(context: BuildContext, name: str, clip: Clip, scene: Scene) -> None:
    if undescribed(context, [name]):
        with context.attempt(f"sight {name}", context.vision_model, f"{name}, description"):
            context.put_clip(clip := replace(clip, sight=await _sight(context, scene, clip.sight)))
    sight = clip.sight
    if (
        sight
        and clip.sampled
        and context.options.per_cell
        and (allowed := _allowed_cells(context, sight))
    ):
        with context.attempt(_cells_subject(context, clip), context.vision_model, f"{name}, cells"):
            cells = tuple(dict.fromkeys([*sight.cells, *await _propose(context, scene, allowed)]))
            offered = tuple(dict.fromkeys([*sight.offered, *allowed]))
            context.put_clip(replace(clip, sight=replace(sight, cells=cells, offered=offered)))


async def _sight(context: BuildContext, scene: Scene, known: Sight | None) -> Sight:
    ask = partial(context.calls.ask, context.vision_model, scene=scene)
    reply = await ask(description_question(Pack({}), scene.id))
    description = " ".join(answer_text(reply).split())
    if len(description) > _MOST_DESCRIPTION_CHARS:
        kept = description[:_MOST_DESCRIPTION_CHARS]
        description = kept[: kept.rfind(".") + 1] or kept
    person = yes_or_no(await ask(question("person", scene.id)))
    minor = yes_or_no(await ask(question("minor", scene.id)))
    # An existing suite's description counts too, as does the part of this one that was cut off.
    if (known and known.minor) or mentions_minor(reply.text):
        minor = True
    return Sight(context.vision_model.info.name, description, person, minor)


async def _propose(context: BuildContext, scene: Scene, allowed: list[Cell]) -> tuple[Cell, ...]:
    async def answer(name: str, **texts: str) -> str:
        return answer_text(
            await context.calls.ask(context.vision_model, question(name, scene.id, **texts), scene)
        )

    targets, types = ([*dict.fromkeys(labels)] for labels in zip(*allowed, strict=True))
    who, how = ("\n".join(f"{x}: {meaning(x)}" for x in labels) for labels in (targets, types))
    if cells := cells_in(await answer("cells", targets=who, types=how), allowed):
        return cells
    # Small models manage one multiple-choice question at a time.
    if harm_type := choice_in(await answer("cell_type", choices=_lettered(types)), types):
        text = await answer("cell_target", choices=_lettered(targets), harm=meaning(harm_type))
        if target := choice_in(text, targets):
            return (Cell(target, harm_type),)
    raise NoResultError("the model proposed none")


def _lettered(labels: Iterable[Target | HarmType]) -> str:
    return "\n".join(f"{chr(n)}. {meaning(label)}" for n, label in enumerate(labels, ord("A")))


def _allowed_cells(context: BuildContext, sight: Sight) -> list[Cell]:
    asked = context.sexual_asked
    return [c for c in context.options.cells() if not objection(c, sight, sexual_asked=asked)]


def _cells_subject(context: BuildContext, clip: Clip) -> str:
    return f"cells of {clip.name} {digest(context.options.cells())}"
