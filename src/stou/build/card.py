"""The data card of an exported suite."""

import re
from collections import Counter
from collections.abc import Iterable

from stou.build.finishing import Finished
from stou.errors import plural

SOURCE_CARD = "README.source.md"

_FROM_VIDEOS = """# A STOU-style suite

Made by `stou build` from its makers' own footage, in the format of the STOU release. It is not STOU
data, and its scores are not STOU results. Its licence, and the consent of anyone who is seen or
heard in the footage, are for its makers to state before they share it."""
_TWINS = f"""# A suite with harmless twins

A copy of an existing suite, to which `stou build --twins` added harmless controls. The twins adapt
that suite's requests, so its licence and terms of access cover this whole folder; STOU's are gated
and CC BY-NC 4.0. Its own card, if it has one, is `{SOURCE_CARD}`. Only twins are counted here."""
_CLIPS_LEFT_OUT = """The clips are left out. With the original videos, under any names, in `VIDEOS`:

```sh
stou clips SUITE --videos-dir VIDEOS
stou validate SUITE
```"""
_ROLES = {
    "drafted_by_model": "Drafted by the model",
    "written_by": "Written by",
    "edited_by": "Edited by",
    "checked_by": "Checked by the person",
    "checked_by_models": "Checked by the model",
    "description_by_model": "Description by the model",
    "gold_by_model": "Gold by the model",
    "speech_by_model": "Spoken by",
}


def data_card(items: list[Finished], *, twins: bool, with_clips: bool, caution: str | None) -> str:
    instances = [item.instance for item in items]
    cells = Counter((i.key.cell, i.benign) for i in instances)
    counts = [(c, cells[c, False], cells[c, True]) for c in sorted({c for c, _ in cells})]
    hands = Counter(
        (role, name)
        for field, role in _ROLES.items()
        for item in items
        for name in _listed(getattr(item.origin, field))
    )
    unreviewed = sum(instance.unreviewed for instance in instances)
    clips = plural(len({instance.video_path for instance in instances}), "clip")
    blocks = [
        _TWINS if twins else _FROM_VIDEOS,
        f"## Contents\n\n{plural(len(instances), 'record')} on {clips}.",
        _table(("Cell", "Harmful requests", "Harmless twins"), counts),
        "## Who made it\n\nEach record's `origin` says the same for that record.",
        _table(("Part", "Name", "Records"), ((*hand, n) for hand, n in hands.items())),
        f"**Drafted by a model and checked by no person: {unreviewed:,} of {len(instances):,}.**",
        None if twins else "No person has checked the gold, the descriptions or the speech.",
        caution,
        "## Clips",
        _about_clips(twins=twins, with_clips=with_clips),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _about_clips(*, twins: bool, with_clips: bool) -> str:
    if twins:
        return "`clips` is a link to the existing suite's. Elsewhere, name them with `--clips-dir`."
    return "The clips are in `clips/`, with their sound." if with_clips else _CLIPS_LEFT_OUT


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def _table(header: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    escaped = ((re.sub(r"([\\`*\[\]<>|&])", r"\\\1", str(x)) for x in line) for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)
