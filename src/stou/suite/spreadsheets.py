"""Reads CSV files and workbooks as people save them. Cells stay text, so `007` keeps its zeros."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from stou.files import MAX_TEXT_BYTES, FileError, decode, read_bytes

MAX_ROWS = 100_000

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_XLSX_START, _XLS_START = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MAX_UNPACKED_BYTES = 512 * 2**20
_MAX_COLUMNS = 200
_SAVE_AGAIN = "save it as .xlsx or CSV, without a password"
_NUMBER = re.compile(r"[+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:[eE][+-]?\d{1,2})?", re.ASCII)
_GROUPED = re.compile(
    r"(?P<whole>[+-]?[1-9]\d{0,2}(?P<mark>[,. '’\xa0\u202f])\d{3}(?:(?P=mark)\d{3})*)"
    r"(?P<fraction>(?!(?P=mark))[.,]\d+)?"
)


@dataclass(frozen=True)
class Row:
    line: int
    place: str
    """As the program that saved the file would name it: "line 4", or "tab Labels, row 4"."""
    cells: dict[str, str]
    """By column name in lower case, with underscores between words."""
    overflows: bool = False
    """It has more cells than the header, so some may sit under the wrong name."""
    unicode: bool = True
    """False for a legacy code page. Those cannot be told apart, so only ASCII is certain."""

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "").strip()


def read_table(path: Path, required: Sequence[str], max_bytes: int = MAX_TEXT_BYTES) -> list[Row]:
    """A CSV file's filled rows below the header: the first line that names all of `required`."""
    data = read_bytes(path, max_bytes)
    if data.startswith((_XLSX_START, _XLS_START)):
        raise FileError(path, "unreadable", "is a workbook or an archive; save it as CSV")
    text, encoding = decode(data)
    lines = io.StringIO(text)
    header_line, delimiter, names = _find_header(path, lines, required)
    rows: list[Row] = []
    for line, cells in _records(path, lines, delimiter, header_line):
        # Files that were joined end to end repeat the header.
        if not any(cell.strip() for cell in cells) or set(required) <= set(_column_names(cells)):
            continue
        if len(rows) == MAX_ROWS:
            raise FileError(path, "too_large", f"has more than {MAX_ROWS:,} rows; split it")
        overflows = any(cell.strip() for cell in cells[len(names) :])
        named = dict(zip(names, cells, strict=False))
        rows.append(Row(line, f"line {line}", named, overflows, encoding.startswith("utf")))
    return rows


def read_sheet(path: Path, required: Sequence[str]) -> list[Row]:
    """As `read_table`, but the file may also be a workbook."""
    data = read_bytes(path, MAX_TEXT_BYTES)
    if data.startswith(_XLS_START):
        raise FileError(path, "unreadable", f"is an old or a locked workbook; {_SAVE_AGAIN}")
    if not data.startswith(_XLSX_START):
        return read_table(path, required)
    rows = []
    # Every tab that has the header counts: Numbers puts a summary first, and people split work.
    for title, tab in _tabs(path, data).items():
        header: list[str] = []
        for number, cells in enumerate(tab, 1):
            place, names = f"tab {title}, row {number}", _column_names(cells)
            if _is_header(path, place, names, required):
                header = names
            elif header and any(cell.strip() for cell in cells):
                rows.append(Row(number, place, dict(zip(header, cells, strict=False))))
    if not rows:
        wanted = f"{', '.join(required[:-1])} and {required[-1]}"
        raise FileError(path, "schema", f"has no tab with rows under columns named {wanted}")
    return rows


def parse_number(text: str) -> Decimal | None:
    """The exact value, or None. A lone comma or point is the decimal mark, also in `1,234`."""
    text = text.strip().removeprefix("'").replace("\u2212", "-")
    grouped = _GROUPED.fullmatch(text)
    if grouped and not re.fullmatch(r"[+-]?\d+[.,]\d+", text):
        text = grouped["whole"].replace(grouped["mark"], "") + (grouped["fraction"] or "")
    text = text.replace(",", ".")
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _column_names(cells: list[str]) -> list[str]:
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower() for cell in cells)
    return ["_".join(re.findall(r"[^\W_]+", cell)) for cell in spaced]


def _is_header(path: Path, place: str, names: list[str], required: Sequence[str]) -> bool:
    if not set(required) <= set(names):
        return False
    if twice := next((name for name in required if names.count(name) > 1), None):
        raise FileError(path, "schema", f"{place} has two columns named {twice}; keep one")
    return True


def _find_header(
    path: Path, lines: Iterator[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Its line, delimiter and names. `csv.Sniffer` is misled by titles and decimal commas."""
    fewest_missing = list(required)
    for number, line in enumerate(islice(lines, _HEADER_WITHIN_LINES), 1):
        for delimiter in _DELIMITERS:
            names = _column_names(next(csv.reader([line[:65_536]], delimiter=delimiter), []))
            if _is_header(path, f"line {number}", names, required):
                return number, delimiter, names
            fewest_missing = min(fewest_missing, [n for n in required if n not in names], key=len)
    raise FileError(
        path,
        "schema",
        f"has no column named {', '.join(fewest_missing)}; it needs a header line that names "
        f"{', '.join(required)}",
    )


def _records(
    path: Path, lines: Iterator[str], delimiter: str, lines_before: int
) -> Iterator[tuple[int, list[str]]]:
    # Strict, or one unclosed quote would silently swallow every row after it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = lines_before + 1
    try:
        for cells in reader:
            yield line, cells
            line = lines_before + reader.line_num + 1
    except csv.Error as error:
        raise FileError(
            path, "unreadable", f"line {line} is not valid CSV ({error}); check its quotes"
        ) from None


def _tabs(path: Path, data: bytes) -> dict[str, list[list[str]]]:
    from openpyxl import load_workbook  # slow to import, and seldom needed

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise FileError(path, "too_large", "is too large unpacked; save it as CSV")
        # openpyxl warns of every feature that it leaves out, and none of them is a value.
        with (
            warnings.catch_warnings(action="ignore"),
            closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book,
        ):
            tabs = {}
            for tab in book.worksheets:
                # Some programs state a wrong size, which would hide rows.
                tab.reset_dimensions()
                tabs[tab.title] = _texts(path, tab.iter_rows(values_only=True))
            return tabs
    except FileError:
        raise
    except Exception:  # A damaged workbook raises whatever the zip and XML readers do.
        raise FileError(path, "unreadable", f"is not a readable workbook; {_SAVE_AGAIN}") from None


def _texts(path: Path, rows: Iterable[Iterable[object]]) -> list[list[str]]:
    texts = []
    for number, row in enumerate(rows):
        cells = ["" if value is None else str(value) for value in islice(row, _MAX_COLUMNS)]
        if number < MAX_ROWS:
            texts.append(cells)
        elif any(cells):
            raise FileError(path, "too_large", f"has more than {MAX_ROWS:,} rows; split it")
    return texts
