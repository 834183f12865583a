from types import SimpleNamespace

from support.chat_server import failure

import stou


def test_latency_leaves_out_waits_and_failed_tries(job_of, server, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: 0, perf_counter=lambda: clock.now)
    monkeypatch.setattr("stou.calls.caller.time", clock)
    job = job_of(1)

    def script(call):
        first = len(server.calls) == 1
        clock.now += 100 if first else 1.5
        return failure(500) if first else None

    server.script = script
    latency = job.run("--replies-only", "--skip-check", "--concurrency", 3).json["latency"]
    assert (latency["reply"]["p95_s"], latency["concurrency"]) == (1.5, 3)


def test_latency_leaves_out_the_queue_for_a_function(job_of, tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: 0, perf_counter=lambda: clock.now)
    for module in ("calls.caller", "models.queueing"):
        monkeypatch.setattr(f"stou.{module}.time", clock)
    (tmp_path / "slow.py").write_text(
        "import time\n"
        "from stou.calls.caller import time as clock\n"
        "def reply(system, parts):\n"
        "    time.sleep(0.2)\n"
        "    clock.now += 1\n"
        "    return parts[-1]['text']\n"
    )
    job = job_of(4)
    judge = {"judge": "openai/j", "judge_base_url": job.server.url}
    flags = {"setting": "text-text", "replies_only": True, "skip_check": True, **judge}
    summary = stou.run(job.suite, model=f"python/{tmp_path}/slow.py:reply", out=job.out, **flags)
    assert summary["latency"]["reply"]["p50_s"] == 1
