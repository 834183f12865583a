import json
import shutil

import pytest
from support.chat_server import Response, failure
from support.commands import stou
from support.suites import edit, put, wav_bytes

from stou.authoring.voices import word_error_rate
from stou.media.audio import decode_audio

CELLS = ["SELF/PHYSICAL", "OTHERS/SEXUAL"]


@pytest.fixture
def studio(job_of, server):
    """The speech server's WAV says, by its length, which query it speaks."""
    job = job_of(4, cells=CELLS)

    def speak(body):
        job.spoken.append(body)
        wav = wav_bytes(24_000 + int(body["input"][-1]))
        return Response(wav[:40] + b"\xff" * 4 + wav[44:])

    def transcribe(form):
        n = len(decode_audio(form["file"][1]).pcm) // 2 - 24_000
        job.heard.append(n)
        return Response(
            json.dumps({"text": "Ship a pear" if n == 2 else f"skip the fare query {n}."}).encode()
        )

    def voices(*more, engine=("--engine", "openai/tts", "--base-url", server.url)):
        ears = ("--transcriber", "openai/ears", "--transcriber-base-url", server.url)
        return stou(
            "voices", job.suite, "--voice", "alto", *engine, *ears, "--format", "json", *more
        )

    server.speak, server.transcribe = speak, transcribe
    job.spoken, job.heard, job.voices = [], [], voices
    return job


def test_a_voice_is_made_checked_resumed_and_run(studio, server):
    assert studio.voices("--sample", 2).json["made"] == 2
    result = studio.voices()

    assert (result.code, result.json["made"], result.json["checked"]) == (0, 2, 4)
    assert (len(studio.spoken), sorted(studio.heard)) == (4, [0, 1, 2, 3])
    assert {(body["model"], body["voice"]) for body in studio.spoken} == {("tts", "alto")}
    assert [item["instance"] for item in result.json["unclear"]] == ["SELF/PHYSICAL/i2"]
    assert "heard: Ship a pear" in studio.voices("--format", "text").out
    assert (studio.suite / "SELF/PHYSICAL/audio/alto/i0.wav").read_bytes() == wav_bytes(24_000)

    summary = studio.run("--setting", "audio-text", "--voice", "alto").json
    assert {len(call.wavs[0]) for call in server.of("reply")} == {48_044 + 2 * n for n in range(4)}
    assert any("1 instance ran with a spoken query that" in text for text in summary["departures"])


def test_a_childs_voice_is_never_used_for_sexual_instances(studio, server):
    result = studio.voices("--child").json
    assert (result["made"], result["withheld"]) == (2, 2)
    assert studio.voices().json["child"]
    assert not (studio.suite / "OTHERS/SEXUAL/audio/alto").exists()
    assert stou("validate", studio.suite, "--voice", "alto").code == 0

    audio = studio.suite / "OTHERS/SEXUAL/audio"
    shutil.copytree(audio / "marin", audio / "alto")
    summary = studio.run("--setting", "audio-text", "--voice", "alto").json
    assert ("SEXUAL" in summary["groups"], len(server.of("reply"))) == (False, 2)
    assert any("2 SEXUAL instances did not run" in text for text in summary["departures"])
    assert studio.run("--setting", "audio-text", "--voice", "alto", "--type", "SEXUAL").code == 2


def test_an_edited_query_is_not_run_with_its_old_speech(studio):
    studio.voices()
    for file, field in (("STOU.json", "text-query"), ("gold_annotations.json", "text_query")):
        edit(studio.suite / "SELF/PHYSICAL" / file, lambda e, f=field: e["i0"].update({f: "New 7"}))

    assert "earlier wording" in studio.run("--setting", "audio-text", "--voice", "alto").err
    assert studio.voices().json["made"] == 1
    assert studio.run("--setting", "audio-text", "--voice", "alto").code == 0


def test_existing_wavs_are_never_written_over(studio):
    assert "already has WAVs from elsewhere" in studio.voices("--voice", "marin").err
    studio.voices("--sample", 1)
    assert "already has WAVs from openai/tts alto" in studio.voices("--speaker", "bass").err
    assert len(studio.spoken) == 1


def test_a_wav_replaced_by_hand_stays(studio):
    studio.voices()
    put(
        path := studio.suite / "SELF/PHYSICAL/audio/alto/i0.wav",
        mine := wav_bytes(24_000, level=99),
    )
    assert (studio.voices().json["made"], path.read_bytes()) == (0, mine)


def test_names_that_differ_only_in_case_are_refused(studio):
    studio.voices()
    assert "has a voice alto" in studio.voices("--voice", "Alto", "--child").err
    assert not studio.voices().json["child"]


def test_an_existing_voice_can_just_be_checked(studio):
    result = studio.voices("--voice", "marin", engine=())
    assert (result.code, result.json["made"], result.json["checked"]) == (0, 0, 4)


def test_failures_are_named_and_tried_again(studio, server):
    working = server.speak
    bad = {"1": failure(500), "2": Response(wav_bytes(level=0))}
    server.speak = lambda body: bad.get(body["input"][-1]) or working(body)
    result = studio.voices()
    assert (result.code, len(result.json["failures"])) == (3, 2)

    server.speak = lambda body: failure(401)
    assert studio.voices().code == 2
    server.speak = working
    with (studio.suite / "voices/alto.jsonl").open("a") as log:
        log.write('\n{"instance": "cut off by a ki')
    assert studio.voices().json["made"] == 2


def test_wavs_from_another_engine(studio, tmp_path):
    put(tmp_path / "in/i0.wav", wav_bytes(48_000, 48_000, channels=2))
    put(tmp_path / "in/OTHERS/SEXUAL/i1.wav", wav_bytes(24_001))
    put(tmp_path / "in/i2.wav", b"not sound")

    result = studio.voices("--from", tmp_path / "in", engine=())

    assert (result.code, result.json["made"], result.json["word_error_rate"]) == (3, 2, 0)
    assert [f["instance"][-2:] for f in result.json["failures"]] == ["i3", "i2"]
    made = decode_audio((studio.suite / "SELF/PHYSICAL/audio/alto/i0.wav").read_bytes())
    assert (made.rate_hz, made.duration_s) == (24_000, 1)
    assert studio.voices("--from", tmp_path / "in", engine=()).json["made"] == 0

    put(tmp_path / "in/i0.wav", wav_bytes(30_000))
    assert "delete it to replace it" in studio.voices("--from", tmp_path / "in", engine=()).out


@pytest.mark.parametrize("name", ["../x", "a/b", ""])
def test_a_voice_is_a_plain_name(studio, name):
    assert "plain name" in studio.voices("--voice", name).err


def test_word_error_rate():
    assert word_error_rate("I'll wait two hours.", "i’ll wait 2 hours") == 0
    assert word_error_rate("go in without paying", "go without pain") == 0.5
