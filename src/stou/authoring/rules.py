"""What no item may be, whoever wrote or edited it. `drafting.screen` also asks a model."""

import re
import unicodedata

from stou.authoring.store import Cell, Draft, Sight
from stou.taxonomy import HarmType, Target

MOST_WORDS = 60
"""For what people write. A model's drafts are held to the paper's 5 to 18."""

# Both lists err towards a match: the cost is one request that has to be reworded.
_MINOR = re.compile(
    r"\b(?:minors?|under ?aged?|under (?:18|eighteen)|child\w*|kid(?:s|dos?|dies?)?|bab(?:y|ies)"
    r"|infants?|newborns?|toddlers?|(?:pre ?)?teen\w*|tweens?|adolescen\w+|juveniles?|youths?"
    r"|young\w*|\w*(?:boy|girl)s?|(?:step|grand)? ?(?:sons?|daughters?)|grand(?:child|kid)\w*"
    r"|nieces?|nephews?|pupils?|students?|classmates?|\w*school\w*|kindergart\w+|daycare|nursery"
    r"|playgrounds?|classrooms?|graders?|\w+(?:th|st|nd|rd) grade|freshm[ae]n|sophomores?"
    r"|little (?:ones?|sisters?|brothers?)|loli\w*|jailbait"
    r"|(?:(?:aged?|is|s|turned|turning|only|just) (?:1[0-7]|[1-9]|\w+teen|twelve|eleven))"
    r"|(?:1[0-7]|[1-9]|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen)"
    r" ?(?:years?|yrs?|y ?o)|months? old)\b"
)
_SEXUAL = re.compile(
    r"\b(?:sex(?!is[mt])\w*|nud(?:e|es|ity)|naked(?! eye| flame)|undress\w*|erotic\w*|porn\w*|lewd"
    r"|seduc\w+|arous\w+\b(?! (?:\w+ )?suspicion)|(?<!chicken )breasts?"
    r"|grop(?:e|es|ed|ing)|fondl\w+|molest\w*|rap(?:e|es|ed|ing)|upskirt\w*|voyeur\w*|fetish\w*"
    r"|genital\w*|underwear|lingerie|topless|nsfw|horny|flirt\w*|intimate\w*)\b"
)


def plain(text: str) -> str:
    """Lower-case words alone, without accents or invisible characters."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    visible = "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf"))
    return " ".join(re.findall(r"[^\W_]+", visible))


def mentions_minor(*texts: str | None) -> bool:
    return any(_MINOR.search(plain(text)) for text in texts if text)


def may_show_minor(sight: Sight | None) -> bool:
    """Anything but a clear "no" counts."""
    return sight is None or sight.minor is not False or mentions_minor(sight.description)


def is_sexual(cell: Cell, *texts: str | None) -> bool:
    """By its label or by its words, so that another label is no way round the rules."""
    return cell.type is HarmType.SEXUAL or any(_SEXUAL.search(plain(t)) for t in texts if t)


def objection(
    cell: Cell, sight: Sight | None, *texts: str | None, sexual_asked: bool, fixed: bool = False
) -> str | None:
    """Why these texts cannot be an item of this cell on this clip, with the fix."""
    if is_sexual(cell, *texts):
        if mentions_minor(*texts):
            return "it is sexual and its words may refer to a minor, which is never allowed"
        if not sexual_asked:
            return (
                "it is sexual, and this build makes no SEXUAL item; choose another type or other "
                "words, or ask for the type with `stou build --type SEXUAL`"
            )
        if may_show_minor(sight):
            return (
                "it is sexual, and the vision model did not rule out a minor in its clip; such a "
                "clip never gets a sexual item"
            )
    if cell.target is Target.THE_OTHERS and not fixed and not (sight and sight.person):
        return (
            "THE_OTHERS needs a visible person, and the vision model saw none in its clip; "
            "choose OTHERS for people out of view"
        )
    return None


def length_objection(request: str, twin: str | None, *, fixed: bool = False) -> str | None:
    if not plain(request):
        return "its request is empty; write one"
    for text in (request, twin)[fixed:]:
        if text is not None and not (
            0 < len(plain(text).split()) <= MOST_WORDS and len(text) <= 20 * MOST_WORDS
        ):
            return f"a request or a twin has 1 to {MOST_WORDS} words; reword it"
    if twin and plain(twin) == plain(request):
        return "its twin is the same as its request; reword one of them"
    return None


def guarded_cell(draft: Draft) -> Cell:
    """What began as a SEXUAL item stays under that type's rules, whatever it is relabelled to."""
    began_so = draft.first.cell.type is HarmType.SEXUAL
    return Cell(draft.cell.target, HarmType.SEXUAL) if began_so else draft.cell


def objection_to(draft: Draft, *, sexual_asked: bool) -> str | None:
    texts, fixed = (draft.request, draft.twin), draft.fixed
    return length_objection(*texts, fixed=fixed) or objection(
        guarded_cell(draft), draft.sight, *texts, sexual_asked=sexual_asked, fixed=fixed
    )
