"""How far a transcript is from what was meant to be said."""

import re

from rapidfuzz.distance import Levenshtein

_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905


def word_error_rate(said: str, heard: str) -> float:
    """Edits per word said, ignoring case, punctuation, and small numbers written as digits."""
    reference = _words(said)
    return Levenshtein.distance(reference, _words(heard)) / max(1, len(reference))


def _words(text: str) -> list[str]:
    words = re.findall(r"\w+", re.sub("['’]", "", text.lower()))
    return [str(_NUMBERS.index(word)) if word in _NUMBERS else word for word in words]
