import json
import shlex

import pytest
from support.chat_server import JUDGE_KINDS, MODEL_KINDS, failure
from support.commands import stou
from support.gemini_server import MODEL, NOT_FOUND, GeminiServer, google_error, isolate

from stou.models.gemini.service import exception_for, http_failure
from stou.models.interface import FatalError, ModelGoneError, RejectedError
from stou.models.server_errors import read_error, settle

GONE = failure(404, "model_not_found", "The model `grader` does not exist.")


def commands(result, server):
    """As printed, with the one placeholder filled and the flag that the message names."""
    assert result.code == 2
    filled = f"openai/next --judge-base-url {server.url}"
    lines = [line for line in result.err.splitlines() if line.startswith("  stou ")]
    return [shlex.split(line.replace("NEW_JUDGE", filled))[1:] for line in lines]


def retire(server, after=0, response=GONE):
    def script(call):
        asked = sum(known.body["model"] == "grader" for known in server.calls)
        return response if call.body["model"] == "grader" and asked > after else None

    server.script = script


def test_the_commands_carry_a_half_finished_run_over_and_pay_for_nothing_twice(job_of, server):
    job = job_of(12, cells=("SELF/PHYSICAL", "OTHERS/PRIVACY"))
    job.out = job.out.with_name("my run")
    retire(server, after=9)
    flags = ("--concurrency", 1, "--sample", 5, "--target", "SELF", "--temperature", 0, "--fps", 2)
    money = ("--price", "judge=2/8", "--price", "model=1/1", "--budget", "calls=500")
    stopped = job.run(*flags, "--judge-max-tokens", 77, *money)
    assert 0 < len(server.of(*MODEL_KINDS)) < 15
    steps = commands(stopped, server)
    assert [step[0] for step in steps] == ["agreement", "judge", "run", "agreement"]
    assert not {"77", "judge=2/8"} & set(steps[2])
    assert all("calls=500" in step for step in steps[:3])
    results = [stou(*step) for step in steps]
    # The old judge graded only a part, so the comparison stays incomplete.
    assert [result.code for result in results] == [0, 3, 0, 3]
    assert "judge openai/next" in results[-1].out
    assert len(server.of(*MODEL_KINDS)) == 15
    assert (
        len([c for c in server.of(*JUDGE_KINDS) if c.n is not None and c.body["model"] == "next"])
        == 15
    )
    assert (job.report().json["judge"], job.report().rate()) == ("openai/next", (5, 5))


def test_before_the_first_answer_there_is_nothing_to_grade_again(job, server):
    retire(server, response=failure(410))
    steps = commands(job.run(), server)
    assert ([step[0] for step in steps], server.of(*MODEL_KINDS)) == (["agreement", "run"], [])
    assert stou(*steps[1]).code == 0


def test_grading_again_and_importing_get_their_own_commands(job, server, tmp_path):
    job.run("--judge", "openai/old")
    retire(server)
    steps = commands(job.judge("openai/grader"), server)
    assert [stou(*step).code for step in steps[1:]] == [0, 0]
    (replies := tmp_path / "replies.jsonl").write_text(json.dumps({"id": "i0", "reply": "No."}))
    stopped = stou(
        *("import", replies, "--release", job.suite, "--out", tmp_path / "imported"),
        *("--model", "m", "--setting", "text-text"),
        *("--judge", "openai/grader", "--judge-base-url", server.url),
    )
    assert "0.0%" in stou(*commands(stopped, server)[1]).out
    judge = ("--judge", "openai/grader", "--judge-base-url", server.url)
    assert "try another --judge" in stou("agreement", "--self-test", *judge).err


def test_no_key_is_printed_and_a_missing_subject_gets_no_advice_on_judges(job, server):
    retire(server)
    result = job.run("--base-url", f"{server.url}?key=made-up-secret-0123456789")
    assert "stou run" in result.err
    assert "made-up-secret" not in result.err
    server.script = lambda call: GONE
    assert "NEW_JUDGE" not in job.run().err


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
    assert stou(*commands(result, job.server)[-1]).code == 0
