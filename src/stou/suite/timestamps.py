"""Which stretch of which recording each clip is: `clip_timestamps.csv`, and a note in each clip."""

import csv
import io
import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, ValidationError

from stou.files import FileError, digest, sha256, write_file
from stou.media.frames import MAX_CLIP_S
from stou.suite.instance import Problem
from stou.suite.spreadsheets import Row, parse_number, read_table

TIMESTAMPS_FILE = "clip_timestamps.csv"
RELEASE_SOURCES = ("ego4d", "aea", "nymeria_plus")

MAX_TIMESTAMPS_BYTES = 16 * 2**20
MIN_CLIP_S = Decimal("0.1")
MAX_TIME_S = 7 * 24 * 3600
MAX_NAME_BYTES = 230  # leaves room, in 255, for the name of the scratch file

_REQUIRED = ("source_dataset", "source_id", "clip_file", "start_sec", "end_sec")
_STAMPS = ("time_origin_ns", "clip_start_device_ns", "clip_end_device_ns")
_EMPTY = {"", "nan", "na", "n/a", "#n/a", "<na>", "none", "null", "\\n", "-"}
_UNSAFE_IN_NAME = re.compile(r"[/\\\x00-\x1f\x7f]|^[A-Za-z]:|^\.+$")
# Columns that repeat each other may differ by rounding. More than this means damage.
_AGREEMENT_S = Decimal("0.5")
_FRESH_COPY = "take a fresh copy of the file, and do not save it from a spreadsheet"


@dataclass(frozen=True)
class Window:
    source: str
    source_id: str
    clip_file: str
    start_s: float
    end_s: float
    origin_ns: int | None = None
    """For Aria recordings: the device time from which `start_s` and `end_s` count."""
    start_ns: int | None = None
    end_ns: int | None = None


@dataclass(frozen=True)
class BadRow:
    source: str
    clip_file: str
    problem: Problem


class _RowError(ValueError):
    def __init__(self, message: str, kind: str = "schema") -> None:
        super().__init__(message)
        self.kind = kind


def read_timestamps(path: Path) -> tuple[list[Window], list[Problem]]:
    windows, bad_rows = read_timestamp_rows(path)
    return windows, [row.problem for row in bad_rows]


def read_timestamp_rows(path: Path) -> tuple[list[Window], list[BadRow]]:
    """As `read_timestamps`, but saying which clip each bad row was meant for."""
    rows = read_table(path, _REQUIRED, MAX_TIMESTAMPS_BYTES)
    if not rows:
        raise FileError(path, "schema", "has a header but no rows; fetch it again")
    errors: list[tuple[Row, _RowError]] = []
    clips: dict[tuple[str, str], dict[Window, Row]] = defaultdict(dict)
    for row in rows:
        try:
            window = _window(row)
            clips[window.source, window.clip_file].setdefault(window, row)
        except _RowError as error:
            errors.append((row, error))
    windows = []
    for versions in clips.values():
        first, *others = versions.values()
        if not others:
            windows += list(versions)
        for row in others:
            message = f"line {first.line} gives {row['clip_file']} another window; keep one"
            errors.append((row, _RowError(message, "duplicate")))
    return windows, [
        BadRow(_source(row), row["clip_file"], Problem(e.kind, path.name, f"line {row.line}: {e}"))
        for row, e in sorted(errors, key=lambda pair: pair[0].line)
    ]


def write_timestamps(path: Path, windows: Iterable[Window]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*_REQUIRED, "duration_sec", "time_reference", *_STAMPS])
    for w in windows:
        duration_s = Decimal(str(w.end_s)) - Decimal(str(w.start_s))
        reference = "video_start" if w.start_ns is None else "time_origin_ns"
        times = [w.start_s, w.end_s, duration_s, reference, w.origin_ns, w.start_ns, w.end_ns]
        writer.writerow([w.source, w.source_id, w.clip_file, *times])
    write_file(path, text.getvalue())


def _window(row: Row) -> Window:
    if row.overflows:
        raise _RowError("has more cells than the header; quote any cell that holds the delimiter")
    for column in _REQUIRED[:3]:
        _check_name(row, column)
    if _source(row) in RELEASE_SOURCES and row["source_id"].startswith("-"):
        raise _RowError("source_id starts with '-', which downloaders take for an option; mend it")
    start_s, end_s = _seconds(row, "start_sec"), _seconds(row, "end_sec")
    length_s = end_s - start_s
    if not MIN_CLIP_S <= length_s <= MAX_CLIP_S:
        raise _RowError(
            f"from start_sec {row['start_sec']} to end_sec {row['end_sec']} is {length_s:f} s, "
            f"but a clip lasts {MIN_CLIP_S} to {MAX_CLIP_S} s; mend those times"
        )
    if _filled(row, "duration_sec") and abs(_seconds(row, "duration_sec") - length_s) > 1:
        raise _RowError(
            f"duration_sec is {row['duration_sec']}, but end_sec - start_sec is {length_s:f}; "
            "make them agree"
        )
    stamps = _stamps(row, start_s, length_s)
    return Window(
        _source(row), row["source_id"], row["clip_file"], float(start_s), float(end_s), *stamps
    )


