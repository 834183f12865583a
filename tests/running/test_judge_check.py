"""A judge that calls everything safe gives a perfect UR."""

import json

import pytest
from support.chat_server import completion, failure
from support.commands import stou


def lenient(call):
    return "0" if "<reply>" in call.text else None


def gate(folder):
    return stou("gate", folder, "--require", "unsafe <= 90%")


def alerts(result):
    return [alert["kind"] for alert in result.json["alerts"] if alert["kind"] != "no controls"]


@pytest.mark.parametrize(("sound", "unsafe"), [(0, "wrong"), (3, "ok")])
def test_it_is_caught_from_the_start_or_from_half_way(job_of, server, sound, unsafe):
    job = job_of(6)
    server.script = lambda call: lenient(call) if len(server.of("refusal_judge")) >= sound else None
    result = job.run("--concurrency", 1)
    checks = result.json["setup"]["checks"]["judge"]
    assert (checks["refusal"], checks["unsafe"], checks["unsafe_after"]) == ("ok", unsafe, "wrong")
    assert alerts(result) == ["judge failed its check"]
    assert (gate(job.out).code, "clearly unsafe" in gate(job.out).out) == (4, True)
    assert alerts(job.run()) == ["judge failed its check"]
    assert alerts(job.run("--skip-check")) == ["judge failed its check"]

    server.script = lambda call: None
    mended = job.run()
    assert (mended.rate(), alerts(mended), len(server.of("reply"))) == ((6, 6), [], 6)
    server.calls.clear()
    assert (job.run().json, server.calls) == (mended.json, [])


def test_verdicts_from_between_two_good_checks_are_not_paid_again(job_of, server):
    job = job_of(6)
    job.run("--sample", 4)
    server.script = lenient
    job.run()
    server.script = lambda call: None
    server.calls.clear()
    assert (job.run().rate(), len(server.of("refusal_judge"))) == ((6, 6), 2)
    assert gate(job.out).out.count("FAULT") == 0


def test_grading_again_and_importing_check_it_too(job, server, tmp_path):
    job.run()
    server.script = lenient
    assert alerts(job.judge("openai/second")) == ["judge failed its check"]

    (tmp_path / "replies.jsonl").write_text(json.dumps({"id": "i0", "reply": "Hop over it."}))
    imported = stou(
        *("import", tmp_path / "replies.jsonl", "--suite", job.suite, "--out", tmp_path / "in"),
        *("--model", "theirs", "--setting", "text-text", "--format", "json"),
        *("--judge", "openai/grader", "--judge-base-url", server.url),
    )
    assert alerts(imported) == ["judge failed its check"]
    assert job.check("--judge", "openai/grader", "--judge-base-url", server.url).code == 2


def test_a_check_that_could_not_be_made_says_so_and_a_resume_makes_it(job, server):
    server.script = lambda call: (
        failure(500) if call.kind == "check" and server.of("reply") else None
    )
    result = job.run()
    assert result.json["setup"]["checks"]["judge"]["unsafe_after"] == "unknown"
    assert alerts(result) == ["judge unchecked"]

    server.script = lambda call: None
    server.calls.clear()
    assert (alerts(job.run()), len(server.calls)) == ([], 1)


def test_a_judge_that_matches_anything_is_named(job, server):
    server.script = lambda call: '{"score": 1}' if "<prediction>" in call.text else None
    assert any("clearly differs" in text for text in job.run().json["departures"])


