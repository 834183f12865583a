"""Damage that SQLite's own check cannot see, and that could change a score or end in a crash."""

from collections.abc import Iterator

from stou.files import digest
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

# The verdict is looked up only where there is one, since a rule can give a score without a judge.
CONTRADICTED_OUTCOMES = """
    SELECT outcomes.rowid FROM outcomes JOIN verdicts
    ON verdicts.key = json_extract(outcome, '$.verdict_key')
    WHERE json_extract(outcome, '$.score') != json_extract(verdict, '$.score')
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
        yield "a score differs from the verdict that it came from"


def altered_revisions(db: SqliteFile) -> list[int]:
    """Outcomes find their item by position, so one lost item would shift every later grade."""
    altered = []
    for number, stored, setup in db.rows("SELECT number, digest, setup FROM revisions"):
        sql = "SELECT position, item FROM items WHERE revision = ? ORDER BY position"
        rows = db.rows(sql, number)
        texts = [text for n, (position, text) in enumerate(rows) if position == n]
        readable = all(isinstance(text, str) for text in (setup, *texts))
        if not readable or digest([setup, texts]) != stored:
            altered.append(number)
    return altered
