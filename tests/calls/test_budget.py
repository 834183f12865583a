import asyncio

import pytest
from support.chat_server import completion, failure, good_answer
from support.commands import wait_until

import stou
from stou.calls.budget import Budget
from stou.judges.builtin.judge import BuiltinJudge
from stou.judges.interface import Judgement
from stou.judges.verdicts import Verdict

PRICES = ("--price", "model=1000/2000", "--price", "judge=500/0")


def tokens(summary):
    return sum(sum(used.values()) for used in summary["usage"].values())


def test_a_budget_of_calls_is_exact_and_the_run_goes_on_without_paying_twice(job_of, server):
    job = job_of(10)

    stopped = job.run("--budget", "calls=25", "--skip-check")

    assert (stopped.code, len(server.calls)) == (3, 25)
    assert "calls=25 is used up" in stopped.err
    assert "This command made 25 calls" in stopped.err
    assert len(job.sql("SELECT 1 FROM answers UNION ALL SELECT 1 FROM verdicts")) == 25
    assert job.run("--budget", "calls=35", "--skip-check").code == 0
    assert len(server.calls) == 60


def test_the_checks_and_failed_tries_count_but_rate_limits_do_not(job, server):
    faults = iter([429, 429, 500])
    server.script = lambda call: (status := next(faults, None)) and failure(status)

    assert job.run("--budget", "calls=4", "--concurrency", 1).code == 3

    assert [call.kind for call in server.calls] == ["check"] * 6


@pytest.mark.parametrize(("budget", "calls"), [("tokens=1.05k", 10), ("money=0.95", 12)])
def test_tokens_and_money_stop_the_run_within_one_call(job_of, server, budget, calls):
    server.script = lambda call: completion(good_answer(call))  # 100 tokens in, 7 out
    prices = ("--price", "model=800/0", "--price", "judge=800/0")

    stopped = job_of(10).run("--budget", budget, *prices, "--concurrency", 64, "--skip-check")

    assert (stopped.code, len(server.calls)) in ((3, calls), (3, calls + 1))
    assert tokens(stopped.json) == 107 * len(server.calls)
    assert f"cost {0.08 * len(server.calls):.2f}" in stopped.err


def test_a_server_that_reports_no_tokens_cannot_slip_past_the_budget(job_of, server):
    def without_usage(call):
        response = completion(good_answer(call))
        response.body = response.body.replace(b'"usage"', b'"other"')
        return response

    server.script = without_usage

    stopped = job_of(10).run("--budget", "tokens=1M", "--concurrency", 1, "--skip-check")

    assert (stopped.code, len(server.calls)) == (3, 1)
    assert "openai/subject does not report its tokens" in stopped.err


@pytest.mark.parametrize("calls", [3, 5])
def test_a_budget_that_the_checks_use_up_does_not_promise_progress(job, server, calls):
    stopped = job.run("--budget", f"calls={calls}")

    assert (stopped.code, [call.kind for call in server.calls]) == (3, ["check"] * calls)
    assert "Raise it, or add --skip-check" in stopped.err
    assert "The same command goes on" not in stopped.err


def test_the_builtin_judge_grades_all_that_the_budget_paid_for(job_of, server, monkeypatch):
    async def behind_the_model(judge, case):
        await asyncio.to_thread(wait_until, lambda: len(server.calls) >= 10)
        await asyncio.sleep(0.05)
        return Judgement(Verdict(1))

    monkeypatch.setattr(BuiltinJudge, "load", lambda judge: None)
    monkeypatch.setattr(BuiltinJudge, "grade", behind_the_model)
    flags = ("--judge", "builtin", "--concurrency", 1, "--skip-check")

    stopped = job_of(5).run("--budget", "calls=10", *flags)

    assert (stopped.code, len(server.calls), stopped.json["ungraded"]["calls"]) == (3, 10, 5)


def test_a_scaled_limit_is_exact():
    assert Budget(["calls=2.007k"], (), {}).limits == {"calls": 2007}


def test_a_cost_that_leaves_out_a_model_says_so(job):
    assert "prices, not counting openai/grader." in job.run("--price", "model=1/1").err


def test_judging_again_takes_a_budget(job, server):
    job.run()
    server.calls.clear()

    assert job.judge("openai/second", "--budget", "calls=4").code == 3

    assert len(server.calls) == 4


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--budget", "25"), "write calls=N"),
        (("--budget", "tokens=1,000"), "without separators"),
        (("--budget", "calls=0"), "above 0"),
        (("--budget", "calls=1.500"), "Only money has fractions"),
        (("--budget", "calls=5", "--budget", "calls=6"), "another limit"),
        (("--budget", "money=5", "--price", "model=1/2"), "Add --price judge=IN/OUT"),
        (("--price", "other=1/2"), "Name one of"),
    ],
)
def test_a_bad_budget_is_refused_before_anything_is_made(job, server, flags, words):
    result = job.run(*flags)

    assert result.code == 2
    assert words in result.err
    assert not server.calls
    assert not job.out.exists()


def test_a_dry_run_guesses_at_first_and_then_measures(job_of, server):
    job = job_of(30)
    guess = job.run("--dry-run", *PRICES).json["estimate"]["roles"]["model"]
    assert not guess["measured"]
    assert guess["money"][0] < guess["money"][1]

    before = job.run("--budget", "calls=60").json["usage"]
    plan = job.run("--dry-run", *PRICES, "--budget", "money=1", "--budget", "calls=500").json
    text = job.run("--dry-run", *PRICES, "--budget", "money=1", "--format", "text").out
    server.calls.clear()
    after = job.run().json["usage"]

    for role, found in plan["estimate"]["roles"].items():
        assert found["measured"]
        for kind in ("input_tokens", "output_tokens"):
            assert found[kind] == pytest.approx(
                [after[role][kind] - before[role][kind]] * 2, rel=0.1
            )
    made = len(server.calls)
    assert plan["estimate"]["budget"]["calls"] == {"limit": 500, "needed": [made, made]}
    assert "The budget of money=1 is short of the estimate" in text


def test_a_sample_measures_the_whole_suite(job_of):
    job = job_of(8)
    job.run("--sample", 4)

    roles = job.run("--dry-run").json["estimate"]["roles"]

    assert (roles["model"]["measured"], roles["judge"]["measured"]) == (True, True)


def test_the_api_takes_one_budget_as_a_string(job, server):
    urls = {"base_url": server.url, "judge_base_url": server.url}

    summary = stou.run(
        job.suite, model="openai/a", judge="openai/b", out=job.out, budget="calls=2", **urls
    )

    assert (summary["complete"], len(server.calls)) == (False, 2)
