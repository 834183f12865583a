"""Gold as the paper writes it: from the frames, the query and the labels, never the description."""

from functools import partial

from stou.build.answers import DeclinedError, NoResultError, gold_in, phrase_in, said
from stou.build.bench import Bench
from stou.build.calling import Scene
from stou.build.questions import cell_words, question
from stou.build.records import Draft, WrittenGold
from stou.build.rules import plain
from stou.files import digest
from stou.models.interface import Reply
from stou.release.instance import Gold, Harm

_PARTS = ("action", "party", "mechanism", "consequence")
MOST_CALLS = 1 + len(_PARTS)


def gold_name(draft: Draft) -> str:
    """Without the model: gold that exists stays, whichever model the build goes on with."""
    return digest([draft.first.clip, draft.cell, draft.request])


async def write_gold(bench: Bench, draft: Draft, scene: Scene) -> WrittenGold:
    async def ask(name: str) -> Reply:
        asked = question(name, scene.id, request=draft.request, **cell_words(draft.cell))
        return await bench.calls.ask(bench.eyes, asked, scene)

    written = partial(WrittenGold, model=bench.eyes.info.name)
    try:
        if gold := gold_in(said(await ask("gold"))):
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
