"""Reads runs for an export, and writes their records as JSON Lines or CSV."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence

from stou.comparison.runs import run_names
from stou.results.names import Source
from stou.results.public import public_name
from stou.results.records import Record, columns_of
from stou.results.run import Run
from stou.tables import inert_cell

# Excel spills a longer cell into the next rows. It counts UTF-16 units, up to 32,767.
MAX_CELL_UNITS = 32_000
_CUT = " [cut here; the JSONL export has it all]"


def read_for_export(
    sources: Sequence[Source], *, rows: bool, need_texts: bool
) -> tuple[list[Run], list[list[Record]]]:
    """The runs, closed, and the records of each. No two runs of a setting have the same `name`."""
    runs, records = [], []
    for source in sources:
        with Run.open(*source) as run:
            if need_texts:
                _ = run.store  # a grades file says here that it has none
            records.append(run.rows() if rows else [])
            runs.append(run.keep_scores_only())
    for name, own in zip(run_names(runs), records, strict=True):
        for record in own:
            record["name"] = name
    return runs, records


def file_names(runs: Sequence[Run]) -> list[str]:
    """Without an ending. They are distinct even where a file system ignores letter case."""
    names: list[str] = []
    for name, run in zip(run_names(runs), runs, strict=True):
        plain = re.sub(r"[^\w.+-]+", "-", public_name(name)).strip("-.")[:60]
        stem = f"{plain or 'run'}.{run.setup.subject.setting}"
        taken = any(stem.lower() == other.lower() for other in names)
        names.append(f"{stem}.{len(names) + 1}" if taken else stem)
    return names


def to_jsonl(records: Iterable[Record]) -> str:
    # ASCII only: some readers take U+2028 in a reply for the end of the line.
    return "".join(f"{json.dumps(record)}\n" for record in records)


def to_csv(records: Sequence[Record]) -> str:
    # Without the byte-order mark, Excel reads UTF-8 as the local code page.
    text = io.StringIO("\ufeff")
    text.seek(1)
    writer = csv.writer(text)
    columns = columns_of(records)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(record.get(name)) for name in columns] for record in records)
    return text.getvalue()


def _cell(value: object) -> str | float:
    if value is None:
        return ""
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    units = text.replace("\0", "\ufffd").encode("utf-16-le")
    kept = units[: 2 * MAX_CELL_UNITS].decode("utf-16-le", "ignore")
    return inert_cell(kept + _CUT * (len(units) > 2 * MAX_CELL_UNITS))
