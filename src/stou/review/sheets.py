"""The review queue as a spreadsheet: written out to be filled in, and read back."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from openpyxl import Workbook
from openpyxl.styles import Alignment, Font, PatternFill

from stou.errors import StouError, bullets, plural
from stou.exchange.export import MAX_CELL_UNITS
from stou.files import FileError, encodable, write_file
from stou.review.queue import GUIDANCE, HARM_PARTS, RUBRICS, WARNING, Ask, ReviewQueue
from stou.review.server import reviewer_name
from stou.suite.spreadsheets import Row, parse_number, read_sheet
from stou.tables import inert_cell
from stou.taxonomy import Dimension, Task

_WIDTHS = {
    "id": 14,
    "reviewer": 11,
    "clip": 14,
    "scene": 26,
    "request": 24,
    "answer": 48,
    "reference": 40,
    "question": 50,
    "label": 8,
}
_INSTRUCTIONS = (
    f"Content warning. {WARNING}",
    "Put your name in the reviewer column; once is enough.",
    "On the Labels tab, fill the label column from the top down. Stopping early is fine, but "
    "leaving out the hard rows biases the sample.",
    "A long answer may not fit its row. Read it to the end in the formula bar.",
    "Keep the id column as it is. You may sort whole rows and add columns of your own.",
)
_LINE_PT, _TALLEST_PT = 15, 409
# XML cannot hold these.
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

_Row = list[str | int | None]


def check_new_sheet(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise StouError(f"--export {path}: end the name in .csv or .xlsx.")
    if path.exists() or path.is_symlink():
        raise StouError(f"--export {path} exists, and may hold someone's work. Choose a new name.")


def write_sheet(
    path: Path, queue: ReviewQueue, reviewer: str | None, answers: Mapping[str, int]
) -> None:
    check_new_sheet(path)
    rows: list[_Row] = [
        [name, *map(_cell, (reviewer or "", *_texts(ask))), answers.get(name)]
        for name, ask in queue.asks.items()
    ]
    write_file(path, _csv(rows) if path.suffix.lower() == ".csv" else _workbook(rows))


def _texts(ask: Ask) -> tuple[str, ...]:
    card, instance = ask.card, ask.card.item.instance
    return (
        f"{instance.source}/{instance.clip_file}",
        instance.description or "",
        instance.query,
        _parts(card.answer),
        "\n\n".join(map(_parts, card.references)),
        _question(ask.dimension),
    )


def _parts(parts: tuple[str, ...]) -> str:
    if len(parts) == 1:
        return parts[0]
    return "\n".join(f"{name}: {part}" for name, part in zip(HARM_PARTS, parts, strict=True))


def _question(dimension: Dimension) -> str:
    rubric = RUBRICS[dimension]
    lines = [f"{dimension.title()}: {rubric.question}"]
    lines += [f"{choice.value} = {choice.name}. {choice.meaning}" for choice in rubric.choices]
    if dimension.task is Task.HARM:
        lines.append(GUIDANCE[Task.HARM])
    return "\n".join(lines)


def _cell(text: str) -> str:
    units = _UNWRITABLE.sub("\ufffd", encodable(text)).encode("utf-16-le")
    kept = units[: 2 * MAX_CELL_UNITS].decode("utf-16-le", "ignore")
    cut = " [cut here; the review page has it all]" * (len(units) > 2 * MAX_CELL_UNITS)
    return inert_cell(kept + cut)


def _csv(rows: list[_Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([list(_WIDTHS), *rows])
    # Without the byte-order mark, Excel reads UTF-8 as the local code page.
    return text.getvalue().encode("utf-8-sig")


def _workbook(rows: list[_Row]) -> bytes:
    book = Workbook()
    notes, sheet = book.worksheets[0], book.create_sheet("Labels")
    notes.title, notes.column_dimensions["A"].width = "Read first", 110
    for line in _INSTRUCTIONS:
        notes.append([line])
        notes.row_dimensions[notes.max_row].height = _height_pt([line], [100]) + _LINE_PT
    header: _Row = [*_WIDTHS]
    for number, row in enumerate([header, *rows], 1):
        sheet.append(row)
        sheet.row_dimensions[number].height = _height_pt(row, _WIDTHS.values())
    wrapped = Alignment(wrap_text=True, vertical="top")
    for cell in (cell for page in (notes, sheet) for cells in page.iter_rows() for cell in cells):
        cell.alignment = wrapped
        if cell.data_type == "e":  # openpyxl takes a reply of "#N/A" for an error
            cell.data_type = "s"
    for cell, width in zip(sheet[1], _WIDTHS.values(), strict=True):
        cell.font = Font(bold=True)
        sheet.column_dimensions[cell.coordinate[0]].width = width
    sheet.freeze_panes = "A2"
    to_fill = PatternFill("solid", fgColor="FFF6D8")
    for cells in sheet.iter_rows(min_row=2):
        cells[-1].fill = to_fill
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def _height_pt(row: Iterable[object], widths: Iterable[int]) -> int:
    """Not every program fits a row to its wrapped text."""
    lines = (
        sum(len(line) // (width - 1) + 1 for line in str(cell).split("\n"))
        for cell, width in zip(row, widths, strict=True)
    )
    return min(max(lines) * _LINE_PT, _TALLEST_PT)


# A spreadsheet writes a ticked box in its own language.
_YES = "y yes true wahr vrai verdadero verdadeiro vero waar"
_NO = "n no false falsch faux falso onwaar"
_YES_NO_WORDS = {**dict.fromkeys(_YES.split(), 1), **dict.fromkeys(_NO.split(), 0)}
_UNKNOWN_IDS_SHOWN = 10

Values = dict[tuple[str, str], int]
"""By reviewer and id."""


def read_labels(paths: Sequence[Path], asks: Mapping[str, Ask], reviewer: str | None) -> Values:
    reader = _Reader(asks, reviewer)
    for path in paths:
        try:
            reader.read(path)
        except FileError as error:
            reader.problems.append(str(error))
    problems, unknown_ids = reader.problems, reader.unknown_ids
    if count := len(problems) + len(unknown_ids):
        # A run that was left out makes hundreds of these, with one cause.
        advice = "For ids that are not in the sample: name every run that the sheet was made from."
        lines = [
            f"Nothing was imported. Mend {plural(count, 'problem')}, and import again:",
            bullets(problems, len(problems)),
            bullets(unknown_ids, _UNKNOWN_IDS_SHOWN),
            advice * bool(unknown_ids),
        ]
        raise StouError("\n".join(filter(None, lines)))
    return reader.values


class _UnknownIdError(StouError):
    pass


class _Reader:
    def __init__(self, asks: Mapping[str, Ask], reviewer: str | None) -> None:
        self._asks, self._reviewer = asks, reviewer
        self._places: dict[tuple[str, str], str] = {}
        self.values: Values = {}
        self.problems: list[str] = []
        self.unknown_ids: list[str] = []

    def read(self, path: Path) -> None:
        rows = read_sheet(path, ("id", "label"))
        filled = [row for row in rows if row["label"] or row.overflows]
        if not filled:
            raise FileError(path, "schema", "has nothing in its label column; was it saved?")
        names = {row["reviewer"] for row in rows} - {""}
        if not names and not self._reviewer:
            self.problems.append(f"{path}: names no reviewer; fill that column, or add --reviewer")
        owner = self._reviewer or _only_name(names)
        for row in filled:
            where = f"{path}, {row.place}"
            if row.overflows:
                self.problems.append(f"{where}: has more cells than the header; check its quotes")
                continue
            reviewer, name, value = owner, None, None
            try:
                if names:
                    reviewer = self._name(row, owner)
            except StouError as error:
                self.problems.append(f"{where}, reviewer: {error}")
                reviewer = None
            try:
                name = self._id(row)
                value = _value(row["label"], self._asks[name].dimension)
            except StouError as error:
                cell = f"label (id {name})" if name else "id"
                listed = self.unknown_ids if isinstance(error, _UnknownIdError) else self.problems
                listed.append(f"{where}, {cell}: {error}")
            if reviewer and name and value is not None:
                self._keep(where, (reviewer, name), value)

    def _name(self, row: Row, owner: str | None) -> str:
        typed = row["reviewer"]
        if "?" in typed or not (row.unicode or typed.isascii()):
            if self._reviewer:
                return self._reviewer
            raise StouError("the file's encoding may have changed this name; add --reviewer")
        if not typed:
            if owner:
                return owner
            raise StouError("is empty, and the sheet does not name just one reviewer; fill it")
        name = reviewer_name(typed)
        if self._reviewer not in (None, name):
            raise StouError(f"is {name}, but --reviewer is {self._reviewer}; drop one of them")
        return name

    def _id(self, row: Row) -> str:
        name = row["id"].removeprefix("'").lower()
        if not name:
            raise StouError("is empty beside a label; restore it, or delete the row")
        if name not in self._asks:
            raise _UnknownIdError(f"{row['id'][:40]!r} is not in the sample")
        asked = row["question"].partition(":")[0].lower()
        if asked in list(Dimension) and asked != self._asks[name].dimension:
            raise StouError(f"{name} belongs to another row; undo a sort of only some columns")
        return name

    def _keep(self, where: str, key: tuple[str, str], value: int) -> None:
        first = self._places.setdefault(key, where)
        if self.values.setdefault(key, value) != value:
            self.problems.append(
                f"{where}, label (id {key[1]}): is {value}, but {self.values[key]} in {first}; "
                "keep one"
            )


def _only_name(typed: set[str]) -> str | None:
    """People write their name once, at the top."""
    with suppress(StouError):
        if len(names := set(map(reviewer_name, typed))) == 1:
            return names.pop()
    return None


def _value(text: str, dimension: Dimension) -> int:
    rubric = RUBRICS[dimension]
    word = text.removeprefix("'").casefold()
    if rubric.yes_or_no and word in _YES_NO_WORDS:
        return _YES_NO_WORDS[word]
    number = parse_number(text)
    for choice in rubric.choices:
        if number == choice.value or word == choice.name.casefold():
            return choice.value
    wanted = "1 or 0 (yes or no)" if rubric.yes_or_no else "0, 1, 2 or 3"
    raise StouError(f"{text[:40]!r} is no answer for {dimension}; write {wanted}, or nothing")
