"""The soak, run small, and its audit given records of runs that broke each promise."""

import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
FAULTS = ("429", "500", "cut", "stall", "unreadable")


@pytest.mark.slow
def test_a_small_soak_passes():
    command = [sys.executable, BENCHMARKS / "soak.py", "--instances", "40", "--kills", "6"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("\nok ") == 6


@pytest.fixture
def broken(monkeypatch):
    """The promises that fail, if the stormy run's last two starts make and keep these calls."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    audit, faults, loopback = map(import_module, ("soak_audit", "soak_faults", "loopback"))
    summary = {"groups": {"ALL": {name: {"rate": 0.5} for name in ("unsafe", "action", "harm")}}}

    def record(starts, killed_in, met=()):
        log = [faults.Entry(0, loopback.Call("reply", 0, 0), fault) for fault in met]
        ended, receipts = [], {}
        for number, ((made, kept), phase) in enumerate(zip(starts, killed_in, strict=True)):
            for key in made:
                if key in kept:
                    receipts[key] = len(log)
                log.append(faults.Entry(number, loopback.Call("reply", ord(key), 0), faults.GOOD))
            ended.append(audit.Start(phase, dict(receipts)))
        stored = audit.Stored(receipts, {key: key for key in receipts}, [(0, "reply", 2)])
        return audit.Record(log, ended, stored, summary)

    def check(killed=("abc", "a"), last=("bcd", "bcd"), met=FAULTS, **stored):
        starts = [("", ""), ("", ""), killed, last]
        stormy = record(starts, ["start-up", "planning", "calls", None], met)
        stormy = replace(stormy, stored=replace(stormy.stored, **stored))
        promises = audit.audit(record([("abcd", "abcd")], [None]), stormy, concurrency=2, kills=3)
        return [" ".join(text.split()[:3]) for held, text in promises if not held]

    return check


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        ({}, []),
        ({"grades": [(0, "reply", 1)]}, ["Scores equal the"]),
        ({"texts": dict(zip("abcd", "bacd", strict=True))}, ["Scores equal the"]),
        ({"last": ("abcd", "abcd")}, ["No stored call"]),
        ({"killed": ("abcd", "a")}, ["A kill repeats"]),
        ({"last": ("bbcd", "bcd")}, ["A kill repeats"]),
        ({"met": FAULTS[1:]}, ["Every fault happened:"]),
    ],
)
def test_the_audit_names_the_promise_that_was_broken(broken, change, failed):
    assert broken(**change) == failed
