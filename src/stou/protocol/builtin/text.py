"""One plain form of a model's text, so that typography never changes a verdict."""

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
