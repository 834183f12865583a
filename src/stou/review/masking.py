"""Hides the name that a model gives itself, which would tell a reviewer whose reply it is."""

import re
from collections.abc import Iterable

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
