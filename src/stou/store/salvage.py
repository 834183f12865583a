"""Rebuilds a damaged store from the rows that can still be read and trusted.

The sqlite3 command's `.recover` is missing or broken in common builds, and keeps garbled rows.
"""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stou.errors import StouError
from stou.files import replacing
from stou.judges.verdicts import Verdict
from stou.media.frame_cache import ClipFacts
from stou.models.interface import Reply
from stou.protocol.rules import Basis, Outcome
from stou.store.database import (
    CONTRADICTED_OUTCOMES,
    FILE,
    FORMAT,
    Database,
    altered_revisions,
    lock_run,
)
from stou.store.records import Finding, adapter
from stou.store.sqlite_file import DamagedError, copy_with_journal, journal_of
from stou.store.steps import COMPOSED, REPLACED
from stou.taxonomy import LaterTurn, Status, Task

_RECORDS: dict[tuple[str, str], Any] = {
    ("answers", "reply"): Reply,
    ("verdicts", "verdict"): Verdict,
    ("outcomes", "outcome"): Outcome,
    ("checks", "result"): dict[str, Finding],
    ("clips", "facts"): ClipFacts,
}
_WORDS = {
    ("answers", "status"): [*Status],
    ("outcomes", "task"): [*Task, *LaterTurn],
    ("failures", "basis"): [*Basis],
}
_COLUMNS = "SELECT name FROM pragma_table_info(?)"
# A lost page hides how many rows it held, so the search goes on this far past the last good one.
_LONGEST_GAP_ROWS = 20_000
# Composed replies that lost a step would seem to have cost less. The next run composes them again.
_ORPHANED_REPLIES = f"""
    DELETE FROM answers WHERE model IN ('{COMPOSED}', '{REPLACED}') AND key NOT IN (
        SELECT reply_key FROM steps GROUP BY reply_key
        HAVING total(answer_key IN (SELECT key FROM answers)) = max(number) + 1)
"""
# Outcomes that refer to a lost row. The next run works them out again from the calls that are kept.
_ORPHANED_OUTCOMES = f"""
    DELETE FROM outcomes WHERE revision NOT IN (SELECT number FROM revisions)
    OR answer_key NOT IN (SELECT key FROM answers)
    OR json_extract(outcome, '$.verdict_key') NOT IN (SELECT key FROM verdicts)
        AND json_extract(outcome, '$.basis') = '{Basis.JUDGED}'
    OR rowid IN ({CONTRADICTED_OUTCOMES})
"""


@dataclass(frozen=True)
class Salvaged:
    answers: int
    verdicts: int
    revisions: int
    original: Path


def salvage(folder: Path) -> Salvaged | None:
    """None if nothing is wrong. The damaged file is kept, unchanged, under another name."""
    path, sound = folder / FILE, False
    with suppress(DamagedError):
        Database(folder, "read").close()
        sound = True
    with lock_run(folder), tempfile.TemporaryDirectory(dir=folder, prefix=".salvage-") as scratch:
        source = copy_with_journal(path, Path(scratch))
        with closing(Database(Path(scratch, "new"), "create")) as new:
            if not _copy_rows(source, new) and sound:
                return None
            tables = ("answers", "verdicts", "revisions")
            kept = [new.rows(f"SELECT count(*) FROM {table}")[0][0] for table in tables]
        if not any(kept):
            raise StouError(
                f"Nothing in {path} can be read, and it is left as it was. Restore it from a copy, "
                "or start afresh with another --out."
            )
        names = (folder / f"{FILE}.damaged-{n}" for n in count(1))
        original = next(name for name in names if not name.exists())
        # A copy first, so that the run has a store at every moment.
        with replacing(original) as copy:
            copy.write_bytes(path.read_bytes())
        # The old file's journal would be played back into the new one.
        with suppress(FileNotFoundError):
            journal_of(path).replace(journal_of(original))
        new.path.replace(path)
    return Salvaged(kept[0], kept[1], kept[2], original)


def _copy_rows(source: Path, new: Database) -> bool:
    """Copies the readable rows, and returns whether it met any damage."""
    flawed, version = False, FORMAT
    with closing(sqlite3.connect(source)) as old:
        with suppress(sqlite3.Error):
            old.execute("PRAGMA writable_schema = ON")  # or a file cut short does not open at all
            if (version := old.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise StouError(f"{FILE} is from a newer stou. Upgrade stou, then salvage it.")
        for (table,) in new.rows("SELECT name FROM sqlite_master WHERE type = 'table'"):
            columns = [name for (name,) in new.rows(_COLUMNS, table)]
            try:
                found = [name for (name,) in old.execute(_COLUMNS, (table,))]
            except (sqlite3.Error, UnicodeDecodeError):
                found = []
            flawed |= found != columns and (bool(found) or version == FORMAT)  # or a later table
            for values in _rows(old, table) if found else ():
                # By position, since a name can be garbled too. The rowid is kept because the order
                # of rows says which answers followed a check.
                row = dict(zip(["rowid", *columns], values, strict=False))
                if row and _plausible(table, row):
                    sql = f"INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
                    new.rows(f"INSERT OR IGNORE {sql}", *row.values())
                else:
                    flawed = True
    new.many("DELETE FROM revisions WHERE number = ?", [(n,) for n in altered_revisions(new)])
    new.rows("DELETE FROM items WHERE revision NOT IN (SELECT number FROM revisions)")
    new.rows(_ORPHANED_REPLIES)
    new.rows(_ORPHANED_OUTCOMES)
    new.commit()
    return flawed


def _rows(old: sqlite3.Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """An unreadable row is an empty tuple. One query each, as a scan ends at the first bad page."""
    sql = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1"
    after = last_read = 0
    while after - last_read < _LONGEST_GAP_ROWS:
        try:
            row = old.execute(sql, (after,)).fetchone()
        except (sqlite3.Error, UnicodeDecodeError):
            after += 1
            yield ()
            continue
        if row is None:
            return
        if row[0] > after:
            yield row
            last_read = row[0]
        after = max(after + 1, row[0])


def _plausible(table: str, row: dict[str, Any]) -> bool:
    try:
        for column, value in row.items():
            if record := _RECORDS.get((table, column)):
                adapter(record).validate_json(value)
            elif value not in _WORDS.get((table, column), [value]):
                return False
            if isinstance(value, bytes) and table != "suites":
                return False
    except (ValidationError, ValueError):
        return False
    return True
