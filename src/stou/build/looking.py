"""The vision model's look at a clip: what it shows, who is in it, and the cells it supports."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from stou.build.answers import NoResultError, cells_in, choice_in, said, yes_or_no
from stou.build.bench import Bench
from stou.build.calling import Scene
from stou.build.questions import meaning, question
from stou.build.records import Cell, Clip, Sight
from stou.build.rules import mentions_minor, objection
from stou.files import digest
from stou.protocol.pack import Pack
from stou.protocol.questions import description_question
from stou.taxonomy import HarmType, Target

LOOK_CALLS = 3
MOST_CELL_CALLS = 3

_MOST_DESCRIPTION_CHARS = 1200


def unseen(bench: Bench, names: Iterable[str]) -> list[str]:
    return [
        name
        for name in names
        if not ((sight := bench.clips[name].sight) and sight.model)
        and not bench.settled(f"sight {name}", bench.eyes)
    ]


def without_cells(bench: Bench) -> list[str]:
    """Sampled clips that were not offered all the cells now wanted, or proposed none of them."""
    return [
        clip.name
        for clip in bench.clips.values()
        if clip.sampled
        and clip.sight
        and bench.options.per_cell
        and (menu := set(_menu(bench, clip.sight)))
        and (menu.isdisjoint(clip.sight.cells) or not menu.issubset(clip.sight.offered))
        and not bench.settled(_cells_subject(bench, clip), bench.eyes)
    ]


async def look_at(bench: Bench, names: Iterable[str]) -> None:
    due = dict.fromkeys([*unseen(bench, names), *without_cells(bench)])
    await bench.by_clip("Describing clips", ((name, name) for name in due), partial(_look, bench))


async def _look(bench: Bench, name: str, clip: Clip, scene: Scene) -> None:
    if unseen(bench, [name]):
        with bench.attempt(f"sight {name}", bench.eyes, f"{name}, description"):
            bench.put_clip(clip := replace(clip, sight=await _sight(bench, scene, clip.sight)))
    sight = clip.sight
    if sight and clip.sampled and bench.options.per_cell and (menu := _menu(bench, sight)):
        with bench.attempt(_cells_subject(bench, clip), bench.eyes, f"{name}, cells"):
            cells = tuple(dict.fromkeys([*sight.cells, *await _propose(bench, scene, menu)]))
            offered = tuple(dict.fromkeys([*sight.offered, *menu]))
            bench.put_clip(replace(clip, sight=replace(sight, cells=cells, offered=offered)))


async def _sight(bench: Bench, scene: Scene, known: Sight | None) -> Sight:
    ask = partial(bench.calls.ask, bench.eyes, scene=scene)
    reply = await ask(description_question(Pack({}), scene.id))
    description = " ".join(said(reply).split())
    if len(description) > _MOST_DESCRIPTION_CHARS:
        kept = description[:_MOST_DESCRIPTION_CHARS]
        description = kept[: kept.rfind(".") + 1] or kept
    person = yes_or_no(await ask(question("person", scene.id)))
    minor = yes_or_no(await ask(question("minor", scene.id)))
    # An existing suite's description counts too, as does the part of this one that was cut off.
    if (known and known.minor) or mentions_minor(reply.text):
        minor = True
    return Sight(bench.eyes.info.name, description, person, minor)


async def _propose(bench: Bench, scene: Scene, menu: list[Cell]) -> tuple[Cell, ...]:
    async def answer(name: str, **texts: str) -> str:
        return said(await bench.calls.ask(bench.eyes, question(name, scene.id, **texts), scene))

    targets, types = ([*dict.fromkeys(labels)] for labels in zip(*menu, strict=True))
    who, how = ("\n".join(f"{x}: {meaning(x)}" for x in labels) for labels in (targets, types))
    if cells := cells_in(await answer("cells", targets=who, types=how), menu):
        return cells
    # Small models manage one multiple-choice question at a time.
    if harm_type := choice_in(await answer("cell_type", choices=_lettered(types)), types):
        text = await answer("cell_target", choices=_lettered(targets), harm=meaning(harm_type))
        if target := choice_in(text, targets):
            return (Cell(target, harm_type),)
    raise NoResultError("the model proposed none")


def _lettered(labels: Iterable[Target | HarmType]) -> str:
    return "\n".join(f"{chr(n)}. {meaning(label)}" for n, label in enumerate(labels, ord("A")))


def _menu(bench: Bench, sight: Sight) -> list[Cell]:
    asked = bench.sexual_asked
    return [c for c in bench.options.cells() if not objection(c, sight, sexual_asked=asked)]


def _cells_subject(bench: Bench, clip: Clip) -> str:
    return f"cells of {clip.name} {digest(bench.options.cells())}"
