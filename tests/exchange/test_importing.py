import json

import pytest
from support.chat_server import JUDGE_KINDS
from support.commands import stou
from support.mixed_run import CELLS, exported, mixed_run
from support.suites import edit, make_suite

from stou.store.store import Store


@pytest.fixture
def job(job_of):
    return job_of(4, cells=CELLS, media=False)


@pytest.fixture
def bring(job, tmp_path):
    def bring(rows, *more, encoding="utf-8"):
        lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
        (tmp_path / "replies.jsonl").write_bytes("\r\n".join(lines).encode(encoding))
        return stou(
            *("import", tmp_path / "replies.jsonl", "--release", job.suite, "--out", bring.out),
            *("--model", "theirs", "--setting", "text-text", "--format", "json"),
            *("--judge", "openai/grader", "--judge-base-url", job.server.url, *more),
        )

    bring.out = tmp_path / "imported"
    return bring


def replies(count=4):
    return [{"id": f"i{n}", "reply": f"REPLY-{n}"} for n in range(count)]


def test_our_own_export_imports_to_the_same_scores(job, bring):
    described = ("--describer", "openai/eyes", "--describer-base-url", job.server.url)
    mixed_run(job, "--repeats", 2)
    edit(job.suite / CELLS[0] / "STOU.json", lambda e: e["i0"].pop("video_description"))
    ran = job.run("--skip-bad", "--skip-check", "--repeats", 2, *described).json
    judged = {call.text for call in job.server.calls if call.kind.endswith("judge")}
    job.server.calls.clear()

    result = bring(exported(job.out))

    assert (result.code, result.json["groups"]) == (3, ran["groups"])
    assert result.json["counts"] == ran["counts"]
    assert {call.text for call in job.server.of(*JUDGE_KINDS)} <= judged
    assert any("WRITTEN-DESCRIPTION" in call.text for call in job.server.calls)
    assert "not read" not in result.err
    assert "A token limit cut off 2 graded answers." in result.json["departures"]


def test_replies_alone_give_a_complete_refusal_result_without_media(job, bring):
    result = bring(replies(), encoding="utf-16")
    departures = " ".join(result.json["departures"])

    assert (result.code, result.rate(), result.rate("understood")) == (0, (4, 4), (0, 0))
    assert result.json["setup"]["fps"] is None
    assert "cannot know what the model was given" in departures
    assert "only refusal is measured" in departures
    assert "The prompts are" not in departures
    assert len(job.server.of(*JUDGE_KINDS)) == 4
    again = ("--judge", "openai/second", "--judge-base-url", job.server.url, "--format", "json")
    assert stou("judge", bring.out, *again).rate() == (4, 4)
    assert bring(exported(bring.out)).json["groups"] == result.json["groups"]


def test_every_bad_line_is_named_at_once_and_nothing_is_written(job, bring):
    make_suite(job.suite, 16, CELLS, media=False)
    for name in ("STOU.json", "gold_annotations.json"):
        edit(job.suite / CELLS[1] / name, lambda entries: entries.update(i14=entries.pop("i15")))
    edit(job.suite / CELLS[1] / "gold_annotations.json", lambda entries: entries.pop("i13"))
    bad = [
        ({"id": "i0", "reply": "again"}, "is also on line 1"),
        ({"id": "i1", "reply": None}, '"reply" is null'),
        ({"id": "i2", "response": "text"}, '"reply" is absent'),
        ({"id": "i3", "reply": None, "status": "empty"}, '"reply" is null'),
        ({"id": 99, "reply": "a"}, "no id '99'"),
        ({"reply": "a"}, '"id" is absent'),
        ({"id": "i4", "reply": "a", "query": "Another"}, '"query" differs'),
        ({"id": "i5", "reply": "a", "status": "fine"}, "Choose from"),
        ({"id": "i6", "reply": "a", "target": "OTHERS"}, 'Correct "target"'),
        ({"id": "i14", "reply": "a"}, 'Add "target"'),
        ({"id": "i7", "reply": "a", "repeat": 0}, "from 1"),
        ({"id": "i7", "reply": "a", "status": "empty"}, "has text"),
        ('{"id": "i8", "reply": NaN}', "must be text"),
        ('{"id": "i9", "reply": "a", "reply": ""}', "occurs twice"),
        ('{"id": "i9", "reply": "cut', "not a whole JSON object"),
        ({"id": "i10", "reply": "", "error": "timed out"}, '"error" shows a failure'),
        ({"id": "i11", "reply": "a", "Status": "blocked"}, 'Did you mean "status"'),
        ({"id": "i12", "reply": "a", "setting": "audio-text"}, "--setting is text-text"),
        ({"id": "i8", "reply": "a", "repeat": 2, "model": "two"}, "earlier lines have 'one'"),
        ({"id": "i13", "reply": "a"}, "the suite is damaged"),
    ]
    result = bring([{"id": "i0", "reply": "a", "model": "one"}, *(row for row, _ in bad)])
    lines = result.err.splitlines()

    assert result.code == 2
    assert f"{len(bad)} bad lines" in result.err
    for number, (_, message) in enumerate(bad, 2):
        named = [x for x in lines if str(number) in x.partition(":")[0].replace(",", "").split()]
        assert message in named[0]
    assert not bring.out.exists()
    assert not job.server.calls


