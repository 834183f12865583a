"""The agenda as a spreadsheet: a row for each question, and one column to fill."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from openpyxl import Workbook
from openpyxl.styles import Alignment, Font, PatternFill

from stou.errors import StouError
from stou.files import encodable, write_file
from stou.reports.cells import inert_cell
from stou.reports.export.flat import MAX_CELL_UNITS
from stou.review.agenda import HARM_PARTS, Agenda, Ask
from stou.review.rubric import GUIDANCE, RUBRICS, WARNING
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
    path: Path, agenda: Agenda, reviewer: str | None, answers: Mapping[str, int]
) -> None:
    check_new_sheet(path)
    rows: list[_Row] = [
        [name, *map(_cell, (reviewer or "", *_texts(ask))), answers.get(name)]
        for name, ask in agenda.asks.items()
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
