import asyncio
import inspect
import os
import runpy
import signal
import threading
from pathlib import Path

import pytest
from support.commands import wait_until

import stou


def run(job, **options):
    url = job.server.url
    return stou.run(
        job.suite,
        model="openai/subject",
        judge="openai/grader",
        out=job.out,
        base_url=url,
        judge_base_url=url,
        **options,
    )


def test_the_public_names():
    names = "Run StouError __version__ compare gate judge open_run report run study"
    assert " ".join(dir(stou)) == names
    assert all(getattr(stou, name) for name in dir(stou))


def test_run_judge_and_report_give_what_the_commands_give(job, server, capsys):
    summary = run(job, sample=2, target=["SELF"], progress=False)

    assert capsys.readouterr() == ("", "")
    assert (summary["setting"], summary["instances"]) == ("audio-text", 2)
    assert summary == stou.report(str(job.out)) == job.report().json
    assert stou.judge(job.out, judge="openai/b", judge_base_url=server.url)["judge"] == "openai/b"


def test_a_misspelt_option_is_an_error(job):
    with pytest.raises(stou.StouError, match="no option 'temprature'"):
        run(job, temprature=0)


def test_inside_a_running_event_loop(job):
    async def cell():
        return run(job)

    assert asyncio.run(cell())["complete"]


def test_interrupting_a_notebook_stops_the_calls_and_frees_the_run(job, server):
    released = threading.Event()

    def script(call):
        if call.kind == "reply" and not released.is_set():
            os.kill(os.getpid(), signal.SIGINT)
            released.wait(30)

    async def cell():
        run(job, concurrency=1)

    server.script = script
    loop = asyncio.new_event_loop()
    with pytest.raises(KeyboardInterrupt):
        loop.run_until_complete(cell())
    loop.close()

    assert [call.kind for call in server.calls if call.kind != "check"] == ["reply"]
    released.set()
    wait_until(lambda: server.in_flight == 0)
    assert run(job)["complete"]


def test_the_stub_that_editors_read_is_up_to_date():
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts/api_stub.py"))
    assert script["STUB"].read_text("utf-8") == script["render"](), "Run: make generated"


def test_notebooks_complete_the_keywords_too():
    parameters = inspect.signature(stou.run).parameters
    assert (parameters["concurrency"].default, parameters["progress"].default) == (8, True)
    assert "fill" in inspect.signature(stou.judge).parameters
