"""The rows of a spreadsheet, as a workbook or as CSV, whichever program saved it."""

import io
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from openpyxl import load_workbook

from stou.files import MAX_TEXT_BYTES, FileError, read_bytes, read_text
from stou.release.table import MAX_ROWS, Row, column_name, read_table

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
