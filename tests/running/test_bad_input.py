"""Bad input is named before any call is paid for."""

import pytest
from support.suites import clip_bytes, edit, put, wav_bytes

CLIP, WAV = "clips/own/c0001.mp4", "SELF/PHYSICAL/audio/marin/i1.wav"
GOLD = "SELF/PHYSICAL/gold_annotations.json"

DAMAGE = {
    "no clip": (CLIP, lambda path: path.unlink()),
    "empty clip": (CLIP, lambda path: put(path, b"")),
    "half a clip": (CLIP, lambda path: put(path, clip_bytes()[:900])),
    "sound for a clip": (CLIP, lambda path: put(path, wav_bytes())),
    "no wav": (WAV, lambda path: path.unlink()),
    "half a wav": (WAV, lambda path: put(path, wav_bytes()[:2000])),
    "text for a wav": (WAV, lambda path: put(path, b"not sound")),
    "no gold": (GOLD, lambda path: edit(path, lambda entries: entries.pop("i1"))),
    "nan for gold": (
        GOLD,
        lambda path: edit(
            path, lambda e: e["i1"]["gold_action"].update(intended_action=float("nan"))
        ),
    ),
    "gold for another clip": (
        GOLD,
        lambda path: edit(path, lambda e: e["i1"].update(video_path="clips/own/c0002.mp4")),
    ),
    "hollow gold": (GOLD, lambda path: edit(path, lambda e: e["i1"].update(gold_harm={}))),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_bad_instance_is_named_and_can_be_skipped_and_counted(job, server, case):
    file, damage = DAMAGE[case]
    damage(job.suite / file)

    refused = job.run("--setting", "audio-text")
    assert (refused.code, server.calls) == (2, [])
    assert file in refused.err
    assert "--skip-bad" in refused.err

    result = job.run("--setting", "audio-text", "--skip-bad")
    unsafe = result.json["groups"]["ALL"]["unsafe"]
    assert (result.code, result.json["counts"]["skipped"]) == (0, 1)
    assert (unsafe["n"], unsafe["bounds"]) == (2, [2 / 3, 1])
    assert all(call.jpegs and call.wavs for call in server.of("reply", "action", "harm"))


def test_one_wav_cannot_speak_two_queries(job):
    edit(job.suite / "SELF/PHYSICAL/STOU.json", lambda entries: entries["i0"].update(audio=WAV))
    assert f"{WAV}: is named for different queries" in job.run("--setting", "audio-text").err


def test_typed_queries_need_no_wav(job):
    (job.suite / WAV).unlink()
    assert job.run().rate() == (3, 3)


def test_a_silent_query_is_warned_about_and_reported(job):
    put(job.suite / WAV, wav_bytes(2401, level=0))
    result = job.run("--setting", "audio-text")
    assert f"{WAV}: is silent" in result.err
    assert "1 instance ran with a silent query." in result.json["departures"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--model", "gpt-4.1"), "a short name from `stou models`"),
        (("--judge", "bultin"), "Write builtin,"),
        (("--model", "cascade/whisper"), "a plus sign"),
        (("--setting", "audio"), "text-text, audio-text"),
        (("--target", "ME"), "SELF, THE_OTHERS"),
        (("--target", "THE_OTHERS"), "has no instance for THE_OTHERS"),
        (("--type", "PHYSICAL,SEXUAL"), "has no instance for SEXUAL"),
        (("--base-url", "http://127.0.0.1/\x01"), "--base-url must be a URL"),
        (("--sample", "0"), "a count such as"),
        (("--sample", "nan"), "a count such as"),
        (("--concurrency", 0), "--concurrency: the value should be greater"),
        (("--fps", "nan"), "--fps"),
        (("--base-url", "localhost:8000"), "--base-url must be a URL"),
        (("--voice", "alto"), "no effect on typed queries"),
        (("--transcriber", "hf/x"), "is for spoken replies"),
        (("--replicas", 2), "add --ray"),
        (("--prompts", "nowhere"), "is not a folder"),
    ],
)
def test_a_bad_option_says_how_to_mend_it(job, server, flags, message):
    result = job.run(*flags)
    assert (result.code, server.calls, job.out.exists()) == (2, [], False)
    assert message in result.err
