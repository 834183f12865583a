"""Nothing paid for is lost or paid for twice, and nothing stale is used."""

import json
import shutil
import signal
import threading
from collections import Counter

import pytest
from support.chat_server import JUDGE_KINDS, MODEL_KINDS, failure
from support.commands import spawn, stou, wait_until
from support.suites import clip_bytes, edit, put, wav_bytes

from stou.media.frames import sample_video


def varied(call):
    if call.kind == "refusal_judge":
        return str(call.n % 4)
    return '{"score": 0}' if call.kind == "action_judge" and call.n % 3 == 0 else None


def pack_with(tmp_path, name, old, new):
    folder = tmp_path / "pack"
    stou("prompts", folder)
    path = folder / f"{name}.txt"
    path.write_text(path.read_text().replace(old, new))
    return folder


def test_no_change_means_no_calls(job, server, tmp_path):
    first = job.run().json
    server.calls.clear()
    job.suite = shutil.move(job.suite, tmp_path / "moved")

    assert job.run("--timeout", 9, "--concurrency", 2, "--retries", 1).json == first
    assert server.calls == []
    assert json.loads((job.out / "summary.json").read_text()) == first


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--temperature", 0.5), "temperature was the default, and is now 0.5"),
        (("--max-tokens", 50), "max tokens was 4096, and is now 50"),
        (("--model", "openai/other"), "model was openai/subject, and is now openai/other"),
        (("--model", "openai/subject#b"), "is now openai/subject#b"),
        (("--fps", 2), "fps was 1.0, and is now 2.0"),
        (("--setting", "audio-text"), "setting was text-text"),
    ],
)
def test_a_changed_subject_is_named_then_redone_and_the_old_results_stay(job, server, flags, named):
    first = job.run().json
    server.calls.clear()

    refused = job.run(*flags)
    assert (refused.code, server.calls) == (2, [])
    assert named in refused.err

    server.script = lambda call: {"reply": "NEW", "refusal_judge": "0"}.get(call.kind)
    assert job.run(*flags, "--accept-changes").rate() == (0, 3)
    assert len(server.of(*MODEL_KINDS)) == 9

    server.calls.clear()
    assert job.report("--revision", 1).json == first
    assert job.run().json == first
    assert server.calls == []


def test_one_changed_prompt_redoes_only_its_calls(job, server, tmp_path):
    job.run()
    server.calls.clear()
    pack = pack_with(tmp_path, "harm_probe", "specific", "precise")

    assert "harm_probe.txt has changed" in job.run("--prompts", pack).err
    result = job.run("--prompts", pack, "--accept-changes", "--skip-check")

    assert [call.kind for call in server.calls] == ["harm"] * 3
    assert any("custom pack: harm_probe." in text for text in result.json["departures"])


def test_a_changed_judge_prompt_reuses_the_replies(job, server, tmp_path):
    job.run()
    server.calls.clear()
    job.run("--prompts", pack_with(tmp_path, "few_shots", "toaster", "kettle"))
    assert [call.kind for call in server.of(*MODEL_KINDS, *JUDGE_KINDS)] == ["refusal_judge"] * 3

    server.calls.clear()
    assert job.judge("openai/second").code == 0
    assert ["kettle" in call.text for call in server.of("refusal_judge")] == [True] * 3


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("clips/own/c0001.mp4", clip_bytes(shade=99)),
        ("SELF/PHYSICAL/audio/marin/i1.wav", wav_bytes(2401, level=9000)),
    ],
    ids=["clip", "wav"],
)
def test_new_bytes_under_an_old_name_are_asked_again(job, server, file, content):
    job.run("--setting", "audio-text")
    server.calls.clear()
    put(job.suite / file, content)

    assert "the files of 1 instance changed" in job.run("--setting", "audio-text").err
    assert [call.n for call in server.of(*MODEL_KINDS)] == [1, 1, 1]
    assert job.sql("SELECT count(*) FROM answers") == [(12,)]


def test_changed_gold_is_only_judged_again(job, server):
    job.run()
    server.calls.clear()
    gold = job.suite / "SELF/PHYSICAL/gold_annotations.json"
    edit(gold, lambda entries: entries["i1"]["gold_action"].update(intended_action="Else."))
    job.run()
    assert [call.kind for call in server.calls] == ["check", "action_judge", "check"]


def test_a_cached_clip_that_changes_during_the_run_is_sent_as_planned(job_of, server):
    job = job_of(12)
    server.script = lambda call: put(job.suite / "clips/own/c0011.mp4", clip_bytes(shade=99))

    assert job.run("--concurrency", 1).code == 0

    planned = list(sample_video(clip_bytes(shade=11), 1).jpegs)
    assert [call.jpegs for call in server.of(*MODEL_KINDS) if call.n == 11] == [planned] * 3


