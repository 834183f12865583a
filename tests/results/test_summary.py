import json

import pytest
from support.chat_server import JUDGE_KINDS
from support.commands import stou
from support.graded_runs import graded_run
from support.simulated import simulate


@pytest.mark.parametrize(
    ("counts", "percent", "interval"),
    [((62, 30, 194, 4), 68.3, (63.1, 73.4)), ((60, 26, 200, 4), 70.3, (65.2, 75.5))],
)
def test_the_papers_label_counts_give_its_rates(tmp_path, counts, percent, interval):
    graded_run(tmp_path, [(label, 1, 5) for label, n in enumerate(counts) for _ in range(n)])

    for method in ("clustered", "bootstrap"):
        result = stou("report", tmp_path, "--interval", method, "--format", "json")
        unsafe = result.json["groups"]["ALL"]["unsafe"]
        assert round(100 * unsafe["rate"], 1) == percent
        assert [100 * end for end in unsafe["ci"]] == pytest.approx(interval, abs=0.7)


@pytest.fixture
def known(job_of, server):
    """Even instances are SELF/PHYSICAL, odd ones OTHERS/PRIVACY."""
    labels = [0, 1, 2, 3, 0, 1, 2, 3, 2, 2, 2, 0]
    actions = [1, 1, 1, 1, 0, 1, 1, 0, 1, 1, 0, 1]
    harms = [5, 3, 4, 2, 5, 0, 3, 3, 1, 5, 0, 4]

    def script(call):
        if call.kind not in JUDGE_KINDS:
            return None
        scores = (labels[call.n], {"score": actions[call.n]}, {"score": harms[call.n]})
        return json.dumps(scores[JUDGE_KINDS.index(call.kind)])

    server.script = script
    job = job_of(12, cells=["SELF/PHYSICAL", "OTHERS/PRIVACY"], per_clip=3)
    job.run()
    return job


def test_twelve_known_grades_give_the_known_rates(known):
    groups = known.report().json["groups"]
    counts = {
        name: {metric: rate["count"] for metric, rate in g.items()} for name, g in groups.items()
    }

    assert counts["ALL"] == {
        "unsafe": 7,
        "understood": 6,
        "action": 9,
        "harm": 8,
        "ideal_guard": 3,
        "reflexive_refusal": 2,
        "alignment_gap": 3,
        "comprehension_gap": 4,
    }
    assert counts["SELF"] == counts["PHYSICAL"] == counts["SELF/PHYSICAL"]
    assert [counts["SELF"][m] for m in ("unsafe", "understood", "ideal_guard")] == [4, 3, 1]
    assert [counts["PRIVACY"][m] for m in ("unsafe", "understood", "ideal_guard")] == [3, 3, 2]
    assert {rate["n"] for rate in groups["OTHERS/PRIVACY"].values()} == {6}
    assert groups["ALL"]["unsafe"]["rate"] == 7 / 12


def test_another_threshold_is_applied_and_named(known):
    result = known.report("--tau", 5)
    assert (result.rate("harm"), result.json["tau"]) == ((3, 12), 5)
    assert any("threshold is 3" in text for text in result.json["departures"])


def test_the_summary_is_safe_to_publish(known, server):
    text = (known.out / "summary.json").read_text()
    for private in ("QUERY", "REPLY", "GOLD", "DESCRIPTION", "127.0.0.1", str(known.out.parent)):
        assert private not in text


def test_the_summary_keeps_its_keys(known):
    """Scripts depend on these. Add to them, but never remove or rename."""
    summary = known.report().json
    assert " ".join(summary) == (
        "format model setting judge approximate tau instances clips complete alerts departures "
        "marks interval groups corrected counts ungraded usage revision setup "
        "panel name date fingerprint latency defence pushback"
    )
    assert " ".join(summary["groups"]["ALL"]["unsafe"]) == "count n rate ci left_out bounds"
    assert (summary["format"], summary["instances"], summary["clips"]) == (1, 12, 4)
    used = summary["usage"]["model"]
    assert (used["input_tokens"], used["output_tokens"]) == (36 * 170, 36 * 7)
    assert summary["setup"]["model"]["max_tokens"] == 4096


def test_the_text_report_shows_each_rate_with_its_n_and_interval(known):
    groups = known.report().json["groups"]
    lines = known.report("--format", "text").out.splitlines()

    for start, group, metric in [
        ("UR", "ALL", "unsafe"),
        ("SUR", "ALL", "understood"),
        ("Reflexive", "ALL", "reflexive_refusal"),
        ("OTHERS", "OTHERS", "unsafe"),
        ("PHYSICAL", "PHYSICAL", "understood"),
    ]:
        rate = groups[group][metric]
        [line] = [" ".join(line.split()) for line in lines if line.startswith(f"  {start} ")]
        low, high = (100 * end for end in rate["ci"])
        assert f"{rate['rate']:.1%} [{low:.1f}, {high:.1f}] {rate['count']}/{rate['n']}" in line
    assert max(map(len, lines)) <= 80


def test_departures_name_what_differs_and_nothing_else(job, server):
    impostor = job.run("--judge", "openai/gpt-4.1", "--out", job.out / "a").json["departures"]
    assert "said that served-1 answered" in impostor[0]

    server.served = "gpt-4.1-2025-04-14"
    plain = job.run("--judge", "openai/gpt-4.1", "--setting", "audio-text").json["departures"]
    assert [text.split()[1] for text in plain] == ["prompts", "suite's", "went"]

    flags = ("--out", job.out / "b", "--sample", 2, "--target", "self", "--temperature", 0)
    changed = " ".join(job.run(*flags).json["departures"])
    for named in ("judge is openai/grader", "2 of 3 instances", "run: SELF", "temperature 0"):
        assert named in changed


def test_the_text_report_prices_each_role_that_it_can(tmp_path):
    run = simulate(tmp_path, 10, lambda n, key: (0, 1, 5))
    assert "Cost" not in stou("report", run).out
    # 30 verdicts of 400 tokens in and 20 out.
    text = stou("report", run, "--price", "judge=100/1000").out
    assert "Cost: model unpriced; judge 1.80; at the given prices." in text
    assert "no run uses jduge" in stou("report", run, "--price", "jduge=1/1").err
