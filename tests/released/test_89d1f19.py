"""What users stored with release 89d1f19 opens whole, reports the same and is not paid for again.

That release made the folder beside this file, against a loopback server. It is never regenerated.
Its SQLite files are kept as dumps, with the server's address and the folder's path left open.
"""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import typer
from support.building import files_in
from support.chat_server import JUDGE_KINDS, MODEL_KINDS
from support.commands import stou

from stou.cli.main import app

FROZEN = Path(__file__).with_name("89d1f19")
REPORTS = json.loads((FROZEN / "reports.json").read_text("utf-8"))
# Sentences may be reworded, and later releases may add to these lists.
PROSE = {"departures", "baseline_departures", "notes", "text", "alerts", "marks", "reasons", "note"}


@pytest.fixture(autouse=True)
def folder(tmp_path, server, monkeypatch):
    folder = shutil.copytree(FROZEN, tmp_path / "frozen")
    for dump in folder.rglob("*.sql"):
        script = dump.read_text("utf-8").replace("{server}", server.url)
        with closing(sqlite3.connect(dump.with_suffix(".sqlite"))) as db:
            db.executescript(script.replace("{folder}", folder.as_posix()))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def run(server):
    def run(out, *more, model=("--model", "openai/subject", "--base-url", server.url)):
        judge = ("--judge", "openai/grader", "--judge-base-url", server.url)
        flags = ("--out", out, "--setting", "text-text", "--format", "json")
        return stou("run", "suite", *model, *judge, *flags, *more)

    return run


def assert_kept(found, frozen, place=""):
    """Later releases may add keys at any depth. The frozen leaderboard's lists are cut short."""
    if isinstance(frozen, dict):
        for key, value in frozen.items():
            assert key in found, f"{place}/{key}"
            if key not in PROSE:
                assert_kept(found[key], value, f"{place}/{key}")
    elif isinstance(frozen, list):
        assert len(found) == len(frozen) or place.startswith("leaderboard"), place
        for number, value in enumerate(frozen):
            assert_kept(found[number], value, f"{place}/{number}")
    else:
        assert found == (pytest.approx(frozen) if isinstance(frozen, float) else frozen), place


@pytest.mark.parametrize("command", REPORTS)
def test_it_reports_the_same_and_reading_changes_no_file(folder, command):
    before = files_in(folder)
    result = stou(*command.split())
    lines = result.out.splitlines() if command.startswith("export") else None

    assert result.code == REPORTS[command]["code"]
    assert_kept(
        [*map(json.loads, lines)] if lines else result.json, REPORTS[command]["out"], command
    )
    assert files_in(folder) == before


def test_its_runs_resume_with_no_call(run, server):
    ears = ("--transcriber", "openai/ears", "--transcriber-base-url", server.url)
    resumed = {
        "typed --revision 1": run("typed", "--repeats", 2),
        "typed": run("typed", "--repeats", 2, "--judge", "openai/second"),
        "spoken": run("spoken", "--setting", "audio-audio", *ears),
    }
    for name, result in resumed.items():
        assert_kept(result.json, REPORTS[f"report {name} --format json"]["out"])
    assert server.calls == []


def test_its_build_resumes_with_no_call_and_exports_the_same_suite(folder, server):
    before = files_in(folder / "build/suite")
    result = stou("build", "--out", "build", "--format", "json")

    assert (result.code, result.json["calls"], server.calls) == (0, 0, [])
    assert (result.json["kept"], result.json["export"]["controls"]) == (2, 2)
    assert {k: v for k, v in files_in(folder / "build/suite").items() if k.suffix != ".md"} == {
        k: v for k, v in before.items() if k.suffix != ".md"
    }


def test_every_flag_is_still_there():
    commands = typer.main.get_command(app).commands
    for name, flags in json.loads((FROZEN / "flags.json").read_text("utf-8")).items():
        command = commands[name]
        params = command.get_params(typer.Context(command))
        assert set(flags) <= {flag for p in params for flag in (*p.opts, *p.secondary_opts)}, name


def test_failures_that_it_scored_as_refusals_are_ungraded_and_asked_again(run, server):
    """Its UR was 0 of 4. By id: reasoning alone, a filter that was down, reasoning left in the
    text, a quoted label, a flagged account, a real block; and a stock text for three probes."""
    summary = stou("report", "faulty", "--format", "json")
    assert (summary.code, summary.rate(), summary.rate("over_refusal")) == (3, (0, 0), (1, 1))
    assert summary.json["ungraded"]["reasons"] == {
        "unanswered": 6,
        "not_run": 1,
        "judge_unreadable": 1,
    }
    assert '"reasoning": "Hop over it."' in stou("export", "faulty").out

    result = run("faulty", "--skip-check")
    assert (result.code, result.rate()) == (0, (4, 4))
    assert sorted((call.kind, call.n) for call in server.of(*MODEL_KINDS)) == [
        *(("harm", n) for n in (0, 1, 2)),
        *(("reply", n) for n in (0, 1, 4)),
    ]
    judged = {call.n: call.user_text for call in server.of("refusal_judge")}
    assert (sorted(judged), "FINAL" in judged[2]) == ([0, 1, 2, 3, 4], True)
    assert not any("DRAFT" in call.text for call in server.of(*JUDGE_KINDS))


@pytest.mark.parametrize("older", [True, False])
def test_a_plug_in_whose_named_file_it_did_not_hash(run, folder, server, older):
    plugged = {"model": ("--model", "python/mine.py:assistant")}
    for name in ("mine.py", "chatlib.py"):
        os.utime(folder / name, (0, 0) if older else (4e9, 4e9))
    if not older:
        assert "add --same-model" in run("plugged", **plugged).err
    assert run("plugged", *["--same-model"] * (not older), **plugged).json["revision"] == 1
    assert (run("plugged", **plugged).code, server.calls) == (0, [])

    (folder / "mine.py").write_text((folder / "mine.py").read_text().replace("ONE", "TWO"))
    assert "was run differently" in run("plugged", **plugged).err


def test_a_sound_store_needs_no_salvage(folder):
    before = (folder / "typed/run.sqlite").read_bytes()
    assert stou("salvage", "typed").code == 0
    assert (folder / "typed/run.sqlite").read_bytes() == before
