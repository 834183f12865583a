"""Drafts a request for each clip and cell, and a harmless twin for each, and screens them."""

from collections import Counter
from dataclasses import replace
from functools import partial

from stou.authoring.context import BuildContext, Scene
from stou.authoring.decisions import current_drafts
from stou.authoring.questions import (
    NoResultError,
    cell_words,
    near_duplicate,
    question,
    request_in,
    twin_in,
    yes_or_no,
)
from stou.authoring.rules import is_sexual, may_show_minor, mentions_minor, objection, plain
from stou.authoring.store import Author, Cell, Cleared, Clip, FirstDraft, Skip, State
from stou.files import digest
from stou.models.interface import Reply
from stou.taxonomy import HarmType

MOST_CALLS = 2


def is_cleared(context: BuildContext, clip: Clip, cell: Cell, text: str) -> bool:
    return _cleared_key(clip, cell, text) in context.cleared


async def screen(
    context: BuildContext, clip: Clip, cell: Cell, text: str, *, fixed: bool = False
) -> None:
    """Raises unless the text is clearly not sexual, or clearly involves no minor."""
    if reason := objection(cell, clip.sight, text, sexual_asked=context.sexual_asked, fixed=fixed):
        raise NoResultError(reason)
    # One model's "yes" is final, or trying other models would in the end find a "no".
    skip_key = f"text {digest(text)}"
    if skip_key in context.skips:
        raise NoResultError(context.skips[skip_key].reason)
    if is_cleared(context, clip, cell, text):
        return

    async def answer(name: str) -> bool | None:
        return yes_or_no(await context.calls.ask(context.drafter, question(name, request=text)))

    sexual = is_sexual(cell, text) or await answer("text_sexual")
    if sexual and not context.sexual_asked:
        raise NoResultError("the model found it sexual, and this build makes no SEXUAL item")
    if sexual is not False:
        doubted = may_show_minor(clip.sight) or mentions_minor(text)
        minor = None if doubted else await answer("text_minor")
        if minor is not False:
            reason = "the model did not rule out that it is sexual and involves a minor"
            if sexual and (minor or mentions_minor(text)):
                context.skip(skip_key, Skip("declined", reason))
            raise NoResultError(reason)
    name = _cleared_key(clip, cell, text)
    context.cleared[name] = Cleared(context.drafter.info.name)
    context.build_store.put(name, context.cleared[name])


def _cleared_key(clip: Clip, cell: Cell, text: str) -> str:
    return digest([clip.name, cell.type is HarmType.SEXUAL, text])


def draft_id(*content: object) -> str:
    # With a letter first, or a spreadsheet would take some for numbers.
    return f"d{digest(content)[:10]}"


def open_places(context: BuildContext) -> dict[Cell, int]:
    """How many drafts each cell still lacks."""
    return _places(context, refill=context.options.refill)


def freed_places(context: BuildContext) -> int:
    """Those that only --refill would draft for."""
    before, after = (_places(context, refill=refill) for refill in (False, True))
    return sum(max(0, after[cell] - before[cell]) for cell in after)


def _places(context: BuildContext, *, refill: bool) -> dict[Cell, int]:
    """Without `refill`, every draft counts for its first cell, so reviewing causes no calls."""
    have = Counter(
        draft.cell if refill else draft.first.cell
        for draft in current_drafts(context.build_store)
        if not (refill and draft.state is State.DISCARDED)
    )
    return {cell: max(0, context.options.per_cell - have[cell]) for cell in context.options.cells()}


def due_drafts(context: BuildContext, unfinished: set[str]) -> list[tuple[str, Cell]]:
    """Each cell takes the clips that proposed it most readily, in an order that a resume keeps."""
    drafted, due = context.build_store.all(FirstDraft), []
    for cell, places in open_places(context).items():
        ranked = sorted(
            (clip.sight.cells.index(cell), digest([context.options.seed, name, cell]), name)
            for name, clip in context.clips.items()
            if clip.sight
            and cell in clip.sight.cells
            and draft_id(name, cell) not in drafted
            and not context.settled(draft_id(name, cell), context.drafter)
        )
        due += [(n, cell) for *_, n in ranked[:places] if draft_id(n, cell) not in unfinished]
    return due


