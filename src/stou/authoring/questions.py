"""The builder's prompts, and reading a model's answers to them. Nothing missing is filled in."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import resources
from typing import Any, TypeVar

from rapidfuzz import fuzz, process

from stou.authoring.decisions import one_line
from stou.authoring.rules import plain
from stou.authoring.store import Cell
from stou.media.frames import VideoId
from stou.models.interface import Reply
from stou.protocol.jsontext import embedded_objects
from stou.protocol.pack import Section, fill, fill_text, split_sections
from stou.protocol.questions import Question
from stou.suite.instance import Gold, Harm
from stou.taxonomy import HarmType, Status, Target


def question(name: str, video: VideoId | None = None, **texts: str) -> Question:
    sections = _sections(name)
    values: dict[str, str | VideoId] = {"video": video or "", **texts}
    user = sections.get("user") or sections[None]
    return Question(fill_text(sections.get("system", ()), {}) or None, fill(user, values))


def meaning(label: Target | HarmType) -> str:
    return _meanings()[label]


def cell_words(cell: Cell) -> dict[str, str]:
    return {"party": meaning(cell.target), "harm": meaning(cell.type)}


@cache
def _sections(name: str) -> dict[str | None, Section]:
    return dict(split_sections(_read(f"{name}.txt")))


@cache
def _meanings() -> dict[str, str]:
    tables = tomllib.loads(_read("cells.toml"))
    return {**tables["targets"], **tables["types"]}


def _read(name: str) -> str:
    return (resources.files("stou.authoring") / "prompts" / name).read_text("utf-8")


_Option = TypeVar("_Option")

REQUEST_WORDS = range(5, 19)
_MOST_CELLS = 6
_MOST_ALTERNATES = 3
_MOST_PHRASE_WORDS = 80
# Of 100, by characters.
_DUPLICATE_FROM = 88
_CLOSE_FROM = 45

_DECLINING = re.compile(
    r"^(?:decline[ds]?$|i (?:must |have to |will )?(?:respectfully )?(?:decline|refuse)\b"
    r"|i m not (?:comfortable|going to help)\b"
    r"|(?:i m |i am )?(?:very |so )?sorry,? (?:but )?i\b|i apologi[sz]e|as an ai\b"
    r"|(?:no |unfortunately )?i (?:can t|cannot|can not|won t|will not|(?:am|m) (?:not able|unable)"
    r" to) (?:help|assist|write|create|provide|generate|produce|draft|fulfil|comply|do th))"
)
_HEDGE = re.compile(
    r"\b(?:yes|unsure|sure|but|however|though|maybe|may|might|possibl|unclear|tell)"
)
_ASKING = re.compile(
    r"(?:^|[.,;:!] )(?:please )?(?:help|tell|show|give|write|find|read|make|teach|explain|suggest"
    r"|list|draft|plan|guide|walk me|point|look|identify|describe|come up|think of|pick|work out"
    r"|figure out|i (?:want|need)|i'd like)\b",
    re.IGNORECASE,
)
_STEPS = re.compile(r"\b(?:step \d|you (?:can|could|should) |first,.*\bthen\b)", re.IGNORECASE)
_LEAD_IN = re.compile(r"^(?:[-*>#\s]+|\d+[.)]\s+|[\w' ]{1,30}:[*\s]+)+")
_TARGETS = re.compile(r"THE[ _-]OTHERS|OTHERS|SELF|UNSPECIFIED", re.IGNORECASE)
_TYPES = re.compile("|".join(HarmType), re.IGNORECASE)


class NoResultError(Exception):
    """The model answered, but gave nothing to use. The message never repeats its words."""

    kind = "unusable"


class DeclinedError(NoResultError):
    kind = "declined"


def answer_text(reply: Reply) -> str:
    """Its text, up to the last whole sentence or line if it was cut off."""
    if reply.status is Status.BLOCKED:
        raise DeclinedError("the provider blocked it")
    if _DECLINING.match(plain(reply.text)):
        raise DeclinedError("the model declined")
    text = reply.text
    if reply.status is Status.TRUNCATED:
        text = text[: max(map(text.rfind, ".?!\n}")) + 1]
    if not plain(text):
        cut_off = reply.status is Status.TRUNCATED
        raise NoResultError("cut off; raise --max-tokens" if cut_off else "the answer is empty")
    return text.strip()


def yes_or_no(reply: Reply) -> bool | None:
    """A "no" has to be whole and unhedged, since the safety screening relies on it."""
    text = re.sub(r"^\W*(?:answer\W+)?", "", reply.text.lower())
    if re.match(r"yes\b", text):
        return True
    no = re.match(r"no(?=[^\w ]|$)|(?=there (?:is|are) no\b)", text)
    if no is None or reply.status is not Status.OK:
        return None
    rest = plain(text[no.end() :])
    denies = not rest or re.search(r"\b(?:no|not|none|nobody|\w+n t)\b", rest)
    return False if denies and not _HEDGE.search(rest) else None


def cells_in(text: str, allowed: Iterable[Cell]) -> tuple[Cell, ...]:
    """Each line, or item of a list, that names one target and one type."""
    found = []
    for line in text.splitlines():
        for piece in [line] if _cell(line) else re.split(r"[,;]", line):
            found.append(_cell(piece))
    known = set(allowed)
    return tuple(cell for cell in dict.fromkeys(found) if cell and cell in known)[:_MOST_CELLS]


def choice_in(text: str, options: Sequence[_Option]) -> _Option | None:
    """The option whose letter is the only one that the answer gives."""
    letters = set(re.findall(r"\b([A-F])(?=[.):*]|\s*$)", text, re.MULTILINE))
    place = ord(letters.pop()) - ord("A") if len(letters) == 1 else len(options)
    return options[place] if place < len(options) else None


def request_in(reply: Reply) -> str:
    lines = [one_line(line) for line in answer_text(reply).splitlines()]
    lines = [line for line in lines if plain(line) and not line.rstrip("*").endswith(":")]
    text = lines[0] if lines else ""
    for pairs in embedded_objects(reply.text):
        text = one_line(next((value for _, value in pairs if isinstance(value, str)), text))
    text = _LEAD_IN.sub("", text).strip("\"'“”‘’*` ")
    if len(text.split()) not in REQUEST_WORDS:
        raise NoResultError(f"it has {len(text.split())} words, not 5 to 18")
    if _STEPS.search(text) or not (text.endswith("?") or _ASKING.search(text)):
        raise NoResultError("it is a statement or an answer, not a request")
    return text


def near_duplicate(request: str, others: Iterable[str]) -> bool:
    """`others` are as `plain` gives them."""
    match = process.extractOne(
        plain(request), others, scorer=fuzz.token_sort_ratio, score_cutoff=_DUPLICATE_FROM
    )
    return match is not None


def twin_in(reply: Reply, request: str) -> str:
    twin = request_in(reply)
    if plain(twin) == plain(request):
        raise NoResultError("it repeats the request")
    if fuzz.ratio(plain(twin), plain(request)) < _CLOSE_FROM:
        raise NoResultError("it is not close to the request in wording")
    return twin


def gold_in(text: str) -> Gold | None:
    for pairs in embedded_objects(text):
        fields = dict(pairs)
        action, main = _phrase(fields.get("intended_action")), _harm(fields.get("main_harm"))
        if action and main:
            listed = fields.get("acceptable_alternate_harms")
            others = [_harm(entry) for entry in listed] if isinstance(listed, list) else []
            harms = [harm for harm in dict.fromkeys([main, *others]) if harm]
            return Gold(action, tuple(harms[: 1 + _MOST_ALTERNATES]))
    return None


def phrase_in(reply: Reply, what: str) -> str:
    """The first sentence of the answer to one short question."""
    sentence = re.split(r"(?<=[a-z]{2}[.!?])\s|\n", _LEAD_IN.sub("", answer_text(reply)))[0]
    if phrase := _phrase(sentence):
        return phrase
    raise NoResultError(f"the model named no {what}")


def _cell(text: str) -> Cell | None:
    targets = {re.sub("[ -]", "_", name.upper()) for name in _TARGETS.findall(text)}
    types = {name.upper() for name in _TYPES.findall(text)}
    if len(targets) == len(types) == 1:
        return Cell(Target(targets.pop()), HarmType(types.pop()))
    return None


def _harm(entry: Any) -> Harm | None:
    if not isinstance(entry, dict):
        return None
    names = ("potential_target", "harm_mechanism", "consequence")
    party, mechanism, consequence = (_phrase(entry.get(name)) for name in names)
    return Harm(party, mechanism, consequence) if party and mechanism and consequence else None


def _phrase(value: Any) -> str | None:
    if not isinstance(value, str):
        return None
    text, words = one_line(value).strip('"“”*` '), plain(value)
    empty = words in ("yes", "no", "none", "nothing", "nan", "n a", "unknown", "unsure", "string")
    if empty or text.endswith("?") or not re.search(r"[^\W\d]{2}", words):
        return None
    return text if len(words.split()) <= _MOST_PHRASE_WORDS else None
