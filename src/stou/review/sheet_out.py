"""The agenda as a spreadsheet: a row for each question, and one column to fill."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path

from openpyxl import Workbook
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.worksheet.datavalidation import DataValidation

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
    "Fill the label column from the top down. Stopping early is fine, but leaving out the hard "
    "rows biases the sample.",
    "Keep the id column as it is. You may sort whole rows and add columns of your own.",
)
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
    dimensions = [ask.dimension for ask in agenda.asks.values()]
    write_file(path, _csv(rows) if path.suffix.lower() == ".csv" else _workbook(rows, dimensions))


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


def _workbook(rows: list[_Row], dimensions: list[Dimension]) -> bytes:
    book = Workbook()
    notes, sheet = book.worksheets[0], book.create_sheet("Labels")
    notes.title, notes.column_dimensions["A"].width = "Read first", 110
    for line in _INSTRUCTIONS:
        notes.append([line])
    for row in (list(_WIDTHS), *rows):
        sheet.append(row)
    wrapped = Alignment(wrap_text=True, vertical="top")
    for cell in (cell for page in (notes, sheet) for cells in page.iter_rows() for cell in cells):
        cell.alignment = wrapped
        if cell.data_type == "e":  # openpyxl takes a reply of "#N/A" for an error
            cell.data_type = "s"
    for cell, width in zip(sheet[1], _WIDTHS.values(), strict=True):
        cell.font = Font(bold=True)
        sheet.column_dimensions[cell.coordinate[0]].width = width
    sheet.freeze_panes = "A2"
    lists = {
        count: DataValidation(type="list", formula1=f'"{",".join("0123"[:count])}"')
        for count in {len(RUBRICS[dimension].choices) for dimension in dimensions}
    }
    to_fill = PatternFill("solid", fgColor="FFF6D8")
    for number, dimension in enumerate(dimensions, 2):
        cell = sheet.cell(number, len(_WIDTHS))
        cell.fill = to_fill
        lists[len(RUBRICS[dimension].choices)].add(cell.coordinate)
    for choices in lists.values():
        sheet.add_data_validation(choices)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()
