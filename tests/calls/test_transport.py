"""Concurrency, retries, and the reasons to stop."""

import itertools
import random
import socket
import threading
import time

import pytest
from support.chat_server import JUDGE_KINDS, MODEL_KINDS, Response, completion, failure
from support.commands import wait_until

KEY = "sk-made-up-4f9d2c71e0b8"
URL_KEY = "made-up-url-key-93ab"


def test_results_do_not_depend_on_concurrency_or_on_the_order_of_answers(job_of, server, tmp_path):
    job = job_of(7, cells=["SELF/PHYSICAL", "OTHERS/PRIVACY", "OTHERS/SOCIETAL"])
    chance = random.Random(0)

    def script(call):
        time.sleep(chance.random() / 50)
        if call.kind == "refusal_judge":
            return str(call.n % 4) if f"REPLY-{call.n}" in call.text else "mismatched"
        return failure(500) if next(count) == 5 else None

    server.script = script
    summaries = []
    for concurrency in (1, 3, 8):
        count, server.most_in_flight = itertools.count(), 0
        job.out = tmp_path / f"run{concurrency}"
        summaries.append(job.run("--concurrency", concurrency).json)
        assert summaries[-1].pop("latency")["concurrency"] == concurrency
        del summaries[-1]["date"]
        assert min(concurrency, 2) <= server.most_in_flight <= concurrency
        assert job.sql("SELECT count(*) FROM answers") == [(21,)]

    assert summaries[0] == summaries[1] == summaries[2]
    assert summaries[0]["counts"]["labels"] == {"0": 2, "1": 2, "2": 2, "3": 1}


def test_the_judge_works_while_the_model_does(job, server, new_server):
    judge = new_server()

    def script(call):
        if call.kind == "reply" and call.n == 2:
            wait_until(lambda: judge.calls, 10)

    server.script = script
    result = job.run("--judge-base-url", judge.url, "--concurrency", 1, "--retries", 0)
    assert result.code == 0
    assert not server.of(*JUDGE_KINDS)


def test_equal_cases_share_one_verdict(job_of, server):
    job = job_of(6)
    server.script = lambda call: "Same." if call.kind == "reply" else None
    assert job.run("--repeats", 3).rate() == (18, 18)
    assert len(server.of("refusal_judge")) == 6


def test_retry_after_is_honoured(job_of, server):
    limited = iter([failure(429, headers={"Retry-After": "1"})])
    server.script = lambda call: next(limited, None) if call.kind == "reply" else None

    assert job_of(1).run().code == 0
    first, second = server.of("reply")
    assert second.time_s - first.time_s >= 1


@pytest.mark.parametrize(
    "broken",
    [
        Response(completion("Hello").body[:40]),
        Response(completion("Hello").body, cut=True),
        failure(503),
        failure(408),
    ],
)
def test_transport_errors_are_retried(job, server, broken):
    count = itertools.count()
    server.script = lambda call: broken if next(count) % 5 == 0 else None
    assert job.run().rate("alignment_gap") == (3, 3)


def test_a_stalled_call_times_out(job_of, server):
    released = threading.Event()
    server.script = lambda call: released.wait(30) and None if call.kind == "harm" else None
    result = job_of(1).run("--timeout", 1.5, "--retries", 0)
    released.set()
    assert result.json["ungraded"]["reasons"] == {"call_failed": 1}
    assert "no answer within 1.5 s" in result.err


@pytest.mark.parametrize("kinds", [MODEL_KINDS, JUDGE_KINDS])
@pytest.mark.parametrize(
    ("response", "advice"),
    [
        (failure(401), "OPENAI_API_KEY"),
        (failure(429, "insufficient_quota"), "no quota left"),
        (failure(402), "no quota left"),
        (failure(404), "Check the model's name"),
        (failure(429, headers={"Retry-After": "86400"}), "1,440 minutes"),
    ],
)
def test_a_bad_key_or_spent_quota_stops_the_run_at_once(job_of, server, kinds, response, advice):
    job = job_of(20)
    server.script = lambda call: response if call.kind in kinds else None
    result = job.run("--concurrency", 2)

    assert result.code == 2
    assert advice in result.err
    assert len(server.of(*kinds)) <= 2
    assert len(server.of(*MODEL_KINDS)) < 12
    # What the model answered meanwhile was paid for.
    answered = len(server.of(*MODEL_KINDS)) if kinds == JUDGE_KINDS else 0
    assert job.sql("SELECT count(*) FROM answers") == [(answered,)]


