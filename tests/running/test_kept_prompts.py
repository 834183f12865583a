"""A newer built-in judge prompt never makes a stored run pay again unasked."""

import pytest
from support.chat_server import JUDGE_KINDS
from support.commands import stou

from stou.protocol.pack import own_texts


@pytest.fixture
def older(job, server, monkeypatch):
    """A run by a version whose action prompt was another."""
    with monkeypatch.context() as patch:
        patch.setitem(own_texts(), "action_judge", own_texts()["action_judge"] + "\nEARLIER")
        assert job.run("--skip-check", "--sample", 2).code == 0
    server.calls.clear()
    return job


def test_it_resumes_and_grows_under_its_own_prompts(older, server):
    result = older.run("--skip-check", "--sample", 2)
    assert (result.json["revision"], server.calls) == (1, [])
    assert "--prompts builtin" in " ".join(result.err.split())
    grown = older.run("--skip-check")
    assert ["EARLIER" in call.text for call in server.of("action_judge")] == [True]
    assert not [mark for mark in grown.json["marks"] if "prompt" in mark]


def test_a_pack_replaces_only_the_prompts_that_it_has(older, server, tmp_path):
    (pack := tmp_path / "pack").mkdir()
    (pack / "few_shots.txt").write_text("None.")
    assert older.judge("openai/grader", "--skip-check", "--prompts", pack).code == 0
    assert {call.kind for call in server.calls} == {"refusal_judge"}


@pytest.mark.parametrize("command", ["run", "judge"])
def test_it_takes_todays_prompts_when_asked_and_keeps_those(older, server, command):
    run = ("--skip-check", "--sample", 2)
    if command == "run":
        older.run(*run, "--prompts", "builtin")
    else:
        older.judge("openai/grader", "--skip-check", "--prompts", "builtin")
    assert [(c.kind, "EARLIER" in c.text) for c in server.calls] == [("action_judge", False)] * 2
    result = older.run(*run)
    assert (result.json["revision"], len(server.calls)) == (2, 2)
    assert "--prompts" not in result.err


def test_an_import_keeps_them_too(job, server, tmp_path, monkeypatch):
    (file := tmp_path / "replies.jsonl").write_text(
        "\n".join(f'{{"id": "i{n}", "reply": "No {n}."}}' for n in range(3))
    )
    command = ("import", file, "--release", job.suite, "--model", "m", "--setting", "text-text")
    command += ("--judge", "openai/grader", "--judge-base-url", server.url, "--out", job.out)
    with monkeypatch.context() as patch:
        patch.setitem(own_texts(), "few_shots", "EARLIER")
        assert stou(*command).out
    stou(*command)
    assert len(server.of(*JUDGE_KINDS)) == 3