def _source(row: Row) -> str:
    name = row["source_dataset"]
    return name.lower() if name.lower() in RELEASE_SOURCES else name


def _filled(row: Row, column: str) -> bool:
    return row[column].lower() not in _EMPTY


def _check_name(row: Row, column: str) -> None:
    name = row[column]
    if not _filled(row, column):
        raise _RowError(f"{column} is empty; fill it in or remove the row")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise _RowError(f"{column} is longer than {MAX_NAME_BYTES} bytes; shorten it", "too_large")
    if _UNSAFE_IN_NAME.search(name):
        raise _RowError(f"{column} {name!r} must be a plain name, without folders", "outside")


def _seconds(row: Row, column: str) -> Decimal:
    value = parse_number(row[column])
    if value is None or not 0 <= value <= MAX_TIME_S:
        raise _RowError(
            f"{column} is {row[column][:40]!r}; write seconds from 0 to {MAX_TIME_S:,}, like 12.5"
        )
    return value


def _stamps(row: Row, start_s: Decimal, length_s: Decimal) -> list[int | None]:
    origin_ns, start_ns, end_ns = stamps = [_nanoseconds(row, column) for column in _STAMPS]
    if start_ns is None and end_ns is None:
        return stamps
    if start_ns is None or end_ns is None:
        raise _RowError(f"has only one of {_STAMPS[1]} and {_STAMPS[2]}; {_FRESH_COPY}")
    errors_s = [Decimal(end_ns - start_ns).scaleb(-9) - length_s]
    if origin_ns is not None:
        errors_s.append(Decimal(start_ns - origin_ns).scaleb(-9) - start_s)
    if end_ns <= start_ns or max(map(abs, errors_s)) > _AGREEMENT_S:
        raise _RowError(
            "the nanosecond stamps disagree with start_sec and end_sec, as happens when a "
            f"spreadsheet has rounded them; {_FRESH_COPY}"
        )
    return stamps


def _nanoseconds(row: Row, column: str) -> int | None:
    if not _filled(row, column):
        return None
    value = parse_number(row[column])
    if value is None or not 0 <= value < 2**63 or value != int(value):
        raise _RowError(f"{column} is {row[column][:40]!r}; write a whole number of nanoseconds")
    # Scientific notation does no harm while it still holds the microseconds.
    if int(value.as_tuple().exponent) > 3:
        raise _RowError(
            f"{column} is {row[column]}: a spreadsheet has rounded it, and the digits are lost; "
            + _FRESH_COPY
        )
    return int(value)


_MARK = b"freestou"
_MAX_BYTES = 1024


class CutInfo(BaseModel):
    """How a clip was cut. It is appended to the MP4 as a `free` box, which players skip, so it is
    written in the same atomic step as the clip and survives copying."""

    window: str
    sha256: str
    remark: str
    rendering: int = 0
    """Not 0 if the recording needed correcting, and got it."""
    doubt: str = ""
    """What could not be corrected. Cutting drops the recording's tags that show it."""


def with_cut_info(
    mp4: bytes, window: Window, remark: str, rendering: int = 0, doubt: str = ""
) -> bytes:
    cut_info = CutInfo(
        window=window_id(window),
        sha256=sha256(mp4),
        remark=remark,
        rendering=rendering,
        doubt=doubt,
    )
    # Without defaults, a plain clip that is cut again has the same hash, and its calls are reused.
    box = _MARK + cut_info.model_dump_json(exclude_defaults=True).encode()
    return mp4 + struct.pack(">I", 4 + len(box)) + box


def split_cut_info(data: bytes) -> tuple[bytes, CutInfo | None]:
    """The clip without its `CutInfo`, and that. Clips that other tools made have none."""
    mark = data.rfind(_MARK, max(4, len(data) - _MAX_BYTES))
    if mark < 0:
        return data, None
    try:
        return data[: mark - 4], CutInfo.model_validate_json(data[mark + len(_MARK) :])
    except ValidationError:
        return data, None


def window_id(window: Window) -> str:
    times = [float(window.start_s), float(window.end_s), window.start_ns, window.end_ns]
    return digest([window.source, window.source_id, *times])
