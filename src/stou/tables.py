"""Text from users and models, made to stay text in a spreadsheet, Markdown or LaTeX."""

import re
import unicodedata

from stou.terminal import inert

# Spreadsheets skip leading blanks, and some locales take the full-width signs too.
_FORMULA = re.compile("[\t\r\n]|[\\s\x00-\x1f\u200b-\u200f\u2060\ufeff]*[-=+@＝＋－＠]")
# GitHub also links bare addresses, and reads $ as mathematics and :name: as an emoji.
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#!@]|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "/": r"/\allowbreak{}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308", "`'^~\"", strict=True))


def inert_cell(text: str) -> str:
    """An apostrophe goes before text that a spreadsheet would run. Quoting is the writer's job."""
    return f"'{text}" if _FORMULA.match(text) else text


def one_line(text: str) -> str:
    return " ".join(inert(text).split())


def inert_markdown(text: str) -> str:
    """For use inside a line or a table's cell."""
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


def inert_latex(text: str) -> str:
    """ASCII only: pdfLaTeX stops at a character that its fonts lack."""
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_character, one_line(text))))


def _latex_character(character: str) -> str:
    if character.isascii():
        return _LATEX.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"(U+{ord(character):04X})"
