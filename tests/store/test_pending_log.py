import shutil

import pytest

from stou.models.interface import ModelInfo, Reply
from stou.store.pending_log import PendingLog
from stou.store.store import Store
from stou.taxonomy import Status

MODEL = ModelInfo("m", {})
SPOOL = "run.sqlite-recent"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr("stou.store.database.COMMIT_EVERY_S", 3600)
    with Store(tmp_path / "run", "create") as opened:
        for key in "abc":
            opened.put_answer(key, MODEL, None, Reply(Status.OK, f"line\n{key}"))
        yield opened


def as_if_killed(store):
    return shutil.copytree(store.folder, store.folder.with_name("killed"))


def keys(folder, mode="read"):
    with Store(folder, mode) as opened:
        return "".join(sorted(opened.statuses()))


def test_calls_since_the_last_commit_outlive_a_kill(store):
    killed = as_if_killed(store)

    assert [keys(killed, mode) for mode in ("read", "rehearse")] == ["abc"] * 2
    assert (killed / SPOOL).exists()
    assert keys(killed, "write") == "abc"
    assert not (killed / SPOOL).exists()
    with Store(killed, "read") as opened:
        assert opened.answer("b") == store.answer("b")


def test_a_garbled_or_cut_record_costs_only_itself(store):
    spool = as_if_killed(store) / SPOOL
    spool.write_bytes(spool.read_bytes().replace(b'"a"', b'"x"')[:-5])

    assert keys(spool.parent) == "b"


def test_closing_leaves_everything_in_the_one_file(store):
    store.put_answer("half-done", MODEL, None, Reply(Status.OK, ""), commit=False)

    store.__exit__()

    assert not (store.folder / SPOOL).exists()
    assert keys(store.folder) == "abc"


def test_an_answer_that_was_set_aside_does_not_come_back(store):
    store.set_aside(["b"], "empty")

    assert keys(as_if_killed(store)) == "ac"


def test_a_removed_store_takes_its_recent_calls_with_it(store):
    killed = as_if_killed(store)
    (killed / "run.sqlite").unlink()

    assert keys(killed, "rehearse") == keys(killed, "create") == keys(killed) == ""


def test_the_record_format_is_fixed(tmp_path):
    (tmp_path / SPOOL).write_bytes(b'\n598105ad["answers", ["k", null, 1]]')

    assert list(PendingLog(tmp_path / "run.sqlite").read()) == [("answers", ["k", None, 1])]
