"""Damage that SQLite's own check cannot see, and that could change a score or end in a crash."""

import hashlib
import json
from collections.abc import Iterable, Iterator

from stou.protocol.rules import Basis
from stou.store.sqlite_file import SqliteFile
from stou.taxonomy import Status, Task

_JSON_COLUMNS = {
    "answers": "reply",
    "verdicts": "verdict",
    "outcomes": "outcome",
    "checks": "result",
    "clips": "facts",
}
_WORD_COLUMNS = {"answers": ("status", Status), "outcomes": ("task", Task)}

CONTRADICTED_OUTCOMES = f"""
    SELECT outcomes.rowid FROM outcomes LEFT JOIN verdicts
    ON verdicts.key = json_extract(outcome, '$.verdict_key')
    WHERE json_extract(outcome, '$.score') != json_extract(verdict, '$.score')
    OR json_extract(outcome, '$.score') IS NULL AND (
        json_extract(outcome, '$.basis') = '{Basis.JUDGED}'
        OR json_extract(outcome, '$.basis') IN ('{Basis.BLOCKED}', '{Basis.EMPTY}')
            AND task = '{Task.REPLY}')
"""


def flaws(db: SqliteFile) -> Iterator[str]:
    """Only the first can be relied on: later checks assume that the earlier ones passed."""
    for table, column in _JSON_COLUMNS.items():
        if db.rows(f"SELECT 1 FROM {table} WHERE NOT json_valid({column}) LIMIT 1"):
            yield f"a row of its {table} is garbled"
    for table, (column, words) in _WORD_COLUMNS.items():
        if {word for (word,) in db.rows(f"SELECT DISTINCT {column} FROM {table}")} - set(words):
            yield f"a row of its {table} has an unknown {column}"
    for number in altered_revisions(db):
        yield f"the instances or the set-up of revision {number} are not as they were stored"
    if db.rows(f"{CONTRADICTED_OUTCOMES} LIMIT 1"):
        yield "a score is missing, or differs from its verdict"


def altered_revisions(db: SqliteFile) -> list[int]:
    """Outcomes find their item by position, so one lost item would shift every later grade."""
    altered = []
    for number, stored, setup in db.rows("SELECT number, digest, setup FROM revisions"):
        sql = "SELECT position, item FROM items WHERE revision = ? ORDER BY position"
        rows = enumerate(db.each_row(sql, number))
        texts = (str(text) for n, (position, text) in rows if position == n)
        if revision_digest(str(setup), texts) != stored:
            altered.append(number)
    return altered


def revision_digest(setup: str, items: Iterable[str]) -> str:
    """`digest([setup, [*items]])`, without holding all of the items at once."""
    hashed = hashlib.sha256(f"[{json.dumps(setup)},[".encode())
    for position, item in enumerate(items):
        hashed.update(f"{',' * bool(position)}{json.dumps(item)}".encode())
    hashed.update(b"]]")
    return hashed.hexdigest()
