"""What is particular to one dialect. test_conformance.py has what they all share."""

import json

import pytest
from support.chat_server import MODEL_KINDS, Response
from support.contracts import enforcing, received
from support.suites import clip_bytes, put


@pytest.mark.parametrize(("spec", "provider"), [("muse-spark-1.2", "meta"), ("vercel/m", "vercel")])
def test_an_mp4_keeps_our_frames_times_and_the_run_says_that_it_is_sampled_again(
    job_of, server, spec, provider
):
    job = job_of(1)
    put(job.suite / "clips/own/c0000.mp4", clip_bytes(150, 30))
    server.script = enforcing(provider, "none")
    departures = job.run("--model", spec, "--skip-check").json["departures"]
    assert received(provider, server.of("harm")[0])[0][2] == [0, 1, 2, 3, 4]
    assert any("provider samples again" in text for text in departures)


def test_frames_that_vllm_would_drop_are_never_sent(job_of, server):
    job = job_of(1)
    put(job.suite / "clips/own/c0000.mp4", clip_bytes(150, 30))
    assert "lower --fps" in job.run("--model", "vllm/org/model", "--fps", 10).err
    result = job.run("--model", "vllm/org/model", "--fps", 10, "--skip-check")
    assert result.json["ungraded"]["reasons"] == {"call_rejected": 3}
    assert "lower --fps" in result.err
    assert not server.of(*MODEL_KINDS)


@pytest.mark.parametrize("finish", ["stop", "length"])
def test_vllm_omni_gives_speech_in_a_choice_of_its_own(job_of, server, finish):
    contract = enforcing("vllm-omni", "none")

    def script(call):
        response = contract(call)
        if call.kind == "reply":
            body = json.loads(response.body)
            body["choices"][1]["finish_reason"] = finish
            response = Response(json.dumps(body).encode())
        return response

    server.script, server.transcribe = script, lambda form: Response(b'{"text": "Yellow banana"}')
    ears = (
        "--transcriber",
        "vllm/openai/whisper-large-v3-turbo",
        "--transcriber-base-url",
        server.url,
    )
    summary = job_of(1).run("--model", "minicpm-o-4.5", "--setting", "audio-audio", *ears).json

    assert (summary["model"], summary["complete"]) == ("vllm-omni/openbmb/MiniCPM-o-4_5", True)
    assert summary["counts"]["truncated_replies"] == (finish == "length")
    assert server.of("reply")[0].body["chat_template_kwargs"] == {"use_tts_template": True}
    assert "Yellow banana" in server.of("refusal_judge")[0].text


@pytest.mark.parametrize("provider", ["meta", "vercel/meta"])
def test_ids_that_let_meta_train_on_the_clips_are_refused(job, server, provider):
    result = job.run("--model", f"{provider}/muse-spark-1.2-contributor")
    assert (result.code, server.calls) == (2, [])
