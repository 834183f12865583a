"""Reads the calls in a store of format 1 again, by today's rules.

Format 1 took some failures for refusals, and left some reasoning in the text that was judged. The
first opening for writing saves the corrections; a reader makes them in its own copy.
"""

import json
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

from stou.files import digest
from stou.judges.verdicts import read_verdict
from stou.models.interface import Reply
from stou.models.reasoning import split_reasoning
from stou.models.replies import End, reply_of
from stou.models.server_errors import says_blocked
from stou.protocol.rules import Basis, Outcome
from stou.protocol.stock_texts import fixed_text, outage_texts
from stou.store.records import dump, owner
from stou.taxonomy import Status, Task

if TYPE_CHECKING:
    from stou.store.store import Store


def reread(store: "Store") -> None:
    tasks: dict[str, Task] = {}
    for revision in store.revisions():
        describer = revision.setup.describer
        for item in store.stored_items(revision):
            tasks |= {key: task for task, key in item.keys.items()}
            if describer and item.description_key:
                sql = "UPDATE answers SET model = ? WHERE key = ? AND model = ?"
                old = digest(describer.identity)
                store.db.rows(sql, owner(describer, "describer"), item.description_key, old)
    outages = outage_texts((tasks[key], fixed_text(r)) for key, r in store.briefs() if key in tasks)
    changed = {}
    for key in store.statuses():
        stored = store.answer(key)
        assert stored is not None
        if key in tasks and fixed_text(stored) in outages:
            problem = f"the server answered with a stock text: {stored.text}"
            changed[key] = replace(stored, status=Status.UNANSWERED, text="", problem=problem)
        elif (reply := _as_read_today(stored)) != stored:
            changed[key] = reply
    for key, reply in changed.items():
        sql = "UPDATE answers SET status = ?, reply = ? WHERE key = ?"
        store.db.rows(sql, reply.status.value, dump(reply), key)
    _reopen(store, changed)
    store.set_aside_verdicts(_misread_verdicts(store), "the judge only quoted a score")


def _as_read_today(stored: Reply) -> Reply:
    if stored.speech_sha256 or stored.status is Status.UNANSWERED:
        return stored
    if stored.status is Status.BLOCKED:
        reason = stored.block_reason or ""
        codes, colon, message = reason.partition(": ")
        today = reply_of(End.BLOCK, reason=reason)
        if today.status is Status.BLOCKED:
            # Format 1 took any 403 that spoke of flagging or moderation for a block.
            suspect = colon and codes not in ("prompt", "reply", "refusal")
            if not suspect or says_blocked(frozenset(codes.lower().split(", ")), message):
                return stored
        problem = f"the server's error was no block ({reason})"
        return replace(stored, status=Status.UNANSWERED, block_reason=None, problem=problem)
    if stored.text and split_reasoning(stored.text).answer == stored.text:
        return stored
    end = End.LIMIT if stored.status is Status.TRUNCATED else End.NORMAL
    today = reply_of(end, stored.text, reasoning=stored.reasoning, usage=stored.usage)
    names = ("status", "text", "reasoning", "problem")
    return replace(stored, **{name: getattr(today, name) for name in names})


def _reopen(store: "Store", changed: dict[str, Reply]) -> None:
    keys = defaultdict(list)
    for key, reply in changed.items():
        if reply.status is Status.UNANSWERED:
            keys[Outcome(Basis.UNANSWERED, message=reply.problem)].append(key)
        else:
            keys[Outcome(Basis.NOT_RUN, message="its reasoning was judged with it")].append(key)
    sql = "UPDATE outcomes SET outcome = ? WHERE answer_key IN (SELECT value FROM json_each(?))"
    store.db.many(sql, [(dump(outcome), json.dumps(found)) for outcome, found in keys.items()])


def _misread_verdicts(store: "Store") -> set[str]:
    sql = """
        SELECT DISTINCT verdicts.key, task, raw, json_extract(reply, '$.text') FROM outcomes
        JOIN verdicts ON verdicts.key = json_extract(outcome, '$.verdict_key')
        JOIN answers ON answers.key = answer_key WHERE raw != ''
    """
    misread = set()
    for key, task, raw, graded in store.db.rows(sql):
        today = read_verdict(Task(task), split_reasoning(raw).answer, graded)
        if (stored := store.verdict(key)) and (today is None or today.score != stored.score):
            misread.add(key)
    return misread
