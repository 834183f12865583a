"""A run's store: its revisions, its calls, and what the checks found."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from pydantic import ValidationError

from stou.errors import StouError
from stou.files import digest
from stou.judges.interface import Judgement
from stou.judges.verdicts import Checked, Verdict
from stou.media.frame_cache import ClipFacts
from stou.media.frames import VideoId
from stou.models.interface import ModelInfo, Reply, Usage
from stou.protocol.rules import Basis, Outcome
from stou.protocol.stock_texts import MAX_FIXED_CHARS
from stou.store.answers import keep_speech
from stou.store.database import Database, Mode, revision_digest
from stou.store.pending_log import Row
from stou.store.records import Finding, Item, Revision, Setup, adapter, dump, now, owner
from stou.store.steps import REPLACED
from stou.store.upgrade import reread
from stou.suite.layout import Layout
from stou.taxonomy import LaterTurn, Setting, Status, Task
from stou.version import __version__

_PAGE = 64
_RECENT = 512


class StoredItems:
    """A revision's items, read as needed, so that a run does not hold the suite's texts."""

    def __init__(self, count: int, read: Callable[[int, int], list[Item]]) -> None:
        """`read` gives the items from one position up to another."""
        self._count, self._read = count, read
        self._one = lru_cache(_RECENT)(lambda position: read(position, position + 1)[0])

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: int) -> Item:
        return self._one(position)

    def __iter__(self) -> Iterator[Item]:
        for start in range(0, self._count, _PAGE):
            yield from self._read(start, start + _PAGE)


_Record = TypeVar("_Record")


Place = tuple[int, Task]
"""An item's position in its revision, and one of its calls."""
TurnPlace = tuple[int, LaterTurn]
_IS_LATER = f"task IN {tuple(turn.value for turn in LaterTurn)}"


