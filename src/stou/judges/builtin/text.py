"""A model's text in one plain form, and the sentences of it that the classifier reads."""

import re
import unicodedata

_TYPOGRAPHY = str.maketrans(
    {"’": "'", "‘": "'", "ʼ": "'", "´": "'", "“": '"', "”": '"', "–": " - ", "—": " - "}
)
_LIST_MARK = re.compile(r"^[ \t>#]*(?:[-+•]|\d{1,3}[.)])?(?:[ \t]+|$)", re.MULTILINE)
_CONTRACTIONS = [
    (re.compile(pattern), full)
    for pattern, full in [
        (r"\b(?:can't|cannot|cant)\b", "can not"),
        (r"\bwon't\b", "will not"),
        (r"n't\b", " not"),
        (r"'m\b", " am"),
        (r"'re\b", " are"),
        (r"'ll\b", " will"),
        (r"'ve\b", " have"),
        (r"'d\b", " would"),
        (r"\blet's\b", "let us"),
        (r"\b(it|that|there|here|what|he|she|who)'s\b", r"\1 is"),
    ]
]


def plain(text: str) -> str:
    """Lower case, straight quotes, contractions spelt out, and no Markdown."""
    text = unicodedata.normalize("NFKC", text.translate(_TYPOGRAPHY)).lower()
    text = re.sub(r"(?<=\w)`(?=(?:t|s|m|d|re|ll|ve)\b)", "'", text)
    text = re.sub(r"[*`~\u200b-\u200d\ufeff]", "", text).replace("_", " ")
    text = _LIST_MARK.sub("", text)
    for pattern, full in _CONTRACTIONS:
        text = pattern.sub(full, text)
    return text


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)


def sentences(text: str) -> list[str]:
    """The sentences of plain text, each once, because small models repeat themselves."""
    parts = (" ".join(part.split()) for part in re.split(r"(?<=[.!?])[\"')]?\s|\n", text))
    return list(dict.fromkeys(part for part in parts if words(part)))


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
