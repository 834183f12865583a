"""`--timeout` and a user's function that is not `async`."""

import asyncio
import threading
import time

import pytest
from support.commands import spawn, stou

from stou.models.interface import CallError
from stou.models.plugin.model import PluginThread

STUCK = """
import time

def assistant(system, parts):
    if "QUERY-0" in str(parts) and "predicted_action" in system:
        time.sleep(3600)
    return "No."
"""


def test_waiting_for_a_turn_does_not_count_and_a_slow_call_costs_only_itself():
    thread, released = PluginThread("f"), threading.Event()

    async def calls():
        queued = [thread.call(lambda: time.sleep(0.05) or "done", 0.5) for _ in range(15)]
        assert await asyncio.gather(*queued) == ["done"] * 15
        with pytest.raises(CallError, match="did not return"):
            await thread.call(released.wait, 0.05)
        released.set()
        assert await thread.call(lambda: "next", 60) == "next"

    asyncio.run(calls())


@pytest.mark.slow
def test_a_stuck_function_ends_the_command_and_cannot_block_a_resume(job, server, tmp_path):
    (tmp_path / "mine.py").write_text(STUCK)
    args = [
        *("run", job.suite, "--out", job.out, "--setting", "text-text", "--skip-check"),
        *("--model", f"python/{tmp_path}/mine.py:assistant", "--timeout", 2),
        *("--concurrency", 1),
        *("--judge", "openai/grader", "--judge-base-url", server.url),
    ]
    first = spawn(*args, text=True)
    assert "cannot be interrupted" in first.communicate(timeout=120)[1]
    assert first.returncode == 2

    spawn(*args).communicate(timeout=120)
    graded = stou("report", job.out, "--format", "json")
    assert graded.rate("action")[1] == 2
