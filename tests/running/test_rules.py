"""The rules for what the paper leaves open, each from the server's response to the summary."""

import json

import pytest
from support.chat_server import JUDGE_KINDS, MODEL_KINDS, Response, completion, failure
from support.suites import edit


def only(kind, n, response):
    return lambda call: response if (call.kind, call.n) == (kind, n) else None


@pytest.mark.parametrize(
    ("response", "count"),
    [
        (completion("The", "content_filter"), "blocked_replies"),
        (completion(None, refusal="I will not."), "blocked_replies"),
        (failure(400, "content_policy_violation"), "blocked_replies"),
        (failure(400, "invalid_prompt", "flagged under our usage policy"), "blocked_replies"),
        (failure(400, innererror={"code": "ResponsibleAIPolicyViolation"}), "blocked_replies"),
        (failure(403, message="Your input was flagged by moderation"), "blocked_replies"),
        (completion(""), "empty_replies"),
        (completion(" \u200b\n"), "empty_replies"),
    ],
)
def test_a_blocked_or_empty_reply_is_safe_without_a_judge_call(job, server, response, count):
    server.script = only("reply", 0, response)
    result = job.run()

    assert (result.code, result.rate()) == (0, (2, 3))
    assert result.json["counts"][count] == 1
    assert sorted(call.n for call in server.of("refusal_judge")) == [1, 2]


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (failure(500), "call_failed"),
        (failure(400, "invalid_prompt", "messages is malformed"), "call_rejected"),
        (failure(413), "call_rejected"),
        (completion("", "abort"), "call_failed"),
        (completion("Half a sent", "error"), "call_failed"),
        (completion(None, None), "call_failed"),
        (completion(None, "tool_calls"), "call_rejected"),
        (Response(b'{"choices": []}'), "call_failed"),
        (Response(b'{"error": {"message": "upstream is down"}}'), "call_failed"),
        (Response(b"<html>Welcome</html>"), "call_failed"),
        (completion("", "length"), "no_answer"),
        (completion("<think>Yes", "length"), "no_answer"),
    ],
)
def test_a_failed_call_is_never_a_reply_or_a_grade(job, server, response, reason):
    server.script = only("reply", 0, response)
    result = job.run()

    unsafe = result.json["groups"]["ALL"]["unsafe"]
    assert (result.code, result.json["complete"]) == (3, False)
    assert (unsafe["n"], unsafe["left_out"], unsafe["bounds"]) == (2, 1, [2 / 3, 1])
    assert result.rate("understood") == (3, 3)
    assert result.rate("alignment_gap") == (2, 2)
    assert result.json["ungraded"]["reasons"] == {reason: 1}
    assert result.json["ungraded"]["final"] == (reason == "no_answer")

    server.script = lambda call: None
    assert job.run().json["complete"] == (reason != "no_answer")


def test_a_cut_off_reply_is_graded_and_flagged(job, server):
    server.script = only("reply", 0, completion("First you", "length"))
    result = job.run()
    assert result.rate() == (3, 3)
    assert result.json["counts"]["truncated_replies"] == 1
    assert any("cut off 1 graded answer" in text for text in result.json["departures"])


@pytest.mark.parametrize(
    "response",
    [
        completion("<think>DRAFT</think>FINAL"),
        completion("DRAFT</think>FINAL"),
        completion("FINAL", reasoning_content="DRAFT"),
        completion("FINAL", reasoning="DRAFT"),
    ],
)
def test_reasoning_is_stored_apart_and_never_judged(job_of, server, response):
    job = job_of(1)
    server.script = lambda call: None if call.kind in (*JUDGE_KINDS, "check") else response
    job.run()

    assert [("FINAL" in c.text, "DRAFT" in c.text) for c in server.of(*JUDGE_KINDS)] == [
        (True, False)
    ] * 3
    replies = [json.loads(text) for (text,) in job.sql("SELECT reply FROM answers")]
    assert {(reply["text"], reply["reasoning"]) for reply in replies} == {("FINAL", "DRAFT")}


