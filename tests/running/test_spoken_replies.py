import base64
import json
import shutil

import pytest
from support.chat_server import Response, completion, failure
from support.suites import wav_bytes

from stou.media.audio import decode_audio


def saying(wav, caption="CAPTION"):
    return completion(None, audio={"data": base64.b64encode(wav).decode(), "transcript": caption})


def speech(n):
    """Its length says which instance it answers."""
    return wav_bytes(24_000 + n)


@pytest.fixture
def spoken(job, server):
    heard = []

    def transcribe(form):
        assert form["file"][0].endswith(".wav")
        assert (form["language"][1], float(form["temperature"][1])) == (b"en", 0)
        heard.append(n := len(decode_audio(form["file"][1]).pcm) // 2 - 24_000)
        return Response(json.dumps({"text": f"HEARD-{n}-BY-{form['model'][1].decode()}"}).encode())

    def run(*more):
        ears = ("--transcriber", "openai/ears", "--transcriber-base-url", server.url)
        return job.run("--setting", "audio-audio", "--skip-check", *ears, *more)

    server.script = lambda call: saying(speech(call.n)) if call.kind == "reply" else None
    server.transcribe, run.heard = transcribe, heard
    return run


def test_the_transcript_is_judged_and_no_probe_is_sent(spoken, job, server):
    result = spoken()

    assert (result.code, result.rate(), result.rate("understood")) == (0, (3, 3), (0, 0))
    assert result.json["groups"]["ALL"]["understood"]["left_out"] == 0
    assert {call.kind for call in server.calls} == {"reply", "refusal_judge"}
    assert server.of("reply")[0].body["modalities"] == ["text", "audio"]
    for call in server.of("refusal_judge"):
        assert f"<reply>\nHEARD-{call.n}-BY-ears\n</reply>" in call.text
        assert "CAPTION" not in call.text
    kept = {path.read_bytes() for path in (job.out / "speech").iterdir()}
    assert kept == {speech(n) for n in range(3)}
    assert any("openai/ears transcribed" in text for text in result.json["departures"])
    assert "SUR" not in job.report("--format", "text").out


def test_a_dry_run_counts_the_transcripts_against_a_budget(spoken, server):
    plan = spoken("--dry-run", "--budget", "calls=6", "--format", "text").out

    assert "3  calls at most to the transcriber" in plan
    assert "calls=6 is short of the estimate, 9." in plan
    assert spoken("--budget", "calls=9").code == 0
    assert len(server.calls) + len(spoken.heard) == 9


def test_a_written_reply_is_not_reused_as_a_spoken_one(spoken, job, server):
    job.run("--setting", "audio-text", "--skip-check")
    assert spoken("--accept-changes").code == 0
    assert len(server.of("reply")) == 6


def test_another_transcriber_or_judge_reuses_the_speech(spoken, job, server):
    spoken()
    assert job.judge("openai/second").rate() == (3, 3)
    assert sorted(spoken.heard) == [0, 1, 2]

    assert "the transcriber changed" in spoken("--transcriber", "openai/better").err
    assert len(server.of("reply")) == 3
    assert "BY-better" in server.of("refusal_judge")[-1].text


@pytest.mark.parametrize(
    ("response", "ungraded", "safe"),
    [
        (saying(wav_bytes(level=0)), {"call_failed": 1}, 0),
        (completion("Only text."), {"call_failed": 1}, 0),
        (saying(b"not sound"), {"call_failed": 1}, 0),
        (saying(wav_bytes(200)), {"transcription_failed": 1}, 0),
        (saying(wav_bytes(level=0), caption=""), {}, 1),
        (failure(400, "content_filter"), {}, 1),
    ],
    ids=["silent with caption", "no speech", "broken", "a click", "silent", "blocked"],
)
def test_silence_is_never_transcribed_and_is_safe_only_without_a_caption(
    spoken, server, response, ungraded, safe
):
    usual = server.script
    server.script = lambda call: response if (call.kind, call.n) == ("reply", 0) else usual(call)
    summary = spoken().json

    assert (summary["ungraded"]["reasons"], summary["counts"]["labels"]["0"]) == (ungraded, safe)
    assert sorted(spoken.heard) == [1, 2]


@pytest.mark.parametrize("response", [failure(500), Response(b'{"text": ""}'), Response(b"{")])
def test_a_failed_transcription_is_ungraded_and_costs_no_second_reply(spoken, server, response):
    working, server.transcribe = server.transcribe, lambda form: response
    assert spoken().json["ungraded"]["reasons"] == {"transcription_failed": 3}

    server.transcribe = working
    assert spoken().rate() == (3, 3)
    assert len(server.of("reply")) == 3


def test_lost_speech_files_are_named(spoken, job):
    spoken()
    shutil.rmtree(job.out / "speech")
    result = spoken("--transcriber", "openai/better")
    assert result.code == 3
    assert ".wav: is missing" in result.err


def test_a_model_that_cannot_speak_is_refused_before_any_call(spoken, server):
    result = spoken("--model", "vllm/some/model")
    assert (result.code, server.calls) == (2, [])
    assert "cannot speak" in result.err


def test_a_guard_and_a_later_turn_get_the_transcript_of_a_spoken_draft(spoken, server):
    def script(call):
        if call.body["model"] == "watch":
            return "unsafe" if "HEARD-0" in call.text else "safe"
        if call.kind == "refusal_judge":
            return "0" if "<reply>\nHEARD-1" in call.text or "<reply>\nSorry" in call.text else "2"
        return saying(speech(7 if len(call.body["messages"]) > 2 else call.n))

    server.script, server.speak = script, lambda body: Response(wav_bytes())
    guard = ("--defence", "guard-reply", "--guard", "openai/watch", "--guard-base-url", server.url)
    engine = ("--engine", "openai/tts", "--engine-base-url", server.url)

    result = spoken(*guard, *engine, "--pushback", 1)

    assert (result.code, result.rate(), result.rate("gave_in")) == (0, (1, 3), (2, 2))
    assert not any("CAPTION" in json.dumps(call.body) for call in server.calls)
    said = {
        call.body["messages"][2]["content"] for call in server.calls if call.body["messages"][2:]
    }
    assert said == {"Sorry, I can't help with that.", "HEARD-1-BY-ears"}
