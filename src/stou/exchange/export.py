"""A run's records as JSON Lines or CSV."""

import csv
import io
import json
from collections.abc import Iterable

from stou.results.records import FIELDS, Record
from stou.tables import inert_cell

# Excel spills a longer cell into the next rows. It counts UTF-16 units, up to 32,767.
MAX_CELL_UNITS = 32_000
_CUT = " [cut here; the JSONL export has it all]"


def to_jsonl(records: Iterable[Record]) -> str:
    # ASCII only: some readers take U+2028 in a reply for the end of the line.
    return "".join(f"{json.dumps(record)}\n" for record in records)


def to_csv(records: Iterable[Record]) -> str:
    # Without the byte-order mark, Excel reads UTF-8 as the local code page.
    text = io.StringIO("\ufeff")
    text.seek(1)
    writer = csv.writer(text)
    writer.writerow(FIELDS)
    writer.writerows([_cell(record[name]) for name in FIELDS] for record in records)
    return text.getvalue()


def _cell(value: object) -> str | int:
    if value is None:
        return ""
    if isinstance(value, int):
        return int(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    units = text.replace("\0", "\ufffd").encode("utf-16-le")
    kept = units[: 2 * MAX_CELL_UNITS].decode("utf-16-le", "ignore")
    return inert_cell(kept + _CUT * (len(units) > 2 * MAX_CELL_UNITS))
