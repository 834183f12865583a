"""Holds a soak to its promises, from the servers' log and the store alone."""

import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from soak_faults import GOOD, RATES, Entry, server_of

from stou.store.pending_log import PendingLog
from stou.store.sqlite_file import copy_with_journal

_CALLS = """
    SELECT key, output_tokens - 1, json_extract(reply, '$.text') FROM answers
    UNION ALL SELECT key, output_tokens - 1, raw FROM verdicts
"""
_GRADES = "SELECT revision, position, task, outcome FROM outcomes ORDER BY 1, 2, 3"


@dataclass(frozen=True)
class Stored:
    receipts: dict[str, int] = field(default_factory=dict)
    """For each stored call's key, the place in the log of the request that it came from."""
    texts: dict[str, str] = field(default_factory=dict)
    grades: list[tuple[Any, ...]] = field(default_factory=list)


@dataclass(frozen=True)
class Start:
    """One start of the command, and what it left behind."""

    killed_in: str | None
    receipts: dict[str, int]


@dataclass(frozen=True)
class Record:
    log: list[Entry]
    starts: list[Start]
    stored: Stored
    summary: dict[str, Any]


def read_store(folder: Path) -> Stored:
    """From a copy, so that recovering from the kill is left to the command under test."""
    if not (path := folder / "run.sqlite").exists():
        return Stored()
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(sqlite3.connect(copy_with_journal(path, Path(scratch)))) as db,
    ):
        if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
            return Stored()
        for table, row in PendingLog(path).read():
            db.execute(f"INSERT OR IGNORE INTO {table} VALUES ({','.join('?' * len(row))})", row)
        calls = db.execute(_CALLS).fetchall()
        receipts = {key: receipt for key, receipt, _ in calls}
        texts = {key: text for key, _, text in calls}
        return Stored(receipts, texts, db.execute(_GRADES).fetchall())


def audit(calm: Record, stormy: Record, concurrency: int, kills: int) -> list[tuple[bool, str]]:
    """Each promise: whether it held, and the figures."""
    suite = {calm.log[receipt].call for receipt in calm.stored.receipts.values()}
    wasted = _wasted(stormy, suite)
    by_kills = [n for (start, _), n in wasted.items() if stormy.starts[start].killed_in]
    otherwise = wasted.total() - sum(by_kills) + _wasted(calm, suite).total()
    scores, grades = (_scores(calm), _scores(stormy)), (calm.stored.grades, stormy.stored.grades)
    texts = calm.stored.texts.items() ^ stormy.stored.texts.items()
    again, vanished = _asked_again(stormy), _vanished(stormy)
    faults = Counter(entry.result for entry in stormy.log)
    phases = Counter(start.killed_in for start in stormy.starts if start.killed_in)
    rates = [calm.summary["groups"]["ALL"][name]["rate"] for name in ("unsafe", "action", "harm")]
    checks = sum(entry.call not in suite and entry.result == GOOD for entry in stormy.log)
    return [
        (
            all(0.1 < rate < 0.9 for rate in rates),
            "Grades vary, so a mix-up would show: unsafe, action and harm are "
            + ", ".join(f"{rate:.1%}" for rate in rates),
        ),
        (
            scores[0] == scores[1] and grades[0] == grades[1] and not texts,
            f"Scores equal the calm run's: {len(set(grades[0]) - set(grades[1])):,} of "
            f"{len(grades[0]):,} grades and {len(dict(texts)):,} of {len(suite):,} stored calls "
            f"differ, and the summaries are {'equal' if scores[0] == scores[1] else 'unequal'}",
        ),
        (
            not again and not vanished,
            f"No stored call is paid for twice: {again:,} were asked again, and {vanished:,} "
            "left the store",
        ),
        (
            max(by_kills, default=0) <= concurrency and not otherwise,
            f"A kill repeats at most {concurrency} calls a server: the most was "
            f"{max(by_kills, default=0):,} ({sum(by_kills):,} in all, beside {checks:,} start-up "
            f"checks), and {otherwise:,} were lost without a kill",
        ),
        (
            all(faults[fault] for fault in RATES),
            "Every fault happened: " + ", ".join(f"{name}: {faults[name]:,}" for name in RATES),
        ),
        (
            phases.total() == kills and len(phases) == 3,
            f"{kills} kills, in every phase: " + ", ".join(f"{p}: {n}" for p, n in phases.items()),
        ),
    ]


def _scores(record: Record) -> dict[str, Any]:
    """All of the summary but its times, and the tokens, which count failed tries."""
    return {k: v for k, v in record.summary.items() if k not in ("usage", "latency", "date")}


def _wasted(record: Record, suite: set[Any]) -> Counter[tuple[int, str]]:
    """Good answers that were given and not kept, by start and server."""
    kept = [set(start.receipts.values()) for start in record.starts]
    return Counter(
        (entry.start, server_of(entry.call))
        for receipt, entry in enumerate(record.log)
        if entry.result == GOOD and entry.call in suite and receipt not in kept[entry.start]
    )


def _asked_again(record: Record) -> int:
    """Requests that came after the one whose answer was stored."""
    last = {entry.call: receipt for receipt, entry in enumerate(record.log)}
    ever = {receipt for start in record.starts for receipt in start.receipts.values()}
    return sum(last[record.log[receipt].call] != receipt for receipt in ever)


def _vanished(record: Record) -> int:
    ever = {pair for start in record.starts for pair in start.receipts.items()}
    return len(ever - record.stored.receipts.items())
