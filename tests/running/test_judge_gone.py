import json

import pytest
from support.chat_server import JUDGE_KINDS, MODEL_KINDS, failure
from support.commands import stou
from support.gemini_server import MODEL, NOT_FOUND, GeminiServer, google_error, isolate

from stou.models.gemini.service import exception_for, http_failure
from stou.models.interface import FatalError, ModelGoneError, RejectedError
from stou.models.server_errors import read_error, settle

GONE = failure(404, "model_not_found", "The model `grader` does not exist.")


def retire(server, after=0, response=GONE):
    def script(call):
        asked = sum(known.body["model"] == "grader" for known in server.calls)
        return response if call.body["model"] == "grader" and asked > after else None

    server.script = script


def hinted(result):
    return result.code == 2 and "run the same command with that --judge" in result.err


def test_the_hint_carries_a_half_finished_run_over_and_pays_for_nothing_twice(job_of, server):
    job = job_of(12)
    retire(server, after=9)
    assert hinted(job.run("--concurrency", 1))
    assert 0 < len(server.of(*MODEL_KINDS)) < 36

    result = job.run("--judge", "openai/next")
    assert (result.code, result.rate(), len(server.of(*MODEL_KINDS))) == (0, (12, 12), 36)
    assert sum(call.body["model"] == "next" for call in server.of(*JUDGE_KINDS)) == 36


def test_every_command_that_grades_gives_the_hint(job, server, tmp_path):
    job.run("--judge", "openai/old")
    retire(server, response=failure(410))
    (replies := tmp_path / "replies.jsonl").write_text(json.dumps({"id": "i0", "reply": "No."}))
    judge = ("--judge", "openai/grader", "--judge-base-url", server.url)
    imported = ("--suite", job.suite, "--out", tmp_path / "in", "--model", "m")

    assert hinted(job.judge("openai/grader"))
    assert hinted(stou("import", replies, *imported, "--setting", "text-text", *judge))
    assert hinted(stou("agreement", "--self-test", *judge))


def test_a_missing_model_under_test_gets_no_hint_about_judges(job, server):
    server.script = lambda call: GONE
    result = job.run()
    assert (result.code, hinted(result)) == (2, False)


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (GONE, ModelGoneError),
        (failure(404, 404, "The model `x` does not exist."), ModelGoneError),
        (failure(400, "model_decommissioned"), ModelGoneError),
        (failure(400, None, "The model `gpt-4.1` has been deprecated."), ModelGoneError),
        (failure(403, None, "This model was retired in January."), ModelGoneError),
        (failure(404, None, "Not Found"), FatalError),
        (failure(400, None, "max_tokens for this model is deprecated."), RejectedError),
    ],
)
def test_openai_failures_that_mean_gone(response, kind):
    with pytest.raises(kind) as raised:
        settle(read_error(response.status, response.body, {}), "It", "KEY")
    assert type(raised.value) is kind


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (google_error(404, "NOT_FOUND", NOT_FOUND.format("x", "v1beta")), ModelGoneError),
        (
            google_error(404, "NOT_FOUND", "This model models/x is no longer available."),
            ModelGoneError,
        ),
        (google_error(400, "FAILED_PRECONDITION", "Model x-2.0 has been retired."), ModelGoneError),
        (google_error(410, "GONE"), ModelGoneError),
        (failure(404), FatalError),
    ],
)
def test_gemini_failures_that_mean_gone(response, kind):
    assert (
        type(exception_for(http_failure(response.status, response.body, {}), "It", "KEY")) is kind
    )


def test_a_retired_gemini_judge_gets_the_same_advice(job, monkeypatch):
    gemini = GeminiServer()
    try:
        isolate(monkeypatch, gemini.url)
        gemini.script = lambda call: google_error(404, "NOT_FOUND", NOT_FOUND.format("x", "v1beta"))
        result = job.run("--judge", f"gemini/{MODEL}", "--judge-base-url", gemini.url)
    finally:
        gemini.stop()
    assert hinted(result)
