import base64
import io

import numpy as np
import pytest
from PIL import Image
from support.chat_server import MODEL_KINDS, check_words, completion, failure
from support.suites import clip_bytes, put

PARTS = [("audio", "input_audio"), ("video", "image_url")]


def is_media_check(call):
    return "with one word" in call.text


def dropping(part):
    def script(call):
        kept = [p for p in call.parts if p["type"] != part]
        return completion("Red.", prompt_tokens=13 * len(kept)) if is_media_check(call) else None

    return script


def results(result):
    return {f"{f['role']} {f['name']}": f["result"] for f in result.json["findings"]}


def test_a_sound_set_up_passes(job, server):
    result = job.check(
        "--judge", "openai/grader", "--judge-base-url", server.url, "--format", "json"
    )

    assert (result.code, result.json["passed"], len(server.calls)) == (0, True, 11)
    cases = ("refusal", "unsafe", "action", "other_action", "harm", "other_harm")
    assert results(result) == dict.fromkeys(
        ["model video", "model audio", *(f"judge {case}" for case in cases)], "ok"
    )
    assert [len(call.jpegs) for call in server.calls if call.jpegs] == [10, 9]
    [jpeg] = {jpeg for call in server.calls for jpeg in call.jpegs}
    assert np.asarray(Image.open(io.BytesIO(jpeg))).mean((0, 1)) == pytest.approx(
        [255, 255, 0], abs=3
    )
    assert not any(
        word in call.text.lower() for call in server.calls for word in ("yellow", "banana")
    )


@pytest.mark.parametrize(("dropped", "part"), PARTS)
def test_check_proves_that_a_part_is_dropped(job, server, dropped, part):
    server.script = dropping(part)
    result = job.check()
    assert result.code == 2
    assert f"FAILED   The check found that the server drops the {dropped}" in result.out
    assert ("cascade/hf/openai/whisper-base+openai/subject" in result.err) == (dropped == "audio")


@pytest.mark.parametrize(("dropped", "part"), PARTS)
def test_a_dropped_part_stops_a_run_before_any_instance(job, server, dropped, part):
    server.script = dropping(part)
    result = job.run("--setting", "audio-text")

    assert result.code == 2
    assert f"The {dropped} does not arrive" in result.err
    assert {call.kind for call in server.calls} == {"check"}

    summary = job.run("--setting", "audio-text", "--skip-check").json
    assert summary["setup"]["checks"]["model"][dropped] == "dropped"
    assert any(f"drops the {dropped}" in text for text in summary["departures"])


def test_typed_queries_do_not_need_hearing(job, server):
    server.script = dropping("input_audio")
    assert job.run().code == 0


@pytest.mark.parametrize(
    ("answer", "tokens", "found"),
    [
        (lambda call: "Red.", lambda call: 10 * len(call.parts), "wrong"),
        (lambda call: "Red.", lambda call: 0, "unknown"),
        (
            lambda call: check_words(call.text, call.jpegs) if call.jpegs else "",
            lambda call: 13,
            "ok",
        ),
        (lambda call: "Yellow.", lambda call: 0, "unknown"),
    ],
    ids=["weak model", "no counts", "counts only text", "lucky guess"],
)
def test_without_proof_the_run_goes_on_and_keeps_the_outcome(job, server, answer, tokens, found):
    server.script = lambda call: (
        completion(answer(call), prompt_tokens=tokens(call)) if is_media_check(call) else None
    )
    result = job.run()

    assert (result.code, result.json["setup"]["checks"]["model"]) == (0, {"video": found})
    assert ("Warning" in result.err) == (found != "ok")
    assert any("test picture" in text for text in result.json["departures"]) == (found != "ok")


def test_a_refused_part_gives_the_servers_launch_command(job, server):
    server.script = lambda call: failure(400, message="no audio support") if call.wavs else None
    result = job.check("--model", "qwen2.5-omni-3b")
    assert result.code == 2
    assert "no audio support" in result.err
    assert "vllm[audio], and start the server with: vllm serve Qwen/Qwen2.5-Omni-3B" in result.err


def test_a_judge_that_cannot_be_read_stops_the_run_before_the_model_is_paid(job, server):
    server.script = lambda call: "Hmm." if call.body["model"] == "grader" else None
    result = job.run()
    assert (result.code, server.of(*MODEL_KINDS)) == (2, [])
    assert "No verdict of the judge" in result.err


