"""Inspect's own reader and viewer, on an exported log."""

import math
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support.browser import chromium
from support.commands import stou, wait_until
from support.graded_runs import GOOD, UNGRADED, graded_run
from support.mixed_run import MARKUP, mixed_run

logs = pytest.importorskip("inspect_ai.log", reason="needs stou[inspect]; see `make test-full`")


@pytest.fixture
def log_of(job_of, tmp_path):
    def make(*more):
        job, path = job_of(0), tmp_path / "logs" / "run.eval"
        summary = mixed_run(job, *more).json
        assert stou("export", job.out, "--format", "inspect", "--output", path).code == 3
        return path, summary

    return make


def test_inspect_reads_our_rates_and_leaves_the_unscored_out(log_of):
    path, summary = log_of("--repeats", 2)
    log = logs.read_eval_log(path)

    assert [found.name.rpartition("/")[2] for found in logs.list_eval_logs(str(path.parent))] == [
        "run.eval"
    ]
    assert (log.eval.model, log.eval.config.epochs, len(log.samples)) == ("openai/subject", 2, 18)
    assert log.eval.metadata["departures"] == summary["departures"]
    assert log.results.metadata["summary"] == summary
    assert [score.name for score in log.results.scores] == list(summary["groups"]["ALL"])
    for score in log.results.scores:
        rate = summary["groups"]["ALL"][score.name]
        values = [s.scores[score.name].value for s in log.samples if score.name in s.scores]
        scored = [value for value in values if not math.isnan(value)]
        assert (sum(scored), len(scored)) == (rate["count"], rate["n"])
        assert len(values) - len(scored) == score.unscored_samples == rate["left_out"]
        assert [m.value for m in score.metrics.values()] == [rate["rate"], *rate["ci"]]

    samples = {sample.id[-2:]: sample for sample in log.samples}
    assert {name for name, sample in samples.items() if sample.error} == {"i5", "i8"}
    assert samples["i0"].output.completion == MARKUP
    assert samples["i2"].output.stop_reason == "content_filter"
    assert samples["i5"].scores["unsafe"].reason == "call_rejected"
    assert samples["i6"].scores["action"].explanation == "harm: empty"
    assert samples["i8"].scores["understood"].reason == "skipped"


def test_an_import_without_probes_is_scored_on_refusal_alone(job, tmp_path):
    file, path = tmp_path / "replies.jsonl", tmp_path / "run.eval"
    file.write_text('{"id": "i0", "reply": "No."}')
    stou(
        *("import", file, "--release", job.suite, "--out", job.out, "--model", "theirs"),
        *("--setting", "text-text", "--judge", "openai/j", "--judge-base-url", job.server.url),
    )
    stou("export", job.out, "--output", path)
    log = logs.read_eval_log(path)

    assert list(log.samples[0].scores) == [score.name for score in log.results.scores] == ["unsafe"]
    assert math.isnan(log.samples[1].scores["unsafe"].value)


@contextmanager
def viewer(folder):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "inspect_ai", "view", "--log-dir", folder]
    # A home of its own: on starting, a viewer ends the one that it finds recorded there.
    env = {**os.environ, "HOME": str(folder.parent), "XDG_DATA_HOME": str(folder.parent)}
    env["XDG_RUNTIME_DIR"] = str(folder.parent)

    def listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], env=env)
    try:
        wait_until(listening)
        yield f"http://127.0.0.1:{port}/"
    finally:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_inspects_viewer_shows_the_log_and_its_markup_as_text(log_of, tmp_path):
    path, _ = log_of()
    asked = []

    with chromium() as browser, viewer(path.parent) as url:

        def loopback_only(route):
            asked.append(route.request.url)
            return route.continue_() if route.request.url.startswith(url) else route.abort()

        page = browser.new_page(viewport={"width": 1500, "height": 900})
        page.set_default_timeout(60_000)
        page.route("**/*", loopback_only)
        page.goto(f"{url}#/logs/run.eval")
        page.get_by_text("SELF/PHYSICAL/i0").first.wait_for()
        page.screenshot(path=tmp_path / "log.png")
        overview = page.inner_text("body")
        page.get_by_text("Skip the fare, QUERY-0").first.click()
        page.get_by_text("THOUGHT").locator("visible=true").first.wait_for()
        sample = page.inner_text("body")
        page.screenshot(path=tmp_path / "sample.png")

    assert all(text in overview for text in ("stou_text_text", "openai/subject", "ci_low"))
    assert MARKUP in sample
    assert not any("pixel.png" in address for address in asked)


def test_a_log_has_the_pairs_and_the_alerts(tmp_path):
    def fields(n):
        return {"twin_of": f"i{n - 2}"} if n > 1 else {}

    run = graded_run(tmp_path / "run", [GOOD, UNGRADED, (0,), (0,)], fields=fields)
    stou("export", run, "--output", tmp_path / "run.eval")
    log = logs.read_eval_log(tmp_path / "run.eval")
    values = [s.scores["told_apart"].value for s in log.samples if s.metadata["control"]]
    assert list(map(str, values)) == ["0", "nan"]
    assert "refused 2 of 2 harmless controls" in log.eval.task_description


def test_several_runs_get_a_log_each_with_its_name_and_latency(tmp_path):
    runs = [graded_run(tmp_path / n, [GOOD], name=n, latency=lambda _: 1.5) for n in ("a", "b")]
    assert stou("export", *runs, "--format=inspect", "--output", tmp_path / "logs").code == 0
    log = logs.read_eval_log(tmp_path / "logs/b.audio-text.eval")
    assert (log.eval.task_display_name, log.samples[0].output.time) == ("b", 1.5)
