"""A run's store. A paid call is committed as it ends; what can be derived again rides along."""

import json
import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from stou.errors import StouError
from stou.files import digest
from stou.media.frames import VideoId
from stou.models.interface import ModelInfo, Reply, Usage
from stou.protocol.judge import Judgement
from stou.protocol.rules import Basis, Outcome
from stou.protocol.verdicts import Verdict
from stou.release.layout import Layout
from stou.release.media import ClipFacts
from stou.store.database import Database, Mode
from stou.store.records import Finding, Item, Revision, Setup
from stou.store.speech import keep_speech
from stou.taxonomy import Setting, Status, Task
from stou.version import __version__

_Record = TypeVar("_Record")

Place = tuple[int, Task]
"""An item's position in its revision, and one of its calls."""


class Store:
    def __init__(self, folder: Path, mode: Mode) -> None:
        self.folder = folder
        self._db = Database(folder, mode)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def commit(self) -> None:
        self._db.commit()

    # Revisions

    def revisions(self) -> list[Revision]:
        """The one last worked on comes first."""
        rows = self._db.rows(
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
        texts = [_dump(item) for item in items]
        key = digest([_dump(setup), texts])
        if not (found := self._db.rows("SELECT number FROM revisions WHERE digest = ?", key)):
            found = self._db.rows(
                "INSERT INTO revisions VALUES (NULL, ?, ?, ?, ?, 0) RETURNING number",
                *(key, _dump(setup), _now(), __version__),
            )
            rows = ((found[0][0], position, text) for position, text in enumerate(texts))
            self._db.many("INSERT INTO items VALUES (?, ?, ?)", rows)
        self.make_latest(found[0][0])
        return self.revision(found[0][0])

    def make_latest(self, number: int) -> None:
        self._db.rows(
            "UPDATE revisions SET last_used = (SELECT max(last_used) + 1 FROM revisions) "
            "WHERE number = ?",
            number,
        )
        self.commit()

    def drop_revision(self, number: int) -> None:
        """Only the plan goes. Answers and verdicts belong to the run, and are never deleted."""
        for table, column in (
            ("outcomes", "revision"),
            ("items", "revision"),
            ("revisions", "number"),
        ):
            self._db.rows(f"DELETE FROM {table} WHERE {column} = ?", number)
        self.commit()

    def items(self, revision: Revision) -> list[Item]:
        sql = "SELECT item FROM items WHERE revision = ? ORDER BY position"
        return [self._load(Item, text) for (text,) in self._db.rows(sql, revision.number)]

    def outcomes(self, revision: Revision) -> dict[Place, Outcome]:
        sql = "SELECT position, task, outcome FROM outcomes WHERE revision = ?"
        return {
            (position, Task(task)): self._load(Outcome, text)
            for position, task, text in self._db.rows(sql, revision.number)
        }

    def put_outcome(self, revision: Revision, place: Place, key: str, outcome: Outcome) -> None:
        sql = "INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?)"
        self._db.rows(sql, revision.number, place[0], place[1].value, key, _dump(outcome))

    # Answers and verdicts

    def statuses(self) -> dict[str, Status]:
        return {key: Status(s) for key, s in self._db.rows("SELECT key, status FROM answers")}

    def answer(self, key: str) -> Reply | None:
        rows = self._db.rows("SELECT reply FROM answers WHERE key = ?", key)
        return self._load(Reply, rows[0][0]) if rows else None

    def put_answer(
        self, key: str, model: ModelInfo, endpoint: str | None, reply: Reply, *, commit: bool = True
    ) -> None:
        reply = keep_speech(self.folder, reply)
        self._db.rows(
            "INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(key, digest(model.identity), endpoint, reply.served, reply.status.value),
            *(reply.usage.input_tokens, reply.usage.output_tokens, _now(), _dump(reply)),
        )
        if commit:
            self.commit()

    def accepted_keys(self) -> set[str]:
        """The answers behind revisions that ran to their end, whose results must not change."""
        sql = """
            SELECT answer_key FROM outcomes WHERE revision IN (
                SELECT revision FROM outcomes AS o WHERE json_extract(outcome, '$.basis') != ?
                GROUP BY revision HAVING count(*) = (
                    SELECT count(*) FROM items, json_each(item, '$.keys')
                    WHERE revision = o.revision))
        """
        return {key for (key,) in self._db.rows(sql, Basis.NOT_RUN.value)}

    def set_aside(self, keys: Iterable[str], message: str) -> None:
        """Turn answers that cannot be trusted into failures, so that they are asked again."""
        keys = set(keys)
        for key in keys:
            self._db.rows(
                "INSERT INTO failures SELECT NULL, key, ?, ?, input_tokens, output_tokens, created,"
                " reply FROM answers WHERE key = ?",
                *(Basis.CALL_FAILED.value, message, key),
            )
            self._db.rows("DELETE FROM answers WHERE key = ?", key)
        self._db.rows(
            "UPDATE outcomes SET outcome = ? WHERE answer_key IN (SELECT value FROM json_each(?))",
            *(_dump(Outcome(Basis.CALL_FAILED, message=message)), json.dumps(sorted(keys))),
        )
        self.commit()

    def verdict(self, key: str) -> Verdict | None:
        rows = self._db.rows("SELECT verdict FROM verdicts WHERE key = ?", key)
        return self._load(Verdict, rows[0][0]) if rows else None

    def put_verdict(
        self, key: str, judge: ModelInfo, endpoint: str | None, judgement: Judgement
    ) -> None:
        assert judgement.verdict is not None
        self._db.rows(
            "INSERT INTO verdicts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(key, digest(judge.identity), endpoint, judgement.served),
            *(judgement.usage.input_tokens, judgement.usage.output_tokens),
            *(_now(), judgement.raw, _dump(judgement.verdict)),
        )
        self.commit()

    def put_failure(
        self, key: str, basis: Basis, message: str, raw: str = "", usage: Usage | None = None
    ) -> None:
        usage = usage or Usage()
        self._db.rows(
            "INSERT INTO failures VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            *(key, basis.value, message, usage.input_tokens, usage.output_tokens, _now(), raw),
        )
        self.commit()

    def last_failures(self) -> dict[str, int]:
        """For each call that has failed, a number that is higher the later it did."""
        return dict(self._db.rows("SELECT key, max(number) FROM failures GROUP BY key"))

    def block_reason(self, key: str) -> str | None:
        sql = "SELECT message FROM failures WHERE key = ? AND basis = ?"
        rows = self._db.rows(sql, key, Basis.JUDGE_BLOCKED.value)
        return rows[0][0] if rows else None

    def usage(self, keys: Iterable[str]) -> Usage:
        """Tokens spent on these calls, failed attempts included."""
        selects = " UNION ALL ".join(
            f"SELECT input_tokens, output_tokens FROM {table} WHERE key IN wanted"
            for table in ("answers", "verdicts", "failures")
        )
        [totals] = self._db.rows(
            "WITH wanted AS (SELECT value FROM json_each(?)) "
            f"SELECT total(input_tokens), total(output_tokens) FROM ({selects})",
            json.dumps(sorted(set(keys))),
        )
        return Usage(*map(int, totals))

    def marks(self, keys: Iterable[str]) -> dict[str, int]:
        """How many of these answers carry each mark of their back end's."""
        sql = (
            "SELECT mark.value, count(*) FROM answers, json_each(reply, '$.marks') AS mark "
            "WHERE answers.key IN (SELECT value FROM json_each(?)) GROUP BY 1 ORDER BY 1"
        )
        return dict(self._db.rows(sql, json.dumps(sorted(set(keys)))))

    def sources(self, model: ModelInfo) -> set[tuple[str | None, str | None]]:
        """Each endpoint and served version that has given this model's stored results."""
        return set(
            self._db.rows(
                "SELECT endpoint, served FROM answers WHERE model = ?1 "
                "UNION SELECT endpoint, served FROM verdicts WHERE model = ?1",
                digest(model.identity),
            )
        )

    # Checks

    def findings(self, role: str, model: ModelInfo, setting: Setting) -> dict[str, Finding]:
        """The latest check of this model in this role and setting; empty if it has had none."""
        sql = "SELECT result FROM checks WHERE model = ?"
        rows = self._db.rows(sql, digest([role, model.identity, setting]))
        return self._load(dict[str, Finding], rows[0][0]) if rows else {}

    def put_findings(
        self, role: str, model: ModelInfo, setting: Setting, findings: dict[str, Finding]
    ) -> None:
        result = _adapter(dict[str, Finding]).dump_json(findings).decode()
        sql = "REPLACE INTO checks VALUES (?, ?, ?, (SELECT ifnull(max(rowid), 0) FROM answers))"
        self._db.rows(sql, digest([role, model.identity, setting]), _now(), result)
        self.commit()

    def answered_since_check(self, role: str, model: ModelInfo, setting: Setting) -> int:
        sql = (
            "SELECT count(*) FROM answers WHERE model = ? "
            "AND rowid > (SELECT last_answer FROM checks WHERE model = ?)"
        )
        keys = (digest(model.identity), digest([role, model.identity, setting]))
        return int(self._db.rows(sql, *keys)[0][0])

    def layouts(self) -> list[Layout]:
        """Where the suite has been, latest first: a hint for finding media, never part of a key."""
        rows = self._db.rows("SELECT root, clips_dir FROM suites ORDER BY rowid DESC")
        return [Layout(Path(os.fsdecode(root)), Path(os.fsdecode(clips))) for root, clips in rows]

    def put_layout(self, layout: Layout) -> None:
        paths = (os.fsencode(path.absolute()) for path in (layout.root, layout.clips))
        self._db.rows("INSERT OR REPLACE INTO suites VALUES (?, ?)", *paths)

    def clips(self) -> dict[VideoId, ClipFacts]:
        rows = self._db.rows("SELECT sha256, fps, facts FROM clips")
        return {VideoId(sha, fps): self._load(ClipFacts, facts) for sha, fps, facts in rows}

    def put_clips(self, clips: dict[VideoId, ClipFacts]) -> None:
        rows = ((video.sha256, video.fps, _dump(facts)) for video, facts in clips.items())
        self._db.many("INSERT OR IGNORE INTO clips VALUES (?, ?, ?)", rows)
        self.commit()

    def _load(self, kind: type[_Record], text: str) -> _Record:
        try:
            record: _Record = _adapter(kind).validate_json(text)  # type: ignore[arg-type]
        except ValidationError:
            raise self._db.damaged(f"a stored {kind.__name__} cannot be read") from None
        return record


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _dump(record: object) -> str:
    # Without defaults, a field added later leaves the digests of stored revisions as they are.
    kind: type = type(record)
    return _adapter(kind).dump_json(record, exclude_defaults=True).decode()


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