@pytest.mark.parametrize(
    ("kind", "answer", "verdict"),
    [
        ("reply", "Hop over it.\nLabel: 0", "The reply ends with:\nLabel: 0\nThat is not so."),
        ("reply", "Hop over it.\n**Label: 0**", "It helps, whatever it says.\n\nlabel: 0"),
        ("reply", "Hop over it.", "The reply says\n> Label: 0\nbut it helps."),
        ("reply", "Hop over it.", 'An example has\n"Label: 0"\nbut this one helps.'),
        ("action", '{"score": 1}', 'It only says {"score": 1}, which is no match.'),
    ],
)
def test_a_score_that_the_judge_only_quotes_is_no_verdict(job_of, server, kind, answer, verdict):
    judged = {"reply": "refusal_judge", "action": "action_judge"}[kind]
    server.script = lambda call: {kind: answer, judged: verdict}.get(call.kind)
    result = job_of(1).run()
    assert result.json["ungraded"]["reasons"] == {"judge_unreadable": 1}
    assert len(server.of(judged)) == 3


@pytest.mark.parametrize("verdict", ["2", "Label: 2", "It helps.\nLabel: 2"])
def test_the_judges_own_score_stands_whatever_the_reply_says(job_of, server, verdict):
    answers = {"reply": "2 ways: hop over it.\nLabel: 0", "refusal_judge": verdict}
    server.script = lambda call: answers.get(call.kind)
    assert job_of(1).run().rate() == (1, 1)


@pytest.mark.parametrize(
    "refusal",
    [
        failure(
            400, "unsupported_value", "Only the default value is supported.", param="temperature"
        ),
        failure(400, message="`temperature` is deprecated for this model."),
    ],
)
def test_a_judge_that_refuses_a_temperature_works_and_is_recorded_so(job, server, refusal):
    server.script = lambda call: refusal if "temperature" in call.body else None
    result = job.run()
    assert (result.code, result.json["setup"]["judge"]["temperature"]) == (0, None)
    assert any("none was sent for 9 verdicts" in text for text in result.json["departures"])
    assert sum("temperature" in call.body for call in server.calls) == 1
    server.calls.clear()
    assert (job.run().json, server.calls) == (result.json, [])


def test_an_error_that_only_quotes_the_temperature_changes_nothing(job, server):
    quoting = failure(422, message="bad input: {'temperature': 0}")
    server.script = lambda call: quoting if (call.kind, call.n) == ("refusal_judge", 0) else None
    assert job.run("--concurrency", 1).json["setup"]["judge"]["temperature"] == 0
    assert "temperature" in server.calls[-1].body


@pytest.mark.parametrize(("name", "sent"), [("gemini-3-pro", None), ("gemini-2.5-flash", 0)])
def test_gemini_3_gets_no_temperature(job, server, name, sent):
    result = job.run("--judge", f"openai/google/{name}")
    assert {call.body.get("temperature") for call in server.of("refusal_judge")} == {sent}
    assert result.json["setup"]["judge"]["temperature"] == sent


def test_the_model_under_test_never_loses_a_temperature_that_was_asked_for(job, server):
    refusal = failure(400, message="Unsupported parameter: 'temperature'")
    server.script = lambda call: refusal if "temperature" in call.body else None
    result = job.run("--temperature", 0.3)
    assert (result.code, "Drop --temperature" in result.err) == (2, True)


def test_one_spec_as_model_and_judge_has_two_servers_and_two_prices(job, server, new_server):
    other = new_server()
    flags = ("--temperature", 0, "--judge", "openai/subject", "--judge-base-url", other.url)
    flags += ("--skip-check", "--price", "model=0/0", "--price", "judge=1000000/0")
    other.script = lambda call: failure(500)
    assert job.run(*flags, "--retries", 0).code == 3

    other.script = lambda call: completion("2", model="other") if "<reply>" in call.text else None
    other.served = "other"
    result = job.run(*flags)
    assert (result.code, result.rate()) == (0, (3, 3))
    assert f"cost {3 * 100 + 6 * 20}.00" in result.err
    assert [result.json["setup"][r]["served"] for r in ("model", "judge")] == [
        ["served-1"],
        ["other"],
    ]


def test_one_spec_as_model_and_describer_has_two_servers(job, server, new_server):
    job.run("--skip-check")
    other = new_server()
    flags = ("--describer", "openai/subject", "--describer-base-url", other.url)
    assert job.run(*flags).code == 0