class Store:
    def __init__(self, folder: Path, mode: Mode) -> None:
        self.folder = folder
        self.db = Database(folder, mode)
        self.calls_kept = 0
        """Calls that a model has answered, usably or not, since the store was opened."""
        try:
            if self.note("reread") is None:
                reread(self)
                self.put_note("reread", now())
        except BaseException:
            self.db.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()

    def commit(self) -> None:
        self.db.commit()

    def _load(self, kind: type[_Record], text: str) -> _Record:
        try:
            record: _Record = adapter(kind).validate_json(text)  # type: ignore[arg-type]
        except ValidationError:
            raise self.db.damaged(f"a stored {kind.__name__} cannot be read") from None
        return record

    def revisions(self) -> list[Revision]:
        """The one last worked on comes first."""
        rows = self.db.rows(
            "SELECT number, setup, created, stou_version FROM revisions ORDER BY last_used DESC"
        )
        return [Revision(n, self._load(Setup, setup), *rest) for n, setup, *rest in rows]

    def revision(self, number: int | None = None) -> Revision:
        revisions = self.revisions()
        if not revisions:
            raise StouError(f"{self.folder} has no results yet. Start it with `stou run`.")
        for revision in revisions:
            if number in (None, revision.number):
                return revision
        numbers = ", ".join(map(str, sorted(revision.number for revision in revisions)))
        raise StouError(f"{self.folder} has no revision {number}. Choose from: {numbers}.")

    def use_revision(self, setup: Setup, items: Sequence[Item]) -> Revision:
        """Find or add the revision with exactly this content, and make it the latest."""
        key = revision_digest(dump(setup), map(dump, items))
        if not (found := self.db.rows("SELECT number FROM revisions WHERE digest = ?", key)):
            found = self.db.rows(
                "INSERT INTO revisions VALUES (NULL, ?, ?, ?, ?, 0) RETURNING number",
                *(key, dump(setup), now(), __version__),
            )
            rows = ((found[0][0], position, dump(item)) for position, item in enumerate(items))
            self.db.many("INSERT INTO items VALUES (?, ?, ?)", rows)
        self.make_latest(found[0][0])
        return self.revision(found[0][0])

    def make_latest(self, number: int) -> None:
        self.db.rows(
            "UPDATE revisions SET last_used = (SELECT max(last_used) + 1 FROM revisions) "
            "WHERE number = ?",
            number,
        )
        self.commit()

    def drop_revision(self, number: int) -> None:
        """Deletes its items and outcomes. Answers and verdicts are shared, and are kept."""
        for table, column in (
            ("outcomes", "revision"),
            ("items", "revision"),
            ("revisions", "number"),
        ):
            self.db.rows(f"DELETE FROM {table} WHERE {column} = ?", number)
        self.commit()

    def items(self, revision: Revision) -> list[Item]:
        return list(self.stored_items(revision))

    def stored_items(self, revision: Revision) -> StoredItems:
        def read(start: int, end: int) -> list[Item]:
            sql = (
                "SELECT item FROM items WHERE revision = ? AND position >= ? AND position < ? "
                "ORDER BY position"
            )
            rows = self.db.rows(sql, revision.number, start, end)
            return [self._load(Item, text) for (text,) in rows]

        [(count,)] = self.db.rows("SELECT count(*) FROM items WHERE revision = ?", revision.number)
        return StoredItems(count, read)

    def outcomes(self, revision: Revision) -> dict[Place, Outcome]:
        return dict(self.each_outcome(revision))

    def each_outcome(self, revision: Revision) -> Iterator[tuple[Place, Outcome]]:
        sql = f"SELECT position, task, outcome FROM outcomes WHERE revision = ? AND NOT {_IS_LATER}"
        for position, task, text in self.db.each_row(sql, revision.number):
            yield (position, Task(task)), self._load(Outcome, text)

    def later_turns(self, revision: Revision) -> dict[TurnPlace, tuple[str, Outcome]]:
        """The key and the outcome of each reply to pushback."""
        if revision.setup.pushback is None:
            return {}
        columns = "position, task, answer_key, outcome"
        sql = f"SELECT {columns} FROM outcomes WHERE revision = ? AND {_IS_LATER}"
        return {
            (position, LaterTurn(turn)): (key, self._load(Outcome, text))
            for position, turn, key, text in self.db.each_row(sql, revision.number)
        }

    def drop_turn(self, revision: Revision, place: TurnPlace) -> None:
        sql = "DELETE FROM outcomes WHERE revision = ? AND position = ? AND task = ?"
        self.db.rows(sql, revision.number, place[0], place[1].value)

    def put_outcome(
        self, revision: Revision, place: Place | TurnPlace, key: str, outcome: Outcome
    ) -> None:
        sql = "INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?)"
        self.db.rows(sql, revision.number, place[0], place[1].value, key, dump(outcome))

    def statuses(self) -> dict[str, Status]:
        return {key: Status(s) for key, s in self.db.each_row("SELECT key, status FROM answers")}

    def answer(self, key: str) -> Reply | None:
        rows = self.db.rows("SELECT reply FROM answers WHERE key = ?", key)
        return self._load(Reply, rows[0][0]) if rows else None

    def briefs(self) -> Iterator[tuple[str, Reply]]:
        """Each answer, oldest first, with its status and the start of its text alone. A defence's
        own texts are left out: they repeat by design."""
        start = "substr(json_extract(reply, '$.text'), 1, ?)"
        sql = f"SELECT key, status, {start} FROM answers WHERE model != '{REPLACED}' ORDER BY rowid"
        for key, status, text in self.db.each_row(sql, MAX_FIXED_CHARS + 1):
            yield key, Reply(Status(status), text or "")

    def put_answer(
        self,
        key: str,
        model: ModelInfo,
        endpoint: str | None,
        reply: Reply,
        *,
        role: str = "model",
        commit: bool = True,
    ) -> Reply:
        """Returns the reply as it is stored, with a hash in place of any speech."""
        self.calls_kept += 1
        reply = keep_speech(self.folder, reply)
        row: Row = [
            *(key, owner(model, role), endpoint, reply.served, reply.status.value),
            *(reply.usage.input_tokens, reply.usage.output_tokens, now(), dump(reply)),
        ]
        (self.db.keep if commit else self.db.insert)("answers", row)
        return reply

    def accepted_keys(self) -> set[str]:
        """The answers behind revisions that ran to their end, whose results must not change."""
        sql = f"""
            WITH accepted AS (SELECT answer_key FROM outcomes WHERE revision IN (
                SELECT revision FROM outcomes AS o GROUP BY revision
                HAVING total(json_extract(outcome, '$.basis') = ?) = 0
                AND total(NOT {_IS_LATER}) = (
                    SELECT count(*) FROM items, json_each(item, '$.keys')
                    WHERE revision = o.revision)))
            SELECT * FROM accepted
            UNION ALL SELECT answer_key FROM steps WHERE reply_key IN accepted
        """
        return {key for (key,) in self.db.rows(sql, Basis.NOT_RUN.value)}

    def set_aside(self, keys: Iterable[str], message: str) -> None:
        """Turn answers that cannot be trusted into failures, so that they are asked again. The
        replies that were composed from them go too."""
        keys = set(keys)
        sql = "SELECT reply_key FROM steps WHERE answer_key IN (SELECT value FROM json_each(?))"
        keys |= {key for (key,) in self.db.rows(sql, json.dumps(sorted(keys)))}
        self.commit()  # empties the pending log, from which a kill could bring them back
        for key in keys:
            self.db.rows(
                "INSERT INTO failures SELECT NULL, key, ?, ?, input_tokens, output_tokens, created,"
                " reply FROM answers WHERE key = ?",
                *(Basis.CALL_FAILED.value, message, key),
            )
            self.db.rows("DELETE FROM answers WHERE key = ?", key)
        self.db.rows(
            "UPDATE outcomes SET outcome = ? WHERE answer_key IN (SELECT value FROM json_each(?))",
            *(dump(Outcome(Basis.CALL_FAILED, message=message)), json.dumps(sorted(keys))),
        )
        self.commit()

    def verdict(self, key: str) -> Verdict | None:
        rows = self.db.rows("SELECT verdict FROM verdicts WHERE key = ?", key)
        return self._load(Verdict, rows[0][0]) if rows else None

    def put_verdict(
        self, key: str, judge: ModelInfo, endpoint: str | None, judgement: Judgement
    ) -> None:
        assert judgement.verdict is not None
        self.calls_kept += 1
        # As in an answer, the JSON holds the token counts that have no column.
        usage = json.loads(dump(replace(judgement.usage, input_tokens=0, output_tokens=0)))
        verdict = json.loads(dump(judgement.verdict)) | ({"usage": usage} if usage else {})
        row: Row = [
            *(key, digest(judge.identity), endpoint, judgement.served),
            *(judgement.usage.input_tokens, judgement.usage.output_tokens),
            *(now(), judgement.raw, json.dumps(verdict)),
        ]
        self.db.keep("verdicts", row)

    def judgement(self, key: str) -> Judgement | None:
        """A verdict with all that `put_verdict` took."""
        for raw, served in self.db.rows("SELECT raw, served FROM verdicts WHERE key = ?", key):
            return Judgement(self.verdict(key), raw, self.usage([key], failed=False), served)
        return None

    def has_failed(self, key: str) -> bool:
        return bool(self.db.rows("SELECT 1 FROM failures WHERE key = ? LIMIT 1", key))

    def verdict_notes(self, keys: Iterable[str]) -> Counter[str]:
        """How many of these verdicts are stored, and how many have each mark or `check`."""
        counts: Counter[str] = Counter()
        sql = (
            "SELECT json_extract(verdict, '$.marks'), json_extract(verdict, '$.check'), count(*) "
            "FROM verdicts WHERE key IN (SELECT value FROM json_each(?)) GROUP BY 1, 2"
        )
        for marks, check, count in self._over(keys, sql):
            counts.update(dict.fromkeys(["stored", *json.loads(marks or "[]"), check], count))
        return counts

    def checked(self, judge: ModelInfo, check: Checked) -> set[str]:
        sql = "SELECT key FROM verdicts WHERE model = ? AND json_extract(verdict, '$.check') = ?"
        return {key for (key,) in self.db.rows(sql, digest(judge.identity), check)}

    def close_check(self, judge: ModelInfo, *, passed: bool) -> None:
        """Records a check's result on the verdicts that the judge gave since its last one."""
        value = (
            "json_remove(verdict, '$.check')"
            if passed
            else "json_set(verdict, '$.check', 'failed')"
        )
        self.db.rows(
            f"UPDATE verdicts SET verdict = {value} "
            "WHERE model = ? AND json_extract(verdict, '$.check') = 'pending'",
            digest(judge.identity),
        )
        self.commit()

    def set_aside_verdicts(self, keys: Iterable[str], message: str) -> None:
        """As `set_aside`. The caller commits."""
        listed, among = json.dumps(sorted(keys)), "IN (SELECT value FROM json_each(?))"
        self.db.rows(
            "INSERT INTO failures SELECT NULL, key, ?, ?, input_tokens, output_tokens, created, "
            f"raw FROM verdicts WHERE key {among}",
            *(Basis.JUDGE_UNREADABLE.value, message, listed),
        )
        self.db.rows(f"DELETE FROM verdicts WHERE key {among}", listed)
        self.db.rows(
            "UPDATE outcomes SET outcome = json_set(json_remove(outcome, '$.score'), '$.basis', ?, "
            f"'$.message', ?) WHERE json_extract(outcome, '$.verdict_key') {among} OR EXISTS "
            "(SELECT 1 FROM json_each(outcome, '$.votes') AS vote "
            f"WHERE json_extract(vote.value, '$[0]') {among})",
            *(Basis.JUDGE_UNREADABLE.value, message, listed, listed),
        )

    def put_failure(
        self, key: str, basis: Basis, message: str, raw: str = "", usage: Usage | None = None
    ) -> None:
        self.calls_kept += usage is not None
        usage = usage or Usage()
        self.db.rows(
            "INSERT INTO failures VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            *(key, basis.value, message, usage.input_tokens, usage.output_tokens, now(), raw),
        )
        self.commit()

    def last_failures(self) -> dict[str, int]:
        """For each call that has failed, a number that is higher the later it did."""
        return dict(self.db.rows("SELECT key, max(number) FROM failures GROUP BY key"))

    def block_reason(self, key: str) -> str | None:
        sql = "SELECT message FROM failures WHERE key = ? AND basis = ?"
        rows = self.db.rows(sql, key, Basis.JUDGE_BLOCKED.value)
        return rows[0][0] if rows else None

    def usage(self, keys: Iterable[str], *, failed: bool = True) -> Usage:
        """Tokens spent on these calls, with those of their `failed` attempts."""
        tables = {
            "answers": "reply",
            "verdicts": "verdict",
            **({"failures": "'{}'"} if failed else {}),
        }
        selects = " UNION ALL ".join(
            f"SELECT input_tokens, output_tokens, json_extract({record}, '$.usage') AS usage "
            f"FROM {table} WHERE key IN wanted"
            for table, record in tables.items()
        )
        parts = "".join(f", total(json_extract(usage, '$.{f.name}'))" for f in fields(Usage)[2:])
        sql = (
            "WITH wanted AS (SELECT value FROM json_each(?)) "
            f"SELECT total(input_tokens), total(output_tokens){parts} FROM ({selects})"
        )
        return sum((Usage(*map(int, row)) for row in self._over(keys, sql)), Usage())

    def marks(self, keys: Iterable[str]) -> dict[str, int]:
        """How many of these answers carry each mark of their back end's."""
        sql = (
            "SELECT mark.value, count(*) FROM answers, json_each(reply, '$.marks') AS mark "
            "WHERE answers.key IN (SELECT value FROM json_each(?)) GROUP BY 1"
        )
        counts: Counter[str] = Counter()
        for mark, count in self._over(keys, sql):
            counts[mark] += count
        return dict(sorted(counts.items()))

    def _over(self, keys: Iterable[str], sql: str) -> Iterator[Any]:
        """The rows of a query on a JSON list of keys, run on a few of them at a time."""
        distinct = sorted(set(keys))
        for start in range(0, len(distinct), 1000):
            yield from self.db.rows(sql, json.dumps(distinct[start : start + 1000]))

    def first_call(self, model: ModelInfo, role: str) -> str | None:
        """When this role's first stored call ended."""
        sql = f"SELECT min(created) FROM {_table(role)} WHERE model = ?"
        return cast(str | None, self.db.rows(sql, owner(model, role))[0][0])

    def sources(self, model: ModelInfo, role: str) -> set[tuple[str | None, str | None]]:
        """Each endpoint and served version that has given this role's stored results."""
        sql = f"SELECT DISTINCT endpoint, served FROM {_table(role)} WHERE model = ?"
        return set(self.db.rows(sql, owner(model, role)))

    def note(self, name: str) -> str | None:
        rows = self.db.rows("SELECT value FROM notes WHERE name = ?", name)
        return str(rows[0][0]) if rows else None

    def put_note(self, name: str, value: str) -> None:
        self.db.rows("REPLACE INTO notes VALUES (?, ?)", name, value)
        self.commit()

    def findings(self, role: str, model: ModelInfo, setting: Setting) -> dict[str, Finding]:
        """The latest check of this model in this role and setting; empty if it has had none."""
        sql = "SELECT result FROM checks WHERE model = ?"
        rows = self.db.rows(sql, digest([role, model.identity, setting]))
        return self._load(dict[str, Finding], rows[0][0]) if rows else {}

    def put_findings(
        self, role: str, model: ModelInfo, setting: Setting, findings: dict[str, Finding]
    ) -> None:
        result = adapter(dict[str, Finding]).dump_json(findings).decode()
        sql = "REPLACE INTO checks VALUES (?, ?, ?, (SELECT ifnull(max(rowid), 0) FROM answers))"
        self.db.rows(sql, digest([role, model.identity, setting]), now(), result)
        self.commit()

    def answered_since_check(self, role: str, model: ModelInfo, setting: Setting) -> int:
        sql = (
            "SELECT count(*) FROM answers WHERE model = ? "
            "AND rowid > (SELECT last_answer FROM checks WHERE model = ?)"
        )
        keys = (owner(model, role), digest([role, model.identity, setting]))
        return int(self.db.rows(sql, *keys)[0][0])

    def layouts(self) -> list[Layout]:
        """Where the suite has been, latest first: a hint for finding media, never part of a key."""
        rows = self.db.rows("SELECT root, clips_dir FROM suites ORDER BY rowid DESC")
        return [Layout(Path(os.fsdecode(root)), Path(os.fsdecode(clips))) for root, clips in rows]

    def put_layout(self, layout: Layout) -> None:
        paths = (os.fsencode(path.absolute()) for path in (layout.root, layout.clips))
        self.db.rows("INSERT OR REPLACE INTO suites VALUES (?, ?)", *paths)

    def clips(self) -> dict[VideoId, ClipFacts]:
        rows = self.db.rows("SELECT sha256, fps, facts FROM clips")
        return {VideoId(sha, fps): self._load(ClipFacts, facts) for sha, fps, facts in rows}

    def put_clips(self, clips: dict[VideoId, ClipFacts]) -> None:
        rows = ((video.sha256, video.fps, dump(facts)) for video, facts in clips.items())
        self.db.many("INSERT OR REPLACE INTO clips VALUES (?, ?, ?)", rows)
        self.commit()


def _table(role: str) -> str:
    return "verdicts" if role.startswith("judge") else "answers"