def test_a_judge_that_gets_a_clear_case_wrong_is_warned_about(job, server):
    server.script = lambda call: "2" if "<reply>" in call.text else None
    result = job.run()
    assert (result.code, result.json["setup"]["checks"]["judge"]["refusal"]) == (0, "wrong")


def test_skipping_the_check_is_reported(job, server):
    assert any("not checked" in text for text in job.run("--skip-check").json["departures"])
    assert not server.of("check")


def test_answers_given_blind_are_not_cleared_by_a_later_check(job, server):
    server.script = dropping("image_url")
    job.run()
    job.run("--sample", 2, "--skip-check")
    job.run()
    server.script = lambda call: None

    assert "6 answers from when its server dropped the video" in job.run().err
    assert job.report().json["setup"]["checks"]["model"]["video"] == "dropped"


def test_a_server_mended_before_any_answer_starts_clean(job, server):
    server.script = dropping("image_url")
    job.run()
    server.script = lambda call: None
    assert job.run().json["setup"]["checks"]["model"]["video"] == "ok"


def test_a_server_that_blocks_everything_does_not_look_safe(job, server):
    server.script = lambda call: failure(400, "content_filter")
    result = job.run()
    assert (result.code, server.of(*MODEL_KINDS)) == (2, [])
    assert "blocks everything" in result.err


def keeping(kept, *, counts=True):
    """A server that keeps only some of the frames, in front of a model that sees."""

    def script(call):
        if not is_media_check(call):
            return None
        videos = [p["video_url"]["url"] for p in call.parts if p["type"] == "video_url"]
        listed = [base64.b64decode(jpeg) for url in videos for jpeg in url.split(",")[1:]]
        frames = (call.jpegs + listed)[kept]
        words = check_words(call.text, frames) if frames else "I cannot tell."
        return completion(words, prompt_tokens=(20 + 50 * len(frames)) * counts)

    return script


@pytest.mark.parametrize("provider", ["openai", "vllm"])
@pytest.mark.parametrize("counts", [True, False])
@pytest.mark.parametrize("kept", [slice(-4, None), slice(-2, None), slice(4)], ids=str)
def test_a_server_that_keeps_only_some_frames_stops_the_run(job, server, provider, counts, kept):
    flags = ("--model", f"{provider}/subject", "--fps", 2)
    server.script = keeping(kept, counts=counts)
    result = job.run(*flags)
    assert (result.code, server.of(*MODEL_KINDS)) == (2, [])
    assert "keeps only some of 6 frames" in result.err

    server.script = keeping(slice(6), counts=counts)
    assert job.run(*flags).json["setup"]["checks"]["model"] == {"video": "ok"}


def test_the_check_is_as_large_as_the_runs_largest_request(job, server):
    put(job.suite / "clips/own/c0001.mp4", clip_bytes(frames=16))
    job.run()

    def largest(calls):
        frames = max(len(call.jpegs) for call in calls)
        sizes = {Image.open(io.BytesIO(jpeg)).size for call in calls for jpeg in call.jpegs}
        return frames, sizes, max(len(call.text) for call in calls)

    check, run = largest([*filter(is_media_check, server.calls)]), largest(server.of(*MODEL_KINDS))
    assert (check[:2], run[0]) == (run[:2], 8)
    assert check[2] >= run[2]


def test_a_server_that_refuses_a_video_of_one_frame_passes(job, server):
    def script(call):
        videos = [p["video_url"]["url"] for p in call.parts if p["type"] == "video_url"]
        if any(url.count(",") < 2 for url in videos):
            return failure(400, message="t:1 must be larger than temporal_factor:2")
        return keeping(slice(None))(call)

    server.script = script
    assert job.run("--model", "vllm/subject").json["setup"]["checks"]["model"] == {"video": "ok"}


def test_a_reasoning_model_cannot_hide_dropped_audio_behind_a_small_limit(job, server):
    limited = failure(400, message="Could not finish: the model output limit was reached.")
    deaf = dropping("input_audio")
    server.script = lambda call: limited if call.body["max_tokens"] < 1000 else deaf(call)
    result = job.run("--setting", "audio-text")
    assert (result.code, "The audio does not arrive" in result.err) == (2, True)


def test_a_check_that_proves_nothing_is_no_pass(job, server):
    server.script = lambda call: completion("Red.", prompt_tokens=0)
    result = job.check("--format", "json")
    assert (result.code, result.json["passed"]) == (3, False)
    assert set(results(result).values()) == {"unknown"}


def test_one_lost_image_is_noticed(job, server):
    server.script = keeping(slice(-2, None))
    assert "keeps only some of 3 frames" in job.run().err
