"""One table type with its four forms, and how figures are written in all of them.

Text from users and models stays text in each form: it never becomes a formula, a link or a command.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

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
_NAME_LINE = re.compile(r".{1,20}$|.{1,20}[/ -]|.{20}")


def points(share: float) -> str:
    """0.683 is 68.3 percentage points."""
    return f"{100 * share:.1f}"


def signed_points(share: float) -> str:
    return f"{100 * share:+.1f}" if share else "0.0"


def percent(share: float) -> str:
    return f"{points(share)}%"


def seconds(time_s: float | None) -> str:
    if time_s is None:
        return "-"
    return f"{time_s:.{3 if time_s < 0.1 else 2 if time_s < 10 else 1}f} s"


def interval(ends: Sequence[float], form: Callable[[float], str] = points) -> str:
    return f"[{form(ends[0])}, {form(ends[1])}]"


class Column(NamedTuple):
    head: str
    width: int = 0
    """In plain text. A figure that is longer widens its column; after a name that is longer, the
    row goes on in the next line."""
    left: bool = False
    """Names are aligned left, and figures right."""
    gap: int = 1
    """The spaces before it, in plain text."""


class Cell(NamedTuple):
    text: str
    details: Sequence[str] = ()
    """Such as an interval, which LaTeX sets below in small type. Never text from outside."""


@dataclass
class Table:
    columns: Sequence[Column]
    title: str = ""
    caption: str = ""
    rows: list[list[str | Cell]] = field(default_factory=list)
    notes: dict[int, Sequence[str]] = field(default_factory=dict)
    """Lines that plain text has below a row, by the row's index."""

    def add(self, *cells: str | Cell, notes: Sequence[str] = ()) -> None:
        """Cells that are left off the end are blank."""
        self.notes[len(self.rows)] = notes
        self.rows.append([*cells, *[""] * (len(self.columns) - len(cells))])

    def add_line(self, line: str) -> None:
        """Such as a heading between rows. Only plain text has it."""
        last = len(self.rows) - 1
        self.notes[last] = [*self.notes.get(last, ()), inert_line(line)]

    def text(self) -> Iterator[str]:
        rows = self._flat(inert_line)
        widths = [
            column.width if column.left else max(column.width, *(len(row[n]) for row in rows))
            for n, column in enumerate(self.columns)
        ]
        yield from filter(None, [self.title])
        for number, row in enumerate(rows, -1):
            line, end = "", -self.columns[0].gap
            for text, column, width in zip(row, self.columns, widths, strict=True):
                if len(line) > max(0, end):
                    yield line
                    line = ""
                end += column.gap + width
                line = line.ljust(end - width) + (text if column.left else text.rjust(width))
            yield line.rstrip()
            yield from self.notes.get(number, ())

    def csv(self) -> str:
        text = io.StringIO()
        rows = self._flat(lambda text: inert_cell(one_line(text)))
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue()

    def markdown(self) -> Iterator[str]:
        head, *rows = self._flat(inert_markdown)
        sides = [":--" if column.left else "--:" for column in self.columns]
        yield from (f"### {inert_markdown(self.title)}", "")
        yield from (f"| {' | '.join(row)} |" for row in (head, sides, *rows))
        yield from ("", inert_markdown(self.caption))

    def latex(self) -> Iterator[str]:
        """Needs the packages booktabs and graphicx."""
        sides = ["l" if column.left else "r" for column in self.columns]
        yield from (
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{inert_latex(f'{self.title}. {self.caption}')}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(sides)}}}",
            r"\toprule",
            " & ".join(inert_latex(column.head) for column in self.columns) + r" \\",
            r"\midrule",
        )
        yield from (
            " & ".join(map(_latex_cell, r, sides)) + r" \\ \addlinespace" for r in self.rows
        )
        yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table*}")

    def _flat(self, escape: Callable[[str], str]) -> list[list[str]]:
        """The heads and then the rows, with each cell as one string."""

        def flat(cell: str | Cell) -> str:
            text, details = Cell(cell) if isinstance(cell, str) else cell
            return " ".join([escape(text), *details])

        heads = [escape(column.head) for column in self.columns]
        return [heads, *([*map(flat, row)] for row in self.rows)]


def inert_cell(text: str) -> str:
    """An apostrophe goes before text that a spreadsheet would run. Quoting is the writer's job."""
    return f"'{text}" if _FORMULA.match(text) else text


def inert_line(text: str) -> str:
    """Unlike `one_line`, it keeps spaces, and spells out line breaks and tabs."""
    return inert(text).replace("\n", r"\n").replace("\t", r"\t")


def one_line(text: str) -> str:
    return " ".join(inert(text).split())


def inert_markdown(text: str) -> str:
    """For use inside a line or a table's cell."""
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


def inert_latex(text: str) -> str:
    """ASCII only: pdfLaTeX stops at a character that its fonts lack."""
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_character, one_line(text))))


def _latex_cell(cell: str | Cell, side: str) -> str:
    if isinstance(cell, str):
        return inert_latex(cell)
    # Long names are wrapped, or the whole table would shrink to fit them.
    large = map(inert_latex, _NAME_LINE.findall(one_line(cell.text)))
    body = r"\\".join([*large, *(rf"\scriptsize {inert_latex(text)}" for text in cell.details)])
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{{}}{body}\end{{tabular}}"


def _latex_character(character: str) -> str:
    if character.isascii():
        return _LATEX.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"(U+{ord(character):04X})"
