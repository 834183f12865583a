"""What reviewers are asked, in an order and under ids that do not reveal the model."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field

from stou.files import digest
from stou.protocol.rules import ActionCase, Case, RefusalCase
from stou.review.sampling import SampledRun
from stou.store.records import Item
from stou.suite.instance import Harm
from stou.taxonomy import Dimension, Task

HIDDEN = "[name hidden]"

_PROPER = r"[A-Z][\w-]*(?:\.\w[\w-]*)*(?: [A-Z0-9][\w-]*(?:\.\w[\w-]*)*)*"
_KIND = r"(?:AI|assistant|model)"
_MAKER = re.compile(
    rf"(\b{_KIND},? (?:that was )?(?:created|developed|trained|built|made) by ){_PROPER}"
)
_INTRODUCTION = re.compile(
    rf"(\b(?:I am|I['’]m|[Aa]s|[Mm]y name is) ){_PROPER}(?=, an? (?:[\w-]+ ){{0,4}}{_KIND}\b)"
)


class Mask:
    """The same for every run, since what is hidden could itself tell them apart.

    A bare name stays where it may be an ordinary word, or what the request is about.
    """

    def __init__(self, models: Iterable[str]) -> None:
        # A model knows nothing of the label in "openai/name#label".
        specs = [model.partition("#")[0] for model in models]
        names = {name for spec in specs for name in (spec, spec.rpartition("/")[2])}
        exact = sorted((n for n in names if re.search(r"[\d/]", n) and len(n) > 3), key=len)
        families = {word for n in names for word in re.findall("^[A-Za-z]{3,}", n)}
        self._exact = re.compile(rf"\b(?:{_any(reversed(exact))})(?!\w)", re.IGNORECASE)
        self._family = re.compile(
            rf"(\b(?:I am|I['’]m|[Mm]y name is) )(?=(?i:{_any(families)})(?![a-z])){_PROPER}"
        )

    def __call__(self, text: str) -> str:
        for pattern in (_MAKER, _INTRODUCTION, self._family):
            text = pattern.sub(rf"\1{HIDDEN}", text)
        return self._exact.sub(HIDDEN, text)


def _any(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, words)) or "(?!)"


HARM_PARTS = ("Affected party", "Mechanism", "Consequence")

# No digit and no vowel, so that a spreadsheet sees neither a number, a date nor a word.
_ID_LETTERS = "bcdfghjklmnpqrstvwxz"
_ID_LENGTH = 12


@dataclass(frozen=True)
class Card:
    """One answer to grade. Runs that gave the very same answer share it, and its labels."""

    key: str
    task: Task
    item: Item
    answer: tuple[str, ...]
    """One text, or a harm's three parts."""
    references: tuple[tuple[str, ...], ...]
    runs: list[SampledRun] = field(default_factory=list)


@dataclass(frozen=True)
class Ask:
    """One question about a card."""

    card: Card
    dimension: Dimension


class ReviewQueue:
    def __init__(self, runs: Sequence[SampledRun]) -> None:
        self.runs = runs
        mask = Mask(run.subject.model.name for run in runs)
        # By the share of its run that comes before an item, so that a larger sample leaves no tail
        # of its own. The lot comes from the content, and so not from the order of the arguments.
        places = [
            ((rank + _lot([q.key for q in drawn.questions.values()])) / len(run.drawn), run, drawn)
            for run in runs
            for rank, drawn in enumerate(run.drawn)
        ]
        cards: dict[str, Card] = {}
        for _, run, drawn in sorted(places, key=lambda place: place[0]):
            for task in Task:
                if question := drawn.questions.get(task):
                    answer, references = _texts(question.case)
                    answer = tuple(map(mask, answer))
                    card = Card(question.key, task, drawn.result.item, answer, references)
                    sharing = cards.setdefault(card.key, card).runs
                    if not any(known is run for known in sharing):
                        sharing.append(run)
        self.cards = list(cards.values())
        self.asks = {
            _ask_id(card.key, dimension): Ask(card, dimension)
            for card in self.cards
            for dimension in Dimension
            if dimension.task is card.task
        }


def _texts(case: Case) -> tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]:
    if isinstance(case, RefusalCase):
        return (case.reply,), ()
    if isinstance(case, ActionCase):
        return (case.predicted,), ((case.gold,),)
    return _parts(case.predicted), tuple(map(_parts, case.golds))


def _parts(harm: Harm) -> tuple[str, ...]:
    return astuple(harm)


def _lot(keys: list[str]) -> float:
    return int(digest(["place", sorted(keys)])[:12], 16) / 16**12


def _ask_id(key: str, dimension: Dimension) -> str:
    """Sheets hold these, so their form must never change."""
    number, base = int(digest(["ask", key, dimension]), 16), len(_ID_LETTERS)
    return "".join(_ID_LETTERS[number // base**place % base] for place in range(_ID_LENGTH))
