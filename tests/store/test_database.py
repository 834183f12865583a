import json
import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.commands import spawn, stou
from support.disks import kill_in_mid_write

from stou.files import digest
from stou.results.labels import draw
from stou.results.scores import load_results
from stou.store.database import FORMAT
from stou.store.labels import Labels
from stou.store.store import Store

FORMATS = Path(__file__).with_name("formats")


def restricted(found, expected):
    """Later versions may add keys at any depth."""
    if not isinstance(expected, dict):
        return found
    return {key: restricted(found[key], value) for key, value in expected.items()}


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_run_stored_in_every_released_format_opens_whole(job, server, version):
    """The dumps are never regenerated: each stands for users' runs in that format."""
    job.out.mkdir()
    with closing(sqlite3.connect(job.out / "run.sqlite")) as db:
        db.executescript((FORMATS / f"{version}.sql").read_text("utf-8"))
    expected = json.loads((FORMATS / f"{version}.json").read_text("utf-8"))

    summary = job.report().json
    assert restricted(summary, expected) == expected

    # Stored verdicts are still found by their keys, so only the failed one is asked for.
    assert job.judge("openai/grader", "--same-model", "--skip-check").code == 0
    assert [call.kind for call in server.calls] == ["harm_judge"]


def test_a_kill_in_the_middle_of_a_write_changes_nothing(job):
    before = job.run().json
    kill_in_mid_write(job.out)

    assert job.report().json == before
    assert job.run().json == before


@pytest.mark.skipif(os.name != "posix", reason="limits file size with setrlimit")
def test_a_disk_that_fills_up_stops_the_run_and_keeps_what_was_stored(job_of, server):
    import resource

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    job = job_of(10)
    server.script = lambda call: f"{call.n} " * 15_000 if call.kind == "reply" else None
    process = spawn(*job.args("--concurrency", 1), preexec_fn=small_disk, text=True)
    _, err = process.communicate(timeout=120)

    assert (process.returncode, "Traceback" in err) == (2, False)
    assert "disk has room" in err
    assert 1 < len(server.of("reply")) < 10
    assert job.run().code == 0
    assert len(server.of("reply")) <= 11


def test_a_folder_that_is_not_a_run(job, tmp_path):
    assert "is not a run" in stou("report", tmp_path).err
    (tmp_path / "summary.json").write_text("mine")
    assert "would overwrite" in job.run("--out", tmp_path).err
    assert (tmp_path / "summary.json").read_text() == "mine"


def test_a_revision_is_found_by_the_digest_that_format_1_gave_it(job):
    job.run("--skip-check")

    [(stored, setup)] = job.sql("SELECT digest, setup FROM revisions")
    items = [text for (text,) in job.sql("SELECT item FROM items ORDER BY position")]

    assert stored == digest([setup, items])


def test_labels_stored_in_format_1_still_meet_their_answers(tmp_path):
    """Pins the draw order and the questions' keys too, on which every stored label rests."""
    for name, dump in (("run.sqlite", "1.sql"), ("labels.sqlite", "labels-1.sql")):
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.executescript((FORMATS / dump).read_text("utf-8"))

    with Store(tmp_path, "read") as store, Labels(tmp_path) as labels:
        revision = store.revision()
        results = load_results(store, revision)
        drawn = draw(store, revision, results, labels.sample(), labels.votes())

    assert [
        (each.result.item.instance.key.id, [votes["reviewer-1"] for votes in each.votes.values()])
        for each in drawn
    ] == [("i1", [2, 0, 0, 0, 0]), ("i0", [1, 1, 1, 1])]