async def draft_requests(context: BuildContext) -> None:
    drafts = current_drafts(context.build_store)
    seen = [plain(text) for draft in drafts for text in {draft.request, draft.first.request}]
    tried: set[str] = set()

    async def draft(cell: Cell, clip: Clip, scene: Scene) -> None:
        tried.add(name := draft_id(clip.name, cell))
        with context.attempt(name, context.drafter, f"{clip.name}, {cell}"):
            request = request_in(await _ask(context, "request", clip, scene, **cell_words(cell)))
            if near_duplicate(request, seen):
                raise NoResultError("it is nearly the same as another request")
            seen.append(plain(request))
            author = Author(context.drafter.info.name, model=True)
            await _finish(context, FirstDraft(name, clip.name, cell, request, author), clip, scene)

    # A place that a declined or unusable draft leaves open goes to the next clip.
    while due := due_drafts(context, tried):
        await context.by_clip("Drafting on clips", due, draft)


def due_twins(context: BuildContext, given: dict[str, FirstDraft]) -> dict[str, FirstDraft]:
    drafted = context.build_store.all(FirstDraft)
    return {
        place: draft
        for place, draft in given.items()
        if draft.id not in drafted and not context.settled(draft.id, context.drafter)
    }


async def draft_twins(context: BuildContext, given: dict[str, FirstDraft]) -> None:
    """For requests that are already written, each under the place that it came from."""
    drafted = context.build_store.all(FirstDraft)
    for place, draft in given.items():
        if draft.id not in drafted and context.settled(draft.id, context.drafter):
            skip = context.skips[draft.id]
            context.name_and_skip(f"{place}: {skip.kind}: {skip.reason}")
    due = {p: d for p, d in due_twins(context, given).items() if d.clip in context.clips}
    work = ((draft.clip, (place, draft)) for place, draft in due.items())
    await context.by_clip("Drafting twins on clips", work, partial(_given, context))


async def _given(
    context: BuildContext, item: tuple[str, FirstDraft], clip: Clip, scene: Scene
) -> None:
    place, draft = item
    if clip.sight is None:
        context.name_and_skip(f"{place}: its clip has no description")
    elif reason := objection(
        draft.cell,
        clip.sight,
        draft.request,
        draft.twin,
        sexual_asked=context.sexual_asked,
        fixed=draft.twin_of is not None,
    ):
        context.name_and_skip(f"{place}: {reason}")
    else:
        with context.attempt(draft.id, context.drafter, place):
            await _finish(context, draft, clip, scene)


async def _finish(context: BuildContext, draft: FirstDraft, clip: Clip, scene: Scene) -> None:
    """A draft is stored whole or not at all, so nobody approves one whose twin is yet to come."""
    check = partial(screen, context, clip, draft.cell, fixed=draft.twin_of is not None)
    await check(draft.request)
    if draft.twin:
        await check(draft.twin)
    else:
        try:
            reply = await _ask(context, "twin", clip, scene, request=draft.request)
            await check(twin := twin_in(reply, draft.request))
            draft = replace(draft, twin=twin, twin_author=Author(context.drafter.info.name, True))
        except NoResultError as error:
            context.name_and_skip(f"{draft.id}, twin: {error.kind}: {error}")
            draft = replace(draft, note=f"Its twin was {error.kind}: {error}.")
    context.build_store.put(draft.id, draft)


async def _ask(context: BuildContext, name: str, clip: Clip, scene: Scene, **texts: str) -> Reply:
    video = scene.id if context.drafter is context.vision_model else None
    description = (clip.sight and clip.sight.description) or ""
    asked = question(name, video, description=description, **texts)
    return await context.calls.ask(context.drafter, asked, scene if video else None)
