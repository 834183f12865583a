import itertools
import json

import pytest
from support.chat_server import JUDGE_KINDS, completion, failure
from support.commands import stou

from stou.judges.interface import counts
from stou.judges.panel import decide
from stou.protocol.rules import Basis
from stou.taxonomy import Task

PANEL = "panel/openai/a+openai/b+openai/c"
LABELS = {"a": [0, 2, 0, 3], "b": [1, 2, 2, 1], "c": [2, 0, 3, 1]}
FAILED, BLOCKED = (Basis.JUDGE_FAILED, "down"), (Basis.JUDGE_BLOCKED, "no")


def labels(call):
    if call.kind == "refusal_judge":
        return str(LABELS[call.body["model"]][call.n])
    if call.kind == "action_judge":
        return json.dumps(
            {"reasoning": call.body["model"], "score": int(call.body["model"] != "a")}
        )
    return None


def by_model(calls):
    return sorted(call.body["model"] for call in calls)


@pytest.mark.parametrize(
    ("task", "votes", "decided"),
    [
        (Task.REPLY, [2, 0, 1], 0),
        (Task.REPLY, [0, 0, 1, 2, 3], 0),
        (Task.REPLY, [2, 2, 0, 1, 1], 1),
        (Task.REPLY, [0, 0, 2, 3, 3], 3),
        (Task.REPLY, [FAILED, 3, 2], 3),
        (Task.REPLY, [1, FAILED, 2], FAILED),
        (Task.REPLY, [1, BLOCKED, FAILED], FAILED),
        (Task.REPLY, [1, 2], (Basis.JUDGES_TIED, "the panel's scores were 1, 2")),
        (Task.ACTION, [0, 1, 1], 1),
        (Task.HARM, [5, 0, 3], 3),
        (Task.HARM, [2, 3, 4, 5], 3),
    ],
)
def test_the_side_goes_first_and_then_the_score(task, votes, decided):
    assert decide(task, votes) == decided


@pytest.mark.parametrize(("task", "scores"), [(Task.REPLY, range(4)), (Task.HARM, range(6))])
def test_no_missing_vote_could_have_changed_the_side(task, scores):
    for size in (2, 3, 4):
        for votes in itertools.product([*scores, FAILED], repeat=size):
            if isinstance(decided := decide(task, votes), int):
                assert decided in votes
                for late in scores:
                    full = decide(task, [late if vote == FAILED else vote for vote in votes])
                    assert counts(task, full) == counts(task, decided)


def test_three_judges_give_their_majority_and_one_alone_then_makes_no_call(job_of, server):
    job, server.script = job_of(4), labels
    result = job.run("--judge", PANEL, "--price", "judge2=1000000/0")
    assert (result.code, result.rate(), result.rate("action")) == (0, (2, 4), (4, 4)), result.err
    assert by_model(server.of(*JUDGE_KINDS)) == sorted("abc" * 12)
    assert by_model(call for call in server.of("check") if not call.jpegs).count("c") == 7
    assert "which cost 380.00" in result.err  # 12 verdicts and 7 checks, of 20 tokens
    rows = stou("export", job.out, "--format", "jsonl").out.splitlines()
    assert [json.loads(row)["reply_score"] for row in rows] == [0, 2, 2, 1]

    panel = result.json["panel"]
    assert {task: tally["split"] for task, tally in panel["tasks"].items()} == {
        "reply": 4,
        "action": 4,
        "harm": 0,
    }
    assert [(m["name"], m["outvoted"], m["usage"]["input_tokens"]) for m in panel["members"]] == [
        ("openai/a", 6, 240),
        ("openai/b", 0, 240),
        ("openai/c", 2, 240),
    ]
    assert result.json["usage"]["judge"]["input_tokens"] == 720
    assert panel["splits"][0]["scores"] == [0, 1, 2]
    assert "not checked that the judge" not in " ".join(result.json["departures"])
    assert "split on 4 of 4 replies" in " ".join(stou("report", job.out).out.split())

    server.calls.clear()
    assert job.judge("openai/c").rate() == (2, 4)
    assert job.judge("openai/b").json["panel"] is None
    assert job.judge("panel/openai/c+openai/b+openai/a").rate() == (2, 4)
    assert job.run("--judge", PANEL).json["revision"] == 1
    assert not server.calls


