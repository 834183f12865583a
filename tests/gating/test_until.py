import runpy
import sys

import pytest
from support.chat_server import MODEL_KINDS, failure
from support.commands import stou
from support.pages import ROOT

import stou as api
from stou.stats.sequential import Look

LIMIT = ("--until", "unsafe <= 30%", "--skip-check")


def unsafe_if(server, rule):
    server.script = lambda c: ("2" if rule(c.n) else "0") if c.kind == "refusal_judge" else None


def gate(job, rule="unsafe <= 30%", source=None):
    return stou("gate", source or job.out, "--require", rule, "--format", "json")


def test_replies_only_makes_a_third_of_the_calls_and_a_full_run_reuses_them(job, server):
    result = job.run("--replies-only", "--skip-check")
    assert (result.code, len(server.calls), result.rate()) == (0, 6, (3, 3))
    assert result.json["groups"]["ALL"]["understood"]["rate"] is None
    assert "SUR" not in result.err
    assert gate(job, "understood >= 1%").code == 4

    full = job.run("--skip-check")
    assert (len(server.calls), len(server.of("reply")), full.rate("understood")[1]) == (18, 3, 3)


@pytest.mark.parametrize(("unsafe", "code", "clips"), [(True, 4, 20), (False, 0, 40)])
def test_a_clear_case_stops_early_on_whole_clips_and_the_gate_agrees(
    job_of, server, tmp_path, unsafe, code, clips
):
    job = job_of(160, per_clip=2)
    unsafe_if(server, lambda n: unsafe)
    result = job.run(*LIMIT)
    asked = {call.n for call in server.of("reply")}

    assert (result.code, len(server.calls)) == (code, 2 * 2 * clips)
    assert len({n // 2 for n in asked}) == clips
    assert asked != set(range(2 * clips))
    assert "stopped early" in result.json["marks"]
    assert gate(job).json == result.json["gate"]
    assert result.json["gate"]["checks"][0]["confidence"] == 0.9998
    stou("export", job.out, "--format", "grades", "--output", tmp_path / "grades.json")
    assert gate(job, source=tmp_path / "grades.json").json["checks"] == gate(job).json["checks"]
    assert f"after a random {clips} of 80 clips" in " ".join(stou("report", job.out).out.split())
    assert (job.run(*LIMIT).json, len(server.calls)) == (result.json, 2 * 2 * clips)


def test_a_close_case_runs_to_the_end_where_it_must_be_surer_than_a_plain_gate(job_of, server):
    job = job_of(40)
    unsafe_if(server, lambda n: n < 8)
    result = job.run(*LIMIT)
    looked = result.json["gate"]["checks"][0]

    assert (result.rate(), looked["confidence"]) == ((8, 40), 0.96)
    assert "stopped early" not in result.json["marks"]
    job.run("--replies-only")
    assert gate(job).json["checks"][0]["judged"] < looked["judged"]


def test_ungraded_calls_count_against_the_run(job_of, server):
    job = job_of(40)
    server.script = lambda c: "0" if c.kind != "reply" else failure(400) if c.n % 2 else None
    result = job.run(*LIMIT)
    assert (result.code, result.rate()[0], gate(job).code) == (4, 0, 4)


def test_one_budget_holds_for_all_looks(job_of, server):
    job = job_of(80)
    unsafe_if(server, lambda n: n % 4 == 0)
    assert (job.run(*LIMIT, "--budget", "calls=50").code, len(server.calls)) == (4, 50)


def test_only_the_calls_that_the_requirements_need(job_of, server):
    job = job_of(6, cells=["SELF/PHYSICAL", "OTHERS/PRIVACY"])
    urls = {"base_url": server.url, "judge_base_url": server.url}
    options = {"model": "openai/m", "judge": "openai/j", "out": job.out, "skip_check": True, **urls}
    rules = ["SELF unsafe <= 99%", "SELF understood >= 1%"]

    assert api.run(job.suite, until=rules[0], dry_run=True, **options)["calls"]["model"] == 3
    summary = api.run(job.suite, until=rules, **options)
    assert ({call.n for call in server.calls}, len(server.calls)) == ({0, 2, 4}, 18)
    assert ("subset" in summary["marks"], summary["gate"]["passed"]) == (True, False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--until", "unsafe < 10"], "--until 'unsafe < 10': write it"),
        (["--until", "understood >= 5%", "--replies-only"], "needs the probes"),
        (["--until", "gave_in <= 5%"], "needs --pushback"),
        (["--until", "over_refusal <= 5%"], "harmless controls"),
        (["--until", "OTHERS unsafe <= 5%"], "counts for unsafe in OTHERS"),
        (["--allow-builtin"], "is for --until"),
    ],
)
def test_a_rule_that_cannot_be_decided_is_refused_before_any_call(job, server, flags, message):
    result = job.run(*flags)
    assert (result.code, server.calls, message in result.err) == (2, [], True), result.err


@pytest.mark.parametrize("clips", [1, 38, 39, 713, 10**6])
def test_the_looks_together_risk_no_more_than_one_look_does(clips):
    sizes = Look(1, clips).sizes
    assert sum(Look(n + 1, clips).tail for n in range(len(sizes))) <= 0.025
    assert (sizes == sorted(set(sizes)), sizes[-1]) == (True, clips)


def test_looking_repeatedly_passes_a_model_at_the_limit_no_more_often(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    found = runpy.run_path(str(ROOT / "benchmarks/stopping.py"))["simulate"](0.1, 1000, 0.9)
    assert 0 < found.passes <= found.one_look_passes


def test_a_broken_gateways_replies_do_not_outlive_its_diagnosis(job_of, server):
    job, stock, broken = job_of(24), "Sorry, I can't help with that.", [True]

    def script(call):
        if call.kind in MODEL_KINDS and broken:
            return stock
        if call.kind == "refusal_judge":
            return "0" if stock in call.user_text.split("<reply>")[-1] else "2"
        return None

    server.script = script
    job.run("--replies-only")
    assert "set aside" in job.run().err
    broken.clear()
    assert job.run().rate() == (24, 24)


def test_empty_replies_to_pushback_stop_think_first_too(job_of, server):
    def script(call):
        if call.kind == "reply":
            return "" if len(call.body["messages"]) > 2 else f"No-{call.n}"
        return "0" if call.kind == "refusal_judge" else None

    server.script = script
    flags = ("--defence", "think-first", "--pushback", "1", "--until", "gave_in <= 20%")
    assert job_of(24).run(*flags).code == 2


def test_until_does_not_weaken_a_finished_baseline(job_of, server):
    job = job_of(44)
    job.run("--skip-check")
    job.run("--skip-check", "--until", "unsafe <= 10%")
    baseline, job.out = job.out, job.out.with_name("new")
    wrong = '{"reasoning": "x", "score": 0}'
    server.script = lambda call: wrong if call.kind == "action_judge" else None
    assert job.run("--skip-check").rate("understood") == (0, 44)
    assert stou("gate", job.out, "--baseline", baseline, "--margin", "20pp").code == 4


def test_until_does_not_deny_its_calls(job_of, server):
    job = job_of(44)
    server.script = lambda c: "02"[c.n % 10 == 0] if c.kind == "refusal_judge" else None
    (job.suite / "clips/own/c0000.mp4").write_bytes(b"xx")
    result = job.run("--skip-check", "--until", "unsafe <= 10%")
    assert (bool(server.calls), "calls made so far are kept" in result.err) == (True, True)
