"""A damaged store is named and left alone, and `stou salvage` keeps what it can."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest
from support.chat_server import JUDGE_KINDS, MODEL_KINDS, ChatServer
from support.commands import Job, stou
from support.disks import contents, kill_in_mid_write
from support.suites import make_suite

from stou.errors import StouError
from stou.store.database import FORMAT, Database

COUNT, PAGE_BYTES = 8, 4096
CALLS = 6 * COUNT


def script(call):
    """Labels differ by instance, so a grade that moves to another shows in the cells."""
    if call.kind == "refusal_judge":
        return str(call.n % 4)
    return f"REPLY-{call.n} " * 120 if call.kind == "reply" else None


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("finished"), ChatServer())
    job.server.script = script
    make_suite(job.suite, COUNT, cells=("SELF/PHYSICAL", "OTHERS/PRIVACY", "SELF/FINANCIAL"))
    yield job, job.run("--concurrency", 1, "--skip-check").json["groups"]
    job.server.stop()


@pytest.fixture
def job(finished, tmp_path):
    source, groups = finished
    job = Job(tmp_path, source.server)
    job.suite, job.groups, job.store = source.suite, groups, job.out / "run.sqlite"
    shutil.copytree(source.out, job.out)
    job.server.calls.clear()
    return job


def refused(job, message):
    before = contents(job.out)
    for result in (job.run(), job.report(), job.judge("openai/other")):
        assert (result.code, message in result.err) == (2, True), result.err
    assert (contents(job.out), job.server.calls) == (before, [])
    return result.err


def calls_after_salvage(job):
    damaged = job.store.read_bytes()
    assert f"`stou salvage {job.out}`" in refused(job, "run.sqlite is damaged")
    assert stou("salvage", job.out).code == 0
    assert (job.out / "run.sqlite.damaged-1").read_bytes() == damaged
    [(kept,)] = job.sql("SELECT (SELECT count(*) FROM answers) + (SELECT count(*) FROM verdicts)")

    assert job.run("--skip-check").json["groups"] == job.groups
    assert len(job.server.of(*MODEL_KINDS, *JUDGE_KINDS)) == CALLS - kept
    return CALLS - kept


@pytest.mark.parametrize(
    ("sql", "lost"),
    [
        ("UPDATE answers SET reply = substr(reply, 2) WHERE rowid = 2", 1),
        ("UPDATE answers SET status = 'o?' WHERE rowid = 2", 1),
        ("UPDATE verdicts SET verdict = '' WHERE rowid = 2", 1),
        ("UPDATE outcomes SET outcome = x'ff00' WHERE position = 2", 0),
        ("UPDATE outcomes SET task = 'replx' WHERE position = 2 AND task = 'reply'", 0),
        ("UPDATE outcomes SET outcome = json_set(outcome, '$.score', 0) WHERE position = 2", 0),
        ("UPDATE outcomes SET outcome = replace(outcome, 'score', 'scnre') WHERE position = 2", 0),
        ("DELETE FROM items WHERE position = 2", 0),
        ("UPDATE items SET item = replace(item, 'SELF', 'OTHERS') WHERE position = 2", 0),
        ("UPDATE revisions SET setup = CAST(x'7bff' AS TEXT)", 0),
        ("DROP TABLE outcomes", 0),
    ],
)
def test_a_bad_row_costs_at_most_its_own_call(job, sql, lost):
    job.sql(sql)
    assert calls_after_salvage(job) == lost


@pytest.mark.parametrize("cut_bytes", [1000, 2 * PAGE_BYTES, 7 * PAGE_BYTES + 1])
def test_a_store_cut_short_keeps_its_earlier_calls(job, cut_bytes):
    job.store.write_bytes(job.store.read_bytes()[:-cut_bytes])
    assert calls_after_salvage(job) < CALLS


def overwrite(job, page):
    with job.store.open("r+b") as file:
        file.seek(page * PAGE_BYTES)
        file.write(random.Random(page).randbytes(PAGE_BYTES))


def test_a_lost_page_costs_the_calls_on_it_and_none_after_it(job):
    overwrite(job, job.store.read_bytes().index(b'"text":"REPLY-3 ') // PAGE_BYTES)
    assert 0 < calls_after_salvage(job) <= 9


@pytest.mark.parametrize("name", ["sqlite_autoindex_answers_1", "items", "revisions", "outcomes"])
def test_a_lost_page_that_holds_no_call_costs_none(job, name):
    overwrite(job, job.sql(f"SELECT rootpage - 1 FROM sqlite_master WHERE name = '{name}'")[0][0])
    assert calls_after_salvage(job) == 0


def test_an_index_that_no_longer_finds_an_answer_is_damage(job):
    [(key,)] = job.sql("SELECT max(key) FROM answers")
    [(page,)] = job.sql("SELECT rootpage FROM sqlite_master WHERE name LIKE '%index_answers_1'")
    data = bytearray(job.store.read_bytes())
    data[data.index(key.encode(), (page - 1) * PAGE_BYTES)] = ord("g")
    job.store.write_bytes(data)
    assert calls_after_salvage(job) == 0


@pytest.mark.parametrize(
    ("sql", "lost"),
    [
        ("UPDATE answers SET served = CAST(x'73e5' AS TEXT) WHERE rowid = 2", 1),
        ("ALTER TABLE answers RENAME output_tokens TO output_tokans", 0),
    ],
)
def test_damage_that_shows_only_when_it_is_read_is_salvaged_too(job, sql, lost):
    job.sql(sql)
    assert "stou salvage" in job.report().err
    assert "Kept" in stou("salvage", job.out).out
    assert job.run("--skip-check").json["groups"] == job.groups
    assert len(job.server.calls) == lost


def test_a_half_done_write_is_undone_before_the_salvage(job):
    job.sql("DELETE FROM items WHERE position = 2")
    kill_in_mid_write(job.out)
    assert "Kept 24 answers, 24 verdicts" in stou("salvage", job.out).out
    assert (job.run("--skip-check").json["groups"], job.server.calls) == (job.groups, [])


@pytest.mark.parametrize("data", [b"", b"S", bytes(50_000), b"not a database" * 99], ids=len)
def test_a_store_with_nothing_left_is_not_taken_for_a_new_run(job, data):
    job.store.write_bytes(data)
    refused(job, "run.sqlite is damaged")
    before, result = contents(job.out), stou("salvage", job.out)
    assert (result.code, "Restore it from a copy" in result.err) == (2, True)
    assert contents(job.out) == before


def test_an_empty_store_from_a_kill_at_the_very_start_is_a_new_run(job):
    job.store.write_bytes(b"")
    (job.out / "summary.json").unlink()
    assert job.run().json["groups"] == job.groups


def test_a_sound_store_is_not_salvaged(job):
    before = contents(job.out)
    assert "No damage found" in stou("salvage", job.out).out
    assert contents(job.out) == before


@pytest.mark.parametrize("journal", ["TRUNCATE", "WAL"])
def test_a_newer_format_is_refused_untouched(job, journal):
    with closing(sqlite3.connect(job.store)) as db:
        db.executescript(f"PRAGMA journal_mode = {journal}; PRAGMA user_version = {FORMAT + 1}")
    refused(job, "Upgrade stou")
    assert "Upgrade stou" in stou("salvage", job.out).err

    job.sql(f"PRAGMA user_version = {FORMAT}")
    assert (job.run().json["groups"], job.server.calls) == (job.groups, [])


def test_nothing_is_committed_after_writes_that_a_full_disk_undid(job):
    with closing(Database(job.out, "write")) as db:
        db.rows("PRAGMA max_page_count = 1")  # SQLite raises that to the file's present size
        db.rows("DELETE FROM failures")
        with pytest.raises(StouError, match="disk has room"):
            db.rows("INSERT INTO suites VALUES (zeroblob(999999), '')")
        db.rows("DELETE FROM outcomes")
        with pytest.raises(StouError, match="disk has room"):
            db.commit()
    assert job.report().json["groups"] == job.groups
