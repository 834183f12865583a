"""The worker's life: its start, faults and end."""

import asyncio
import sys
from pathlib import Path

import pytest
from support.chat_server import Response
from support.commands import spawn, wait_until
from support.worker_envs import REPLY, TYPED, ask, running

from stou import secrets
from stou.models.interface import FatalError, TransientError


def assert_all_gone(env):
    starts = env.seen("start")
    pids = [start["pid"] for start in starts] + env.seen("child")
    assert pids
    wait_until(lambda: not any(map(running, pids)), 20)
    wait_until(lambda: not any(Path(start["cwd"]).exists() for start in starts), 20)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("die", r"(?s)exit code 3.*Segmentation fault"),
        ("hang", "no answer within 2 s"),
        ("CUDA error: an illegal memory access", "illegal memory access"),
    ],
)
def test_a_lost_worker_is_killed_and_replaced(env, fault, reason):
    model = env.open(timeout_s=2 if fault == "hang" else 60)
    env.plan(call=fault)
    with pytest.raises(TransientError, match=reason) as raised:
        ask(model)
    assert len(str(raised.value)) < 2000
    assert_all_gone(env)
    env.plan()
    assert ask(model).text == REPLY
    assert len(env.seen("start")) == 2


def test_an_exception_costs_no_reload(env):
    model = env.open()
    env.plan(call="shapes differ")
    with pytest.raises(TransientError, match=r"RuntimeError at .*shapes differ"):
        ask(model)
    env.plan(call="import")
    with pytest.raises(FatalError, match=r"lacks a package.*vocos"):
        ask(model)
    env.plan()
    assert ask(model).text == REPLY
    assert len(env.seen("start")) == 1


def test_loading_and_waiting_do_not_count_against_the_timeout(env):
    env.plan(load_s=1.6, call_s=0.2)
    model = env.open(timeout_s=1.5)

    async def crowd():
        return await asyncio.gather(*(model.ask(TYPED) for _ in range(9)))

    assert [reply.text for reply in asyncio.run(crowd())] == [REPLY] * 9
    assert len(env.seen("start")) == 1


@pytest.mark.parametrize(
    ("fault", "reason"), [("import", "No module named 'vocos'"), ("die", "Segmentation fault")]
)
def test_a_worker_that_cannot_start_stops_the_run_and_is_tried_once(env, fault, reason):
    env.plan(load=fault)
    model = env.open()
    with pytest.raises(FatalError, match=rf"(?s)cannot start.*{reason}.*minicpm-o-2\.6\.txt"):
        model.load()
    with pytest.raises(FatalError, match=reason):
        ask(model)
    assert len(env.seen("start")) == 1
    assert_all_gone(env)


def test_an_interpreter_that_cannot_run_is_named(env):
    env.python.chmod(0o644)
    with pytest.raises(FatalError, match="python cannot be run"):
        env.open().load()


def test_an_empty_environment_borrows_none_of_our_packages(env):
    env.python.unlink()
    env.python.symlink_to(Path(sys.executable).resolve())
    (env.root / "env" / "pyvenv.cfg").write_text(f"home = {env.python.resolve().parent}\n")
    with pytest.raises(FatalError, match=r"cannot start: ModuleNotFoundError at files\.py"):
        env.open().load()


def test_keys_reach_neither_the_worker_nor_its_errors(env, monkeypatch):
    key = "made-up-key-0123456789"
    secrets.remember(key)
    for name in ("OPENAI_API_KEY", "HF_TOKEN", "NVIDIA_API_KEY", "ANYTHING", "PYTHONPATH"):
        monkeypatch.setenv(name, key)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    env.plan(call="die", last_words=f"read {key}")
    with pytest.raises(TransientError, match=r"read \[redacted\]"):
        ask(env.open(device="cuda:1"))
    variables = env.seen("start")[0]["variables"]
    assert key not in variables.values()
    assert (variables["CUDA_VISIBLE_DEVICES"], variables["HF_HUB_OFFLINE"]) == ("6", "1")


@pytest.mark.parametrize("stage", ["load", "call"])
def test_cancelling_ends_the_worker_and_leaves_no_stale_answer(env, stage):
    env.plan(**{stage: "hang"})
    model = env.open()

    async def cancel():
        calls = [asyncio.create_task(model.ask(TYPED)) for _ in range(3)]
        await asyncio.to_thread(wait_until, lambda: env.seen(stage))
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)

    asyncio.run(cancel())
    assert_all_gone(env)
    env.plan(reply="Another answer")
    assert ask(model).text == "Another answer"
    asyncio.run(model.close())
    assert_all_gone(env)


def flags(env, name="minicpm-o-4.5"):
    model = ("--model", env.spec(name), "--base-url", "")
    return (*model, "--worker-python", env.python, "--trust-remote-code", "--skip-check")


def test_no_worker_outlives_a_killed_driver(env, job):
    env.plan(call="hang")
    with spawn(*job.args(*flags(env))) as driver:
        try:
            wait_until(lambda: env.seen("call") or driver.poll() is not None)
            assert driver.poll() is None, driver.stderr.read()
            assert running(env.seen("call")[0])
        finally:
            driver.kill()
    assert_all_gone(env)


def test_a_run_goes_through_a_worker(env, job):
    result = job.run(*flags(env, "vita-1.5"), "--setting", "audio-text")
    assert result.code == 0, result.err
    assert result.rate()[1] == 3
    assert len(env.seen("generate")) == 9
    assert_all_gone(env)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["minicpm-o-2.6", "minicpm-o-4.5", "vita-1.5", "baichuan-omni-1.5"]
)
def test_a_run_of_spoken_replies_goes_through_a_worker(env, job_of, server, name):
    server.transcribe = lambda form: Response(b'{"text": "HEARD"}')
    ears = ("--transcriber", "openai/ears", "--transcriber-base-url", server.url)
    result = job_of(1).run(*flags(env, name), "--setting", "audio-audio", *ears)
    assert result.code == 0, result.err
    assert "HEARD" in server.of("refusal_judge")[0].text


def test_only_stored_answers_to_an_overlong_prompt_are_not_reused(env, job_of):
    job, baichuan = job_of(1), flags(env, "baichuan-omni-1.5")
    assert job.run(*baichuan).code == 0
    job.sql("UPDATE answers SET input_tokens = 8191 + (key = (SELECT min(key) FROM answers))")

    result = job.run(*baichuan)

    assert "Set aside 1 stored answer: the prompt is over the 8,191 tokens" in result.err
    assert len(env.seen("generate")) == 3 + 1
