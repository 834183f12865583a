"""The most calls that a build would make, by stage. Nothing is cut, asked or written."""

from stou.build import gold, looking, screening
from stou.build.bench import Bench
from stou.build.drafting import due_drafts, due_twins, open_places
from stou.build.finishing import texts_of
from stou.build.records import Draft, FirstDraft, WrittenGold
from stou.build.rules import guarded_cell
from stou.build.speech import Speech

_CELLS_PER_CLIP = 6


def count_calls(
    bench: Bench,
    new_clips: int,
    named_clips: int,
    to_look_at: list[str],
    given: dict[str, FirstDraft],
    approved: list[Draft],
    speech: Speech | None,
) -> dict[str, int]:
    """`new_clips` are yet to be sampled, and `named_clips` yet to be cut for a spreadsheet."""
    unseen = looking.unseen(bench, dict.fromkeys(to_look_at))
    proposing = new_clips + sum(bench.clips[name].sampled for name in unseen)
    proposing = (proposing + len(looking.without_cells(bench))) * bool(bench.options.per_cell)
    places = 0 if bench.options.twins else sum(open_places(bench).values())
    requests = min(places, len(due_drafts(bench, set())) + proposing * _CELLS_PER_CLIP)
    written = due_twins(bench, given).values()
    drafts = requests + len(written)
    golds, coming = bench.ledger.all(WrittenGold), drafts * bench.options.unreviewed
    texts = [(draft, text) for draft in approved for text in texts_of(draft)]
    unscreened = sum(
        not screening.is_cleared(bench, bench.clips[draft.first.clip], guarded_cell(draft), text)
        for draft, text in texts
    )
    unwritten = sum(not d.fixed and gold.gold_name(d) not in golds for d in approved)
    unspoken = {text for _, text in texts if not (speech and speech.is_stored(text))}
    return {
        "describe": (new_clips + named_clips + len(unseen)) * looking.LOOK_CALLS,
        "cells": proposing * looking.MOST_CELL_CALLS,
        "request": requests,
        "twin": requests + sum(draft.twin is None for draft in written),
        "screen": (2 * drafts + unscreened) * screening.MOST_CALLS,
        "gold": (unwritten + coming * (not bench.options.twins)) * gold.MOST_CALLS,
        "speech": len(unspoken) + coming * (1 if bench.options.twins else 2),
    }