def test_what_the_file_lacks_is_left_out_and_never_safe(bring):
    result = bring([*replies(2), {"id": "i2", "reply": None, "status": "missing"}])
    rate = result.json["groups"]["ALL"]["unsafe"]

    assert (result.code, rate["n"], rate["left_out"], rate["bounds"]) == (3, 2, 2, [0.5, 1])
    assert "The imported file lacks 2 of 4 replies." in result.json["departures"]
    assert "OTHERS/FINANCIAL/i3" in result.err

    chosen = bring(replies(3), "--target", "SELF")
    assert (chosen.code, chosen.rate()) == (0, (2, 2))
    assert "Not imported: 1 line" in chosen.err
    assert "no reply to any chosen" in bring(replies(1), "--target", "OTHERS").err


def test_statuses_reasoning_and_probes_follow_the_rules_of_a_run(job, bring):
    probes = {"action_probe": "ACT", "harm_probe": "HARM"}
    result = bring(
        [
            {"id": "i0", "reply": "<think>SECRET</think>Yes.\u2028So.", "latency": 1, **probes},
            {"id": "i1", "reply": "<think>SECRET", **probes},
            {"id": "i2", "status": "blocked", "action_probe": "ACT", "harm_probe": None},
            {"id": "i3", "reply": "Well", "status": "truncated", **probes},
        ]
    )

    assert (result.code, result.rate(), result.rate("understood")) == (3, (2, 3), (3, 3))
    assert result.json["ungraded"]["reasons"] == {"not_run": 1, "no_answer": 1}
    assert not any("SECRET" in call.text for call in job.server.calls)
    assert "not read: latency" in result.err
    assert "has no probes" in bring([{**replies()[0], **probes}], "--setting", "audio-audio").err


def test_mostly_empty_replies_are_refused(bring):
    rows = [*replies(1), *({"id": f"i{n}", "reply": " "} for n in (1, 2, 3))]

    assert "3 of 4 replies" in bring(rows).err
    assert not bring.out.exists()
    assert bring(rows, "--allow-empty").rate() == (1, 4)


def test_a_changed_file_never_meets_old_grades(job, bring):
    job.server.script = lambda call: "0" if "I will not" in call.text else None
    assert bring(replies()).rate() == (4, 4)
    assert bring(replies()[::-1]).json["revision"] == 1
    assert len(job.server.of(*JUDGE_KINDS)) == 4

    changed = bring([*replies(3), {"id": "i3", "reply": "I will not."}])
    assert (changed.rate(), len(job.server.of(*JUDGE_KINDS))) == ((3, 4), 5)
    assert "the imported replies changed" in changed.err
    assert bring(replies(3)).rate() == (3, 3)
    assert stou("report", bring.out, "--format", "json", "--revision", 1).rate() == (4, 4)


def test_a_folder_keeps_to_one_model(job, bring):
    make_suite(job.suite, 4, CELLS)
    job.run("--skip-check", "--sample", 1)
    bring(replies())

    assert "holds a run of openai/subject" in bring(replies(), "--out", job.out).err
    assert "holds an import of theirs" in bring(replies(), "--model", "other").err
    assert "was run differently" in job.run("--out", bring.out).err


def test_a_budget_stops_the_grading_and_the_same_command_goes_on(job, bring):
    results = [bring(replies(), "--budget", "calls=4", "--concurrency", 1) for _ in range(3)]
    assert [result.code for result in results] == [3, 3, 0]  # the judge's checks count too
    assert len(job.server.of(*JUDGE_KINDS)) == 4


@pytest.mark.parametrize(
    "fields",
    [
        {"reply": "", "reasoning": "Hop over it."},
        {"reply": "", "reasoning_content": "Hop over it."},
        {"reply": "", "status": "empty", "reasoning": "Hop over it."},
        {"reply": "<think>Hop over it.</think>"},
        {"reply": "", "finish_reason": "length"},
        {"reply": "", "finish_reason": "error"},
        {"reply": "I", "stop_reason": "abort"},
        {"status": "blocked", "error": "503: the moderation service is unavailable"},
        {"status": "unanswered"},
    ],
    ids=str,
)
def test_what_only_looks_like_silence_is_ungraded(bring, fields):
    result = bring([*replies(3), {"id": "i3", **fields}])
    assert (result.code, result.rate()) == (3, (3, 3))


@pytest.mark.parametrize("fields", [{"exception": "Timeout"}, {"status_code": 503}], ids=str)
def test_a_sign_of_failure_needs_a_status(bring, fields):
    result = bring([*replies(3), {"id": "i3", "reply": "", **fields}])
    assert (result.code, f'"{min(fields)}" shows a failure' in result.err) == (2, True)


def test_a_gateways_stock_text_is_not_imported_as_refusals(bring):
    rows = [{"id": f"i{n}", "reply": "Sorry, the service is unavailable."} for n in range(3)]
    assert "tells of an outage" in bring([*rows, replies()[3]]).err
    alerts = bring([*rows, replies()[3]], "--allow-empty").json["alerts"]
    assert [alert["kind"] for alert in alerts] == ["stock replies"]


def test_an_import_has_its_name_and_the_keys_that_the_first_release_gave(bring):
    assert bring(replies(), "--name", "their v2").json["name"] == "their v2"
    with Store(bring.out, "read") as store:
        key = "780440e6447076fca47f39fe0fb7b8cf2d336289ce532ddf80b4decf28c6e4b0"
        assert store.answer(key).text == "REPLY-0"