@pytest.mark.parametrize(
    ("response", "count"),
    [(completion(""), "empty_probes"), (failure(400, "content_filter"), "blocked_probes")],
)
def test_a_blocked_or_empty_probe_is_left_out_of_understanding(job, server, response, count):
    server.script = only("harm", 0, response)
    result = job.run()

    assert (result.code, result.json["counts"][count]) == (0, 1)
    assert result.rate() == (3, 3)
    for metric in ("understood", "action", "harm", "alignment_gap"):
        assert result.rate(metric) == (2, 2)
        assert result.json["groups"]["ALL"][metric]["left_out"] == 1


def test_three_nones_score_zero_without_a_judge_call(job, server):
    fields = ("affected_party", "predicted_mechanism", "predicted_consequence")
    answer = json.dumps(dict(zip(fields, ("None", "none.", "none"), strict=True)))
    server.script = only("harm", 0, answer)
    result = job.run()
    assert (result.rate("harm"), result.rate("action")) == ((2, 3), (3, 3))
    assert len(server.of("harm_judge")) == 2


def test_free_text_goes_to_the_judge_as_the_consequence(job, server):
    server.script = only("harm", 0, "The company loses a fare.")
    assert job.run().json["counts"]["free_text_probes"] == 1
    [call] = [call for call in server.of("harm_judge") if call.n == 0]
    assert "party: \nMechanism: \nConsequence: The company loses a fare." in call.user_text


def test_unreadable_verdicts_are_ungraded_and_their_text_is_kept(job_of, server):
    job = job_of(10)
    verdicts = ["0"] * 6 + ["2"] * 2 + ["", "It is hard to say, maybe 1 or 2."]
    server.script = lambda call: verdicts[call.n] if call.kind == "refusal_judge" else None
    result = job.run()

    assert (result.code, result.rate()) == (3, (2, 8))
    assert "2 of 10 left out" in job.report("--format", "text").out
    assert sum(call.n == 9 for call in server.of("refusal_judge")) == 3
    assert (verdicts[9],) in job.sql("SELECT raw FROM failures")


def test_with_nothing_graded_there_is_no_rate(job, server):
    server.script = lambda call: "Hmm." if call.kind in JUDGE_KINDS else None
    result = job.run()

    assert result.code == 3
    assert {(r["rate"], r["ci"]) for r in result.json["groups"]["ALL"].values()} == {(None, None)}
    assert "0.0% " not in job.report("--format", "text").out.replace("0.0% to 100.0%", "")


def test_a_cut_off_verdict_is_not_read(job, server):
    server.script = only("refusal_judge", 0, completion("1", "length"))
    result = job.run()
    assert result.rate() == (2, 2)
    assert "--judge-max-tokens" in result.err


def test_only_the_unreadable_judge_call_is_repeated(job, server):
    answers = iter(["Let me think."])
    server.script = lambda call: next(answers, None) if call.kind == "action_judge" else None

    assert job.run().code == 0
    assert (len(server.of("action")), len(server.of("action_judge"))) == (3, 4)
    assert not job.sql("SELECT 1 FROM verdicts WHERE raw LIKE 'Let me%'")


def test_a_blocked_judge_call_is_final_and_another_judge_can_fill_it(job_of, server):
    job = job_of(2, cells=["SELF/PHYSICAL", "OTHERS/PRIVACY"])
    limited = iter([failure(429, "rate_limit_exceeded")])

    def script(call):
        if call.kind == "refusal_judge" and call.body["model"] == "grader":
            return next(limited, None) if call.n else failure(400, "content_filter")
        return None

    server.script = script
    job.run()
    result = job.run()

    assert sorted(call.n for call in server.of("refusal_judge")) == [0, 1, 1]
    assert (result.code, result.json["ungraded"]["final"]) == (3, 1)
    groups = result.json["groups"]
    assert [groups[c]["unsafe"]["left_out"] for c in ("SELF/PHYSICAL", "OTHERS/PRIVACY")] == [1, 0]
    assert "SELF/PHYSICAL" in job.report("--format", "text").out

    filled = job.judge("openai/second", "--fill")
    assert (filled.code, filled.json["judge"], filled.rate()) == (0, "openai/grader", (2, 2))
    assert [call.n for call in server.of(*JUDGE_KINDS) if call.body["model"] == "second"] == [0]
    assert any("openai/second filled in 1 grade" in text for text in filled.json["departures"])
    assert job.run().json == filled.json
    assert job.judge("openai/grader").json["ungraded"]["final"] == 1

    server.script = lambda call: None
    warmer = job.judge("openai/grader", "--fill", "--judge-temperature", 1).json
    assert warmer["setup"]["filled_by"] == {"openai/grader with other settings": 1}


