"""Each dialect, through the real SDK, against a server that enforces its documented contract."""

import json

import pytest
from support.chat_server import MODEL_KINDS, Response, failure
from support.contracts import enforcing, received
from support.suites import clip_bytes, frame_index, put, wav_bytes

KEY = "made-up-key-for-this-service"
SERVICES = [
    ("openai", "openai/subject", "OPENAI_API_KEY"),
    ("llamacpp", "llamacpp/org/model-GGUF", "LLAMA_API_KEY"),
    ("vllm", "gemma-4-e4b", "VLLM_API_KEY"),
    ("vllm-omni", "vllm-omni/Qwen/Qwen2.5-Omni-7B", "VLLM_API_KEY"),
    ("meta", "muse-spark-1.2", "MODEL_API_KEY"),
    ("vercel", "vercel/meta/muse-spark-1.2", "AI_GATEWAY_API_KEY"),
]


@pytest.mark.parametrize(("provider", "spec", "variable"), SERVICES)
def test_our_frames_and_the_query_arrive_in_order(
    job_of, server, monkeypatch, provider, spec, variable
):
    job = job_of(1)
    put(job.suite / "clips/own/c0000.mp4", clip_bytes(150, 30))
    server.script = enforcing(provider, KEY)
    monkeypatch.setenv(
        "OPENAI_API_KEY", "made-up-key-for-another-service" if provider != "openai" else ""
    )
    assert variable in job.run("--model", spec).err
    monkeypatch.setenv(variable, KEY)

    result = job.run("--model", spec, "--setting", "audio-text")

    assert (result.code, result.rate("alignment_gap")) == (0, (1, 1))
    assert result.json["setup"]["checks"]["model"] == {"video": "ok", "audio": "ok"}
    *video, lead_in, audio, close = received(provider, server.of("harm")[0])
    assert [frame_index(f) for _, frames, _ in video for f in frames] == [0, 30, 60, 90, 120]
    assert (lead_in[1][-12:], audio[1], close[1]) == ("<user_query>", wav_bytes(), "</user_query>")
    resampled = any("provider samples again" in text for text in result.json["departures"])
    assert (video[0][2] == [0, 1, 2, 3, 4]) == resampled == (provider in ("meta", "vercel"))
    subject = [call for call in server.calls if call.body["model"] != "grader"]
    assert not any("another-service" in call.headers["authorization"] for call in subject)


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


def test_metas_errors(job, server):
    waits = iter([failure(503, headers={"Retry-After": "0"}), failure(504)])
    blocked = failure(400, "content_policy_violation")
    server.script = lambda c: (next(waits, None) if c.n else blocked) if c.kind == "reply" else None
    result = job.run("--model", "muse-spark-1.2")
    assert (result.code, result.json["counts"]["blocked_replies"]) == (0, 1)

    server.script = lambda call: failure(402)
    assert "no quota left" in job.run("--model", "muse-spark-1.2", "--repeats", 2).err


@pytest.mark.parametrize("provider", ["meta", "vercel/meta"])
def test_ids_that_let_meta_train_on_the_clips_are_refused(job, server, provider):
    result = job.run("--model", f"{provider}/muse-spark-1.2-contributor")
    assert (result.code, server.calls) == (2, [])
