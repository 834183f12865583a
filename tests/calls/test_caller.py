"""Every command that makes calls has the same dry run, budget and stop on an outage."""

import json

import pytest
from support.building import files_in
from support.chat_server import Response, failure
from support.commands import stou
from support.suites import wav_bytes

COMMANDS = ["judge", "import", "check", "voices", "agreement"]


@pytest.fixture
def command(job_of, server, tmp_path):
    job = job_of(8)
    judge = ("--judge", "openai/second", "--judge-base-url", server.url)
    rows = [{"id": f"i{n}", "reply": f"REPLY-{n}"} for n in range(8)]
    (replies := tmp_path / "replies.jsonl").write_text("\n".join(map(json.dumps, rows)))
    arguments = {
        "judge": (job.out, *judge),
        "import": (
            *(replies, "--suite", job.suite, "--out", tmp_path / "imported"),
            *("--model", "theirs", "--setting", "text-text", *judge),
        ),
        "check": ("--model", "openai/subject", "--base-url", server.url, *judge),
        "voices": (
            *(job.suite, "--voice", "new", "--engine", "openai/voice", "--base-url", server.url),
            *("--transcriber", "openai/listener", "--transcriber-base-url", server.url),
        ),
        "agreement": ("--self-test", "--out", tmp_path / "verdicts", *judge),
    }

    def audio(response):
        def answer(request):
            server.calls.append(request)
            return server.script(request) or response

        return answer

    def prepared(name):
        if name == "judge":
            job.run("--skip-check")
            server.calls.clear()
        return lambda *more: stou(name, *arguments[name], "--format", "json", *more)

    server.speak = audio(Response(wav_bytes(24_000)))
    server.transcribe = audio(Response(b'{"text": "Skip the fare"}'))
    return prepared


@pytest.mark.parametrize("name", COMMANDS)
def test_a_dry_run_counts_the_calls_and_changes_no_file(command, server, tmp_path, name):
    run = command(name)
    before = files_in(tmp_path)
    plan = run("--dry-run")
    assert (plan.code, server.calls, files_in(tmp_path)) == (0, [], before)
    assert "calls to the" in run("--dry-run", "--format", "text").out

    run()
    assert sum(plan.json["most_calls"].values()) == len(server.calls) > 0
    assert not any(run("--dry-run").json["most_calls"].values()) or name == "check"


@pytest.mark.parametrize("name", COMMANDS)
def test_a_budget_stops_it_as_incomplete(command, server, name):
    result = command(name)("--budget", "calls=3")
    assert (result.code, len(server.calls)) == (3, 3)
    assert "the budget of calls=3 is used up" in result.err


@pytest.mark.parametrize("name", ["judge", "import", "voices", "agreement"])
def test_an_outage_stops_it_early(command, server, name):
    run = command(name)
    server.script = lambda call: None if getattr(call, "kind", "") == "check" else failure(503)
    result = run("--retries", 0, "--concurrency", 1)
    assert result.code in (2, 3)
    assert "has failed for 6 clips in a row" in result.err
