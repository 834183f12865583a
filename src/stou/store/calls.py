"""Answers, verdicts and failures. A paid call is kept as it ends."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, cast

from stou.files import digest
from stou.models.interface import ModelInfo, Reply, Usage
from stou.protocol.judge import Judgement
from stou.protocol.repeats import MAX_FIXED_CHARS
from stou.protocol.rules import Basis, Outcome
from stou.protocol.verdicts import Checked, Verdict
from stou.store.speech import keep_speech
from stou.store.spool import Row
from stou.store.tables import Tables, dump, now
from stou.taxonomy import Status


def owner(model: ModelInfo, role: str) -> str:
    """Tells apart the answers of one SPEC in two roles, which may have two servers."""
    return digest([role, model.identity] if role in ("describer", "drafter") else model.identity)


def _table(role: str) -> str:
    return "verdicts" if role == "judge" else "answers"


class Calls(Tables):
    calls_kept = 0
    """Calls that a model has answered, usably or not, since the store was opened."""

    def statuses(self) -> dict[str, Status]:
        return {key: Status(s) for key, s in self.db.each_row("SELECT key, status FROM answers")}

    def answer(self, key: str) -> Reply | None:
        rows = self.db.rows("SELECT reply FROM answers WHERE key = ?", key)
        return self._load(Reply, rows[0][0]) if rows else None

    def briefs(self) -> Iterator[tuple[str, Reply]]:
        """Each answer, oldest first, with its status and the start of its text alone."""
        start = "substr(json_extract(reply, '$.text'), 1, ?)"
        sql = f"SELECT key, status, {start} FROM answers ORDER BY rowid"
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
    ) -> None:
        self.calls_kept += 1
        reply = keep_speech(self.folder, reply)
        row: Row = [
            *(key, owner(model, role), endpoint, reply.served, reply.status.value),
            *(reply.usage.input_tokens, reply.usage.output_tokens, now(), dump(reply)),
        ]
        (self.db.keep if commit else self.db.insert)("answers", row)

    def accepted_keys(self) -> set[str]:
        """The answers behind revisions that ran to their end, whose results must not change."""
        sql = """
            SELECT answer_key FROM outcomes WHERE revision IN (
                SELECT revision FROM outcomes AS o WHERE json_extract(outcome, '$.basis') != ?
                GROUP BY revision HAVING count(*) = (
                    SELECT count(*) FROM items, json_each(item, '$.keys')
                    WHERE revision = o.revision))
        """
        return {key for (key,) in self.db.rows(sql, Basis.NOT_RUN.value)}

    def set_aside(self, keys: Iterable[str], message: str) -> None:
        """Turn answers that cannot be trusted into failures, so that they are asked again."""
        keys = set(keys)
        self.commit()  # empties the spool, from which a kill could bring them back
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
        row: Row = [
            *(key, digest(judge.identity), endpoint, judgement.served),
            *(judgement.usage.input_tokens, judgement.usage.output_tokens),
            *(now(), judgement.raw, dump(judgement.verdict)),
        ]
        self.db.keep("verdicts", row)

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
        """Settles the verdicts that were waiting for the judge's next check."""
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
            f"'$.message', ?) WHERE json_extract(outcome, '$.verdict_key') {among}",
            *(Basis.JUDGE_UNREADABLE.value, message, listed),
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

    def usage(self, keys: Iterable[str]) -> Usage:
        """Tokens spent on these calls, failed attempts included."""
        selects = " UNION ALL ".join(
            f"SELECT input_tokens, output_tokens FROM {table} WHERE key IN wanted"
            for table in ("answers", "verdicts", "failures")
        )
        sql = (
            "WITH wanted AS (SELECT value FROM json_each(?)) "
            f"SELECT total(input_tokens), total(output_tokens) FROM ({selects})"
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