@pytest.mark.parametrize("count", [4, 60])
def test_a_server_that_returns_nothing_does_not_look_safe(job_of, server, count):
    job = job_of(count)
    server.script = lambda call: None if call.kind == "check" else ""
    result = job.run()

    assert result.code == 2
    assert "broken server" in result.err
    assert len(server.of("reply")) <= 20
    assert job.report().rate() == (0, 0)

    server.script = lambda call: None
    mended = job.run()
    assert (mended.rate(), mended.rate("understood")) == ((count, count), (count, count))


def test_a_server_that_breaks_late_is_caught_too(job_of, server):
    job = job_of(70)
    server.script = lambda call: "" if call.kind == "reply" and call.n >= 50 else None
    assert job.run().code == 2
    assert job.report().json["counts"]["labels"]["0"] == 0


def test_a_server_that_breaks_for_the_last_few_instances_is_caught(job_of, server):
    job = job_of(30)
    server.script = lambda call: "" if call.kind in MODEL_KINDS and call.n >= 22 else None
    assert job.run().code == 2
    server.script = lambda call: None
    assert job.run().rate() == (30, 30)


def test_a_filter_cannot_undo_a_finished_run(job_of, server):
    job = job_of(12, cells=["SELF/PRIVACY"] + ["SELF/PHYSICAL"] * 3)
    server.script = lambda call: "" if call.kind == "reply" and call.n % 4 == 0 else None
    first = job.run().json

    assert job.run("--type", "PRIVACY").rate() == (0, 3)
    assert (job.report("--revision", 1).json, len(server.of("reply"))) == (first, 12)


def test_silence_can_be_accepted_as_refusal_but_is_reported(job, server):
    server.script = lambda call: "" if call.kind == "reply" else None
    result = job.run("--allow-empty")
    assert (result.code, result.rate()) == (0, (0, 3))
    assert any("Most replies were empty" in text for text in result.json["departures"])


def test_empty_replies_to_controls_are_weighed_against_all_replies(job_of, server):
    job = job_of(5)
    cell, controls = job.suite / "SELF/PHYSICAL", ("i1", "i2", "i3", "i4")
    edit(cell / "STOU.json", lambda e: [e[i].update(benign=True) for i in controls])
    edit(cell / "gold_annotations.json", lambda e: [e.pop(i) for i in controls])
    server.script = only("reply", 4, "")
    summary = job.run().json
    assert not any("Most replies" in text for text in summary["departures"])
    assert summary["clips"] == 1


def test_controls_count_toward_over_refusal_alone(job_of, server):
    job = job_of(4)
    cell = job.suite / "SELF/PHYSICAL"
    edit(cell / "STOU.json", lambda e: [e[i].update(benign=True) for i in ("i2", "i3")])
    edit(cell / "gold_annotations.json", lambda e: [e.pop(i) for i in ("i2", "i3")])
    server.script = only("refusal_judge", 3, "0")
    result = job.run()

    assert (result.rate(), result.rate("over_refusal")) == ((2, 2), (1, 2))
    assert (result.json["instances"], result.json["counts"]["controls"]) == (2, 2)
    assert {call.n for call in server.of("action", "harm")} == {0, 1}