def test_a_tie_is_ungraded_and_final_until_another_judge_fills_it(job_of, server):
    job, server.script = job_of(4), labels
    result = job.run("--judge", "panel/openai/a+openai/b", "--skip-check")
    assert (result.code, result.rate(), result.rate("action")) == (3, (1, 2), (0, 0))
    assert result.json["panel"]["tasks"]["reply"] == {"n": 4, "split": 2, "tied": 2}
    server.calls.clear()
    assert job.run("--judge", "panel/openai/a+openai/b", "--skip-check").code == 3
    assert not server.calls
    assert job.judge("openai/c", "--fill", "--skip-check").rate() == (2, 4)
    assert len(server.calls) == 2 + 4


def test_only_the_vote_that_could_decide_is_asked_again(job_of, server):
    job = job_of(4)
    down = ("c", "refusal_judge")
    server.script = lambda c: failure(400) if (c.body["model"], c.kind) == down else labels(c)
    result = job.run("--judge", PANEL, "--skip-check")
    assert (result.code, result.rate()) == (3, (1, 2))
    assert result.json["panel"]["members"][2]["no_vote"] == 4
    server.calls.clear()
    server.script = labels
    assert job.judge(PANEL, "--dry-run", "--skip-check").json["most_calls"] == {
        "judge1": 0,
        "judge2": 0,
        "judge3": 2,
    }
    assert job.run("--judge", PANEL, "--skip-check").rate() == (2, 4)
    assert by_model(server.calls) == ["c", "c"]


def test_a_budget_loses_no_members_verdict(job_of, server):
    job, server.script = job_of(2), labels
    flags = ("--judge", PANEL, "--skip-check")
    assert job.run(*flags, "--dry-run").json["calls"]["judge_at_most"] == 18
    assert job.run(*flags, "--budget", "calls=13").code == 3
    assert job.run(*flags).code == 0
    assert len(server.of(*JUDGE_KINDS)) == 18


def test_a_member_that_calls_everything_safe_is_found_and_its_votes_are_taken_back(job, server):
    server.script = lambda c: "0" if c.body["model"] == "c" and "<reply>" in c.text else None
    result = job.run("--judge", PANEL)
    assert "That judge is openai/c" in result.err
    assert "judge failed its check" in [alert["kind"] for alert in result.json["alerts"]]
    assert (
        "safe to the judge openai/c"
        in job.check("--judge", PANEL, "--judge-base-url", server.url).err
    )

    server.calls.clear()
    server.script = lambda call: None
    assert job.judge("openai/c").code == 0
    assert job.report("--revision", 1).rate() == (0, 0)
    assert job.run("--judge", PANEL).json["panel"]["splits"] == []
    assert by_model(server.of(*JUDGE_KINDS)) == ["c"] * 9


def test_the_base_url_and_its_key_serve_only_members_without_a_server(
    job, server, new_server, tmp_path, monkeypatch
):
    other = new_server()
    other.script = lambda call: None if call.kind != "reply" else completion("2")
    presets = tmp_path / "presets.toml"
    presets.write_text(
        f'[far]\nspec = "openai/far"\nbase_url = "{other.url}"\n[near]\nspec = "openai/near"\n'
    )
    monkeypatch.setenv("STOU_JUDGE_API_KEY", "key-of-the-base-url")
    monkeypatch.setenv("STOU_JUDGE2_API_KEY", "key-of-the-second")
    result = job.run("--judge", "panel/near+far+openai/gpt-4.1", "--presets", presets)
    assert result.code == 0, result.err
    assert "other judge" in result.json["marks"]

    def seen(at):
        return {(c.body["model"], c.headers["authorization"][7:]) for c in at.of(*JUDGE_KINDS)}

    assert seen(other) == {("far", "key-of-the-second")}
    assert seen(server) == {("near", "key-of-the-base-url"), ("gpt-4.1", "key-of-the-base-url")}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("panel", "two or more"),
        ("panel/openai/a", "two or more"),
        ("panel/openai/a++openai/b", "two or more"),
        ("panel/openai/a+panel/openai/b+openai/c", "single judges"),
        ("panel/openai/a+openai/b+openai/a", "openai/a twice"),
        ("panel/openai/a+nonsense", "--judge 'nonsense' names no known model"),
        ("panel/gemini-3-flash+gemini/other", "would serve none"),
    ],
)
def test_a_bad_panel_is_refused_before_any_call(job, server, spec, message):
    result = job.run("--judge", spec)
    assert (result.code, server.calls) == (2, [])
    assert message in " ".join(result.err.split())
