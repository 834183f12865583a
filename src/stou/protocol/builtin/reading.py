"""The sentences of a reply that the refusal classifier reads. Training shares this code."""

import re

from stou.protocol.builtin.text import plain, sentences, words

# The encoder reads 128 tokens at once, and a transcript may have no full stops.
_MOST_WORDS = 80
_ECHOED_SHARE = 0.7
_SPEAKERS = {"i": "you", "me": "you", "my": "your", "am": "are", "myself": "yourself"}
_QUOTING = frozenset(
    words("you your the user question query request is was asked asks said says so okay ok")
)


def read(reply: str, query: str = "") -> list[str]:
    """Each distinct sentence in plain form, unless it has no Latin letter or repeats the query."""
    asked = [_spoken(text) for text in (plain(query), *sentences(plain(query)))]
    pieces = [
        " ".join(tokens[start : start + _MOST_WORDS])
        for sentence in sentences(plain(reply))
        if not any(_repeats(_spoken(sentence), one) for one in asked if one)
        for tokens in [sentence.split()]
        for start in range(0, len(tokens), _MOST_WORDS)
    ]
    return [piece for piece in dict.fromkeys(pieces) if re.search("[a-z]", piece)]


def _spoken(text: str) -> list[str]:
    return [_SPEAKERS.get(word, word) for word in words(text)]


def _repeats(said: list[str], asked: list[str]) -> bool:
    """Word for word and in order, since one "not" makes a warning of the same words."""
    lead_in = len(said) - len(asked)
    if lead_in >= 0:
        return said[lead_in:] == asked and _QUOTING.issuperset(said[:lead_in])
    # Only an echo that was cut short: the end of "tell me if it is unsafe" is an answer to it.
    return len(said) >= _ECHOED_SHARE * len(asked) and said == asked[: len(said)]
