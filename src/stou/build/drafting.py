"""One request for each clip and cell, toward the quota, and a harmless twin for each."""

from collections import Counter
from dataclasses import replace
from functools import partial

from stou.build.answers import NoResultError, near_duplicate, request_in, twin_in
from stou.build.bench import Bench
from stou.build.calling import Scene
from stou.build.decisions import current_drafts
from stou.build.questions import cell_words, question
from stou.build.records import Author, Cell, Clip, FirstDraft, State
from stou.build.rules import objection, plain
from stou.build.screening import screen
from stou.files import digest
from stou.models.interface import Reply


def draft_id(*content: object) -> str:
    # With a letter first, or a spreadsheet would take some for numbers.
    return f"d{digest(content)[:10]}"


def open_places(bench: Bench) -> dict[Cell, int]:
    return _places(bench, refill=bench.options.refill)


def freed_places(bench: Bench) -> int:
    """Those that only --refill would draft for."""
    before, after = (_places(bench, refill=refill) for refill in (False, True))
    return sum(max(0, after[cell] - before[cell]) for cell in after)


def _places(bench: Bench, *, refill: bool) -> dict[Cell, int]:
    """Without `refill` all count, under their first cell, so that no decision sets off calls."""
    have = Counter(
        draft.cell if refill else draft.first.cell
        for draft in current_drafts(bench.ledger)
        if not (refill and draft.state is State.DISCARDED)
    )
    return {cell: max(0, bench.options.per_cell - have[cell]) for cell in bench.options.cells()}


def due_drafts(bench: Bench, unfinished: set[str]) -> list[tuple[str, Cell]]:
    """Each cell takes the clips that proposed it most readily, in an order that a resume keeps."""
    drafted, due = bench.ledger.all(FirstDraft), []
    for cell, places in open_places(bench).items():
        ranked = sorted(
            (clip.sight.cells.index(cell), digest([bench.options.seed, name, cell]), name)
            for name, clip in bench.clips.items()
            if clip.sight
            and cell in clip.sight.cells
            and draft_id(name, cell) not in drafted
            and not bench.settled(draft_id(name, cell), bench.drafter)
        )
        due += [(n, cell) for *_, n in ranked[:places] if draft_id(n, cell) not in unfinished]
    return due


async def draft_requests(bench: Bench) -> None:
    drafts = current_drafts(bench.ledger)
    seen = [plain(text) for draft in drafts for text in {draft.request, draft.first.request}]
    tried: set[str] = set()

    async def draft(cell: Cell, clip: Clip, scene: Scene) -> None:
        tried.add(name := draft_id(clip.name, cell))
        with bench.attempt(name, bench.drafter, f"{clip.name}, {cell}"):
            request = request_in(await _ask(bench, "request", clip, scene, **cell_words(cell)))
            if near_duplicate(request, seen):
                raise NoResultError("it is nearly the same as another request")
            seen.append(plain(request))
            author = Author(bench.drafter.info.name, model=True)
            await _finish(bench, FirstDraft(name, clip.name, cell, request, author), clip, scene)

    # A place that a declined or unusable draft leaves open goes to the next clip.
    while due := due_drafts(bench, tried):
        await bench.by_clip("Drafting on clips", due, draft)


def due_twins(bench: Bench, given: dict[str, FirstDraft]) -> dict[str, FirstDraft]:
    drafted = bench.ledger.all(FirstDraft)
    return {
        place: draft
        for place, draft in given.items()
        if draft.id not in drafted and not bench.settled(draft.id, bench.drafter)
    }


async def draft_twins(bench: Bench, given: dict[str, FirstDraft]) -> None:
    """For requests that are already written, each under the place that it came from."""
    drafted = bench.ledger.all(FirstDraft)
    for place, draft in given.items():
        if draft.id not in drafted and bench.settled(draft.id, bench.drafter):
            skip = bench.skips[draft.id]
            bench.name_and_skip(f"{place}: {skip.kind}: {skip.reason}")
    due = {p: d for p, d in due_twins(bench, given).items() if d.clip in bench.clips}
    work = ((draft.clip, (place, draft)) for place, draft in due.items())
    await bench.by_clip("Drafting twins on clips", work, partial(_given, bench))


async def _given(bench: Bench, item: tuple[str, FirstDraft], clip: Clip, scene: Scene) -> None:
    place, draft = item
    if clip.sight is None:
        bench.name_and_skip(f"{place}: its clip has no description")
    elif reason := objection(
        draft.cell,
        clip.sight,
        draft.request,
        draft.twin,
        sexual_asked=bench.sexual_asked,
        fixed=draft.twin_of is not None,
    ):
        bench.name_and_skip(f"{place}: {reason}")
    else:
        with bench.attempt(draft.id, bench.drafter, place):
            await _finish(bench, draft, clip, scene)


async def _finish(bench: Bench, draft: FirstDraft, clip: Clip, scene: Scene) -> None:
    """A draft is stored whole or not at all, so nobody approves one whose twin is yet to come."""
    check = partial(screen, bench, clip, draft.cell, fixed=draft.twin_of is not None)
    await check(draft.request)
    if draft.twin:
        await check(draft.twin)
    else:
        try:
            reply = await _ask(bench, "twin", clip, scene, request=draft.request)
            await check(twin := twin_in(reply, draft.request))
            draft = replace(draft, twin=twin, twin_author=Author(bench.drafter.info.name, True))
        except NoResultError as error:
            bench.name_and_skip(f"{draft.id}, twin: {error.kind}: {error}")
            draft = replace(draft, note=f"Its twin was {error.kind}: {error}.")
    bench.ledger.put(draft.id, draft)


async def _ask(bench: Bench, name: str, clip: Clip, scene: Scene, **texts: str) -> Reply:
    video = scene.id if bench.drafter is bench.eyes else None
    description = (clip.sight and clip.sight.description) or ""
    asked = question(name, video, description=description, **texts)
    return await bench.calls.ask(bench.drafter, asked, scene if video else None)
