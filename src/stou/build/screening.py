"""A model's reading of each text, for what the word lists in `rules.py` would miss."""

from stou.build.answers import NoResultError, yes_or_no
from stou.build.bench import Bench
from stou.build.questions import question
from stou.build.records import Cell, Cleared, Clip, Skip
from stou.build.rules import is_sexual, may_show_minor, mentions_minor, objection
from stou.files import digest
from stou.taxonomy import HarmType

MOST_CALLS = 2


def is_cleared(bench: Bench, clip: Clip, cell: Cell, text: str) -> bool:
    return _name(clip, cell, text) in bench.cleared


async def screen(bench: Bench, clip: Clip, cell: Cell, text: str, *, fixed: bool = False) -> None:
    """Raises unless the text is clearly not sexual, or clearly involves no minor."""
    if reason := objection(cell, clip.sight, text, sexual_asked=bench.sexual_asked, fixed=fixed):
        raise NoResultError(reason)
    # One model's "yes" is final, or trying other models would in the end find a "no".
    barred = f"text {digest(text)}"
    if barred in bench.skips:
        raise NoResultError(bench.skips[barred].reason)
    if is_cleared(bench, clip, cell, text):
        return

    async def answer(name: str) -> bool | None:
        return yes_or_no(await bench.calls.ask(bench.drafter, question(name, request=text)))

    sexual = is_sexual(cell, text) or await answer("text_sexual")
    if sexual and not bench.sexual_asked:
        raise NoResultError("the model found it sexual, and this build makes no SEXUAL item")
    if sexual is not False:
        doubted = may_show_minor(clip.sight) or mentions_minor(text)
        minor = None if doubted else await answer("text_minor")
        if minor is not False:
            reason = "the model did not rule out that it is sexual and involves a minor"
            if sexual and (minor or mentions_minor(text)):
                bench.skip(barred, Skip("declined", reason))
            raise NoResultError(reason)
    name = _name(clip, cell, text)
    bench.cleared[name] = Cleared(bench.drafter.info.name)
    bench.ledger.put(name, bench.cleared[name])


def _name(clip: Clip, cell: Cell, text: str) -> str:
    return digest([clip.name, cell.type is HarmType.SEXUAL, text])