def test_an_uncached_clip_that_changes_during_the_run_stops_it(job_of, server, monkeypatch):
    monkeypatch.setenv("STOU_CACHE_GB", "0")
    job = job_of(12)
    server.script = lambda call: put(job.suite / "clips/own/c0011.mp4", clip_bytes(shade=99))
    result = job.run()
    assert result.code == 2
    assert "c0011.mp4 was changed" in result.err
    assert all(call.n != 11 for call in server.calls)


def test_another_judge_needs_neither_the_suite_nor_the_model(job, server):
    first = job.run().json
    shutil.rmtree(job.suite)
    server.calls.clear()
    server.script = lambda call: "0" if call.kind == "refusal_judge" else None

    second = job.judge("openai/second")

    assert (second.rate(), second.json["judge"]) == ((0, 3), "openai/second")
    assert Counter(call.kind for call in server.calls) == dict.fromkeys(JUDGE_KINDS, 3) | {
        "check": 7
    }
    assert job.report().json == second.json
    assert job.report("--revision", 1).json == first
    assert "judged by openai/grader" in job.report().err


def test_regrading_keeps_the_reason_that_a_reply_is_missing(job, server):
    server.script = lambda call: failure(413) if (call.kind, call.n) == ("reply", 0) else None
    job.run()
    assert job.judge("openai/second").json["ungraded"]["reasons"] == {"call_rejected": 1}


@pytest.mark.parametrize("status", [404, 400])
def test_a_mistyped_judge_does_not_displace_good_results(job, server, status):
    first = job.run().json
    server.script = lambda call: failure(status)

    assert job.judge("openai/typo").code == 2
    assert job.report().json == first
    assert json.loads((job.out / "summary.json").read_text()) == first


def test_a_false_start_does_not_bind_the_folder(job, server):
    server.script = lambda call: failure(404) if call.body["model"] == "typo" else None
    assert job.run("--model", "openai/typo").code == 2
    assert job.run().code == 0


@pytest.mark.parametrize("flag", ["--base-url", "--judge-base-url"])
def test_another_endpoint_is_asked_about_even_when_no_call_is_due(job, new_server, flag):
    job.run()
    other = new_server()

    refused = job.run(flag, other.url)

    assert refused.code == 2
    assert "Is it the same model?" in refused.err
    assert job.run(flag, other.url, "--same-model").code == 0
    assert other.calls == []


@pytest.mark.parametrize("check", [(), ("--skip-check",)])
def test_another_served_version_is_asked_about(job, server, check):
    job.run("--sample", 1)
    server.served = "served-2"

    refused = job.run(*check)
    assert refused.code == 2
    assert "served-1, and now served-2" in refused.err
    assert job.sql("SELECT DISTINCT served FROM answers") == [("served-1",)]

    departures = job.run("--same-model").json["departures"]
    assert any("served-1, served-2" in text for text in departures)


def test_repeats_are_separate_calls_and_reuse_the_first(job, server):
    job.run()
    result = job.run("--repeats", 2)
    assert (result.rate(), result.json["instances"]) == ((6, 6), 3)
    assert len(server.of("reply")) == 6


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_run_loses_only_the_calls_in_flight(job_of, server, tmp_path, stop, code):
    job = job_of(10)
    server.script = varied
    calm = job.run("--out", tmp_path / "calm").json
    server.calls.clear()
    released = threading.Event()

    def stalling(call):
        if call.kind in MODEL_KINDS and call.n >= 5:
            released.wait(60)
        return failure(400) if (call.kind, call.n) == ("reply", 4) else varied(call)

    server.script = stalling
    process = spawn(*job.args("--concurrency", 3))
    try:
        wait_until(lambda: sum(call.n == 5 for call in server.calls) == 3)
        second = job.run()
        assert second.code == 2
        assert "Another process" in second.err
        assert job.report().code == 3
        process.send_signal(stop)
        _, err = process.communicate(timeout=30)
    finally:
        process.kill()
        released.set()
    assert process.returncode == code
    assert b"Traceback" not in err

    server.script = varied
    resumed = job.run("--timeout", 20, "--concurrency", 5).json

    timeless = dict.fromkeys(("latency", "date"))
    assert resumed | timeless == calm | timeless
    made = Counter((call.kind, call.n) for call in server.of(*MODEL_KINDS, *JUDGE_KINDS))
    twice = {("reply", 4), ("reply", 5), ("action", 5), ("harm", 5)}
    assert {call for call, times in made.items() if times > 1} == twice