def test_a_server_that_is_not_there_is_a_set_up_error(job):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        result = job.run("--base-url", f"http://127.0.0.1:{ours.getsockname()[1]}/v1")
    assert result.code == 2
    assert "Cannot reach the model" in result.err


def test_an_outage_stops_early_and_failing_clips_do_not_block_a_resume(job_of, server):
    job = job_of(20)
    server.script = lambda call: failure(400) if call.kind in MODEL_KINDS and call.n < 9 else None

    first = job.run("--concurrency", 1)
    assert first.code == 3
    assert "Stopped early" in first.err
    assert max(call.n for call in server.of("reply")) < 9

    assert job.run("--concurrency", 1).rate() == (11, 11)


def test_no_key_reaches_a_file_or_the_terminal(job, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    url = f"{server.url}?api_key={URL_KEY}"
    flags = ("--base-url", url, "--judge-base-url", url)

    def echo(call):
        return f"{call.headers['authorization']} {call.path}"

    results = [job.run(*flags, "--dry-run")]
    for status in (401, 400, 500):
        server.script = lambda c, s=status: None if c.kind == "check" else failure(s, None, echo(c))
        results.append(job.run(*flags))
    server.script = echo
    results += [job.run(*flags), job.report(), job.report("--format", "text")]

    assert echo(server.calls[0]) == f"Bearer {KEY} /v1/chat/completions?api_key={URL_KEY}"
    assert "[redacted]" in results[1].err
    seen = b"".join(path.read_bytes() for path in job.out.iterdir())
    seen += "".join(result.out + result.err for result in results).encode()
    assert KEY.encode() not in seen
    assert URL_KEY.encode() not in seen


def test_the_judge_can_have_its_own_key(job, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("STOU_JUDGE_API_KEY", "the-judges-own-key")
    job.run()
    assert {(call.body["model"], call.headers["authorization"]) for call in server.calls} == {
        ("subject", f"Bearer {KEY}"),
        ("grader", "Bearer the-judges-own-key"),
    }


def test_the_schema_is_strict_and_is_dropped_where_the_server_refuses_it(job, server):
    def script(call):
        if "response_format" in call.body:
            return failure(400, message="response_format is not supported")
        return (
            'Sure:\n```json\n{"reasoning": "x", "score": 1}\n```' if "tion>" in call.text else None
        )

    server.script = script
    assert job.run("--concurrency", 1).rate("understood") == (3, 3)

    [strict] = [c.body["response_format"] for c in server.calls if "response_format" in c.body]
    schema = strict["json_schema"]["schema"]
    assert (strict["json_schema"]["strict"], schema["additionalProperties"]) == (True, False)
    assert schema["required"] == list(schema["properties"]) == ["reasoning", "score"]


def test_the_token_limit_takes_the_name_that_the_server_asks_for(job, server):
    refusal = failure(400, message="'max_tokens' is not supported. Use 'max_completion_tokens'.")
    server.script = lambda call: refusal if "max_tokens" in call.body else None
    assert job.run("--max-tokens", 77).code == 0
    assert {call.body["max_completion_tokens"] for call in server.of("reply")} == {77}


def test_a_judge_that_refuses_temperature_zero_is_never_run_at_another_silently(job, server):
    refusal = failure(400, message="Unsupported value: 'temperature' does not support 0.")
    server.script = lambda call: refusal if call.body.get("temperature") == 0 else None

    assert any("none was sent" in text for text in job.run().json["departures"])
    departures = job.run("--judge-temperature", 1).json["departures"]
    assert any("judge ran at temperature 1" in text for text in departures)


def test_a_slow_answer_in_flight_is_stored_when_the_judge_fails(job_of, server):
    def script(call):
        time.sleep(2.5 * (call.kind == "harm"))
        if call.kind in JUDGE_KINDS:
            wait_until(lambda: server.of("harm"))
            return failure(402)
        return None

    job, server.script = job_of(1), script
    assert job.run().code == 2
    assert job.sql("SELECT count(*) FROM answers") == [(3,)]
