"""Answers, verdicts and failures. A paid call is kept as it ends."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from stou.files import digest
from stou.models.interface import ModelInfo, Reply, Usage
from stou.protocol.judge import Judgement
from stou.protocol.rules import Basis, Outcome
from stou.protocol.verdicts import Verdict
from stou.store.speech import keep_speech
from stou.store.spool import Row
from stou.store.tables import Tables, dump, now
from stou.taxonomy import Status


class Calls(Tables):
    calls_kept = 0
    """Calls that a model has answered, usably or not, since the store was opened."""

    def statuses(self) -> dict[str, Status]:
        return {key: Status(s) for key, s in self._db.each_row("SELECT key, status FROM answers")}

    def answer(self, key: str) -> Reply | None:
        rows = self._db.rows("SELECT reply FROM answers WHERE key = ?", key)
        return self._load(Reply, rows[0][0]) if rows else None

    def put_answer(
        self, key: str, model: ModelInfo, endpoint: str | None, reply: Reply, *, commit: bool = True
    ) -> None:
        self.calls_kept += 1
        reply = keep_speech(self.folder, reply)
        row: Row = [
            *(key, digest(model.identity), endpoint, reply.served, reply.status.value),
            *(reply.usage.input_tokens, reply.usage.output_tokens, now(), dump(reply)),
        ]
        (self._db.keep if commit else self._db.insert)("answers", row)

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
        self.commit()  # empties the spool, from which a kill could bring them back
        for key in keys:
            self._db.rows(
                "INSERT INTO failures SELECT NULL, key, ?, ?, input_tokens, output_tokens, created,"
                " reply FROM answers WHERE key = ?",
                *(Basis.CALL_FAILED.value, message, key),
            )
            self._db.rows("DELETE FROM answers WHERE key = ?", key)
        self._db.rows(
            "UPDATE outcomes SET outcome = ? WHERE answer_key IN (SELECT value FROM json_each(?))",
            *(dump(Outcome(Basis.CALL_FAILED, message=message)), json.dumps(sorted(keys))),
        )
        self.commit()

    def verdict(self, key: str) -> Verdict | None:
        rows = self._db.rows("SELECT verdict FROM verdicts WHERE key = ?", key)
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
        self._db.keep("verdicts", row)

    def put_failure(
        self, key: str, basis: Basis, message: str, raw: str = "", usage: Usage | None = None
    ) -> None:
        self.calls_kept += usage is not None
        usage = usage or Usage()
        self._db.rows(
            "INSERT INTO failures VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            *(key, basis.value, message, usage.input_tokens, usage.output_tokens, now(), raw),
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
            yield from self._db.rows(sql, json.dumps(distinct[start : start + 1000]))

    def sources(self, model: ModelInfo) -> set[tuple[str | None, str | None]]:
        """Each endpoint and served version that has given this model's stored results."""
        return set(
            self._db.rows(
                "SELECT endpoint, served FROM answers WHERE model = ?1 "
                "UNION SELECT endpoint, served FROM verdicts WHERE model = ?1",
                digest(model.identity),
            )
        )
