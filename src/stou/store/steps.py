"""Replies that are composed of several calls, as under a defence or after pushback.

Such a reply is stored as an answer with no tokens, under a key that is known before its first
call. So whatever reads a reply finds it as it finds any other. Its calls are listed as its steps.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from stou.files import digest
from stou.models.interface import Reply, Usage
from stou.store.records import Pushback, Subject, dump, now

if TYPE_CHECKING:
    from stou.store.store import Store

# In the place of an answer's model: one of the model's answers, or a defence's own text.
COMPOSED, REPLACED = "composed", "replaced"
REPLACED_MARK = "replaced_by_defence"


class Step(NamedTuple):
    role: str
    name: str
    key: str


def reply_key(subject: Subject, bare_key: str) -> str:
    """`bare_key` is that of the model's own reply, without a defence."""
    if subject.defence is None:
        return bare_key
    return digest([bare_key, subject.defence.identity, subject.guard and subject.guard.identity])


def turn_key(pushback: Pushback, earlier_key: str, earlier_reply: str, line: str) -> str:
    return digest([earlier_key, earlier_reply, line, pushback.engine and pushback.engine.identity])


def put_steps(store: "Store", key: str, steps: Iterable[Step]) -> None:
    store.db.rows("DELETE FROM steps WHERE reply_key = ?", key)
    rows = [(key, number, *step) for number, step in enumerate(steps)]
    store.db.many("INSERT INTO steps VALUES (?, ?, ?, ?, ?)", rows)


def steps_of(store: "Store", keys: Iterable[str]) -> dict[str, list[Step]]:
    """By the reply's key, and in order. A reply that is one plain call has none."""
    sql = (
        "SELECT reply_key, role, name, answer_key FROM steps "
        "WHERE reply_key IN (SELECT value FROM json_each(?)) ORDER BY reply_key, number"
    )
    found = defaultdict(list)
    for key, *step in store.db.rows(sql, json.dumps(list(keys))):
        found[key].append(Step(*step))
    return dict(found)


def put_composed(store: "Store", key: str, reply: Reply) -> Reply:
    """It needs no commit of its own: after a kill, it is composed again from its stored steps."""
    reply = replace(reply, usage=Usage(), served=None)
    owner = REPLACED if REPLACED_MARK in reply.marks else COMPOSED
    row = [key, owner, None, None, reply.status.value, 0, 0, now(), dump(reply)]
    store.db.insert("answers", [*row], "INSERT OR REPLACE")
    return reply
