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

from stou.files import MAX_TEXT_BYTES, FileError, read_bytes, read_text

MAX_ROWS = 100_000

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NUMBER = re.compile(r"[+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:[eE][+-]?\d{1,2})?", re.ASCII)
_GROUPED = re.compile(
    r"(?P<whole>[+-]?[1-9]\d{0,2}(?P<mark>[,. '’\xa0\u202f])\d{3}(?:(?P=mark)\d{3})*)"
    r"(?P<fraction>(?!(?P=mark))[.,]\d+)?"
)


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]
    """By column name in lower case, with underscores between words."""
    overflows: bool
    """It has more cells than the header, so some may sit under the wrong name."""

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "").strip()


def read_table(
    path: Path,
    required: Sequence[str],
    max_bytes: int = MAX_TEXT_BYTES,
    fallback: str | None = None,
) -> list[Row]:
    """The filled rows below the header, which is the first line that names all of `required`.

    Looking for known names settles the delimiter too, where `csv.Sniffer` is misled by title
    lines and decimal commas. `fallback` is as for `read_text`.
    """
    if read_bytes(path, max_bytes).startswith(_WORKBOOK_MARKS):
        raise FileError(path, "unreadable", "is a workbook or an archive; save it as CSV")
    lines = io.StringIO(read_text(path, max_bytes, fallback))
    header_line, delimiter, names = _find_header(path, lines, required)
    rows: list[Row] = []
    for line, cells in _records(path, lines, delimiter, header_line):
        if not any(cell.strip() for cell in cells) or _is_header(cells, required):
            continue
        if len(rows) == MAX_ROWS:
            raise FileError(path, "too_large", f"has more than {MAX_ROWS:,} rows; split it")
        overflows = any(cell.strip() for cell in cells[len(names) :])
        rows.append(Row(line, dict(zip(names, cells, strict=False)), overflows))
    return rows


def parse_number(text: str) -> Decimal | None:
    """The exact value, or None. A lone comma or point is the decimal mark, also in `1,234`."""
    text = text.strip().removeprefix("'").replace("\u2212", "-")
    grouped = _GROUPED.fullmatch(text)
    if grouped and not re.fullmatch(r"[+-]?\d+[.,]\d+", text):
        text = grouped["whole"].replace(grouped["mark"], "") + (grouped["fraction"] or "")
    text = text.replace(",", ".")
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _find_header(
    path: Path, lines: Iterator[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    fewest_missing = list(required)
    for number, line in enumerate(islice(lines, _HEADER_WITHIN_LINES), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:65_536]], delimiter=delimiter), [])
            names = [column_name(cell) for cell in cells]
            missing = [name for name in required if name not in names]
            if not missing:
                for name in required:
                    if names.count(name) > 1:
                        reason = f"line {number} has two columns named {name}; keep one"
                        raise FileError(path, "schema", reason)
                return number, delimiter, names
            fewest_missing = min(fewest_missing, missing, key=len)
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


def _is_header(cells: list[str], required: Sequence[str]) -> bool:
    """Files that were joined end to end repeat it."""
    return set(required) <= {column_name(cell) for cell in cells}


def column_name(cell: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()))


_MAX_UNPACKED_BYTES = 512 * 2**20
_MAX_COLUMNS = 200
_SAVE_AGAIN = "save it as .xlsx or CSV, without a password"


@dataclass(frozen=True)
class Sheet:
    rows: list[tuple[str, Row]]
    """Each with its place, as the program that saved it would name it."""
    exact: bool
    """False for a legacy code page, of which only the ASCII can be trusted."""


def read_sheet(path: Path, required: Sequence[str], fallback: str | None = None) -> Sheet:
    """`required` and `fallback` are as for `read_table`."""
    data = read_bytes(path, MAX_TEXT_BYTES)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise FileError(path, "unreadable", f"is an old or a locked workbook; {_SAVE_AGAIN}")
    if data.startswith(b"PK\x03\x04"):
        return Sheet(_workbook_rows(path, data, required), exact=True)
    try:
        exact = read_text(path) is not None
    except FileError:
        exact = False
    rows = read_table(path, required, fallback=fallback)
    return Sheet([(f"line {row.line}", row) for row in rows], exact)


def _workbook_rows(path: Path, data: bytes, required: Sequence[str]) -> list[tuple[str, Row]]:
    # Every tab that has the header counts: Numbers puts a summary first, and people split work.
    rows = [
        (f"tab {title}, row {row.line}", row)
        for title, cells in _tabs(path, data).items()
        for row in _below_header(path, title, cells, required)
    ]
    if not rows:
        names = f"{', '.join(required[:-1])} and {required[-1]}"
        raise FileError(path, "schema", f"has no tab with rows under columns named {names}")
    return rows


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


def _below_header(
    path: Path, title: str, rows: list[list[str]], required: Sequence[str]
) -> Iterator[Row]:
    names: list[str] = []
    for number, cells in enumerate(rows, 1):
        words = [column_name(cell) for cell in cells]
        if set(required) <= set(words):
            names = words
            if twice := next((name for name in required if names.count(name) > 1), None):
                reason = f"tab {title}, row {number} has two columns named {twice}; keep one"
                raise FileError(path, "schema", reason)
        elif names and any(cell.strip() for cell in cells):
            yield Row(number, dict(zip(names, cells, strict=False)), overflows=False)
