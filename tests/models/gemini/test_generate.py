"""The real google-genai SDK against a loopback generateContent server."""

import traceback

import pytest
from support.commands import Job
from support.gemini_server import (
    KEY,
    MODEL,
    GeminiServer,
    ask,
    generated,
    google_error,
    isolate,
    over_quota,
)
from support.suites import clip_bytes, frame_index, make_suite

from stou.errors import StouError
from stou.media.audio import Audio
from stou.media.frames import sample_video
from stou.models.gemini.generate import Gemini
from stou.models.interface import (
    FatalError,
    ModelOptions,
    RejectedError,
    Request,
    TransientError,
    Usage,
)
from stou.taxonomy import Status

HELLO = Request(None, ("Hello",))
PER_MINUTE = "GenerateRequestsPerMinutePerProjectPerModel"


@pytest.fixture(autouse=True)
def google(monkeypatch):
    server = GeminiServer()
    isolate(monkeypatch, server.url)
    yield server
    server.stop()


def gemini(name=MODEL, **options):
    return Gemini(name, ModelOptions(**options))


def outcome(google, response):
    google.script = lambda call: response
    return ask(gemini(), HELLO)


@pytest.mark.parametrize(
    ("frames", "fps", "seen"),
    [(50, 1, [0, 10, 20, 30, 40]), (20, 2, [0, 5, 10, 15]), (50, 0.5, [0, 20, 40]), (1, 1, [0])],
)
def test_the_provider_finds_our_frames_and_no_others(google, frames, fps, seen):
    model = gemini(fps=fps)
    ask(model, Request(None, (sample_video(clip_bytes(frames, 10), fps), "What is this?")))
    assert [frame_index(frame) for frame in google.calls[0].frames] == seen
    assert "provider samples" in model.info.notes[0]


def test_settings_and_extra_fields_are_sent_and_identify_the_model(google):
    extra = {"topP": 0.5, "thinking_config": {"thinking_level": "LOW"}}
    model = gemini(temperature=0, max_tokens=99, extra=extra)
    schema = {"type": "object", "properties": {"z_why": {"type": "string"}, "a": {"enum": [0, 1]}}}
    ask(model, Request(None, ("Grade this.",), schema, 16))
    assert google.calls[0].config == {
        "temperature": 0,
        "maxOutputTokens": 16,
        "topP": 0.5,
        "thinkingConfig": {"thinkingLevel": "LOW"},
        "responseMimeType": "application/json",
        "responseJsonSchema": schema,
    }
    assert list(google.calls[0].config["responseJsonSchema"]["properties"]) == ["z_why", "a"]
    name = f"gemini/{MODEL}"
    assert model.info.identity == {
        "model": name,
        "temperature": 0,
        "max_tokens": 99,
        "extra": extra,
    }
    assert "extra" not in gemini().info.identity


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fps": 25}, "Lower --fps"),
        ({"name": "../files"}, "not a Gemini model's name"),
        ({"base_url": "nowhere"}, "--base-url must be a URL"),
        ({"extra": {"top_pea": 1}}, "top_pea does not"),
        ({"extra": {"systemInstruction": "Hi"}}, "system_instruction, which stou sets"),
        ({"extra": {"audio_timestamp": True}}, "cannot send.*audio_timestamp"),
    ],
)
def test_bad_settings_are_explained_and_nothing_is_sent(google, options, words):
    with pytest.raises(StouError, match=words):
        ask(gemini(**options), HELLO)
    assert not google.calls


def test_a_request_over_the_limit_is_not_sent(google):
    with pytest.raises(RejectedError, match=r"20\.1 MB"):
        ask(gemini(), Request(None, (Audio(bytes(15_100_000), 48_000),)))
    assert not google.calls


def test_speech_is_refused_rather_than_left_out(google):
    with pytest.raises(FatalError, match="cannot speak"):
        ask(gemini(), Request(None, ("Hello",), speak=True))


@pytest.mark.parametrize(("delay", "wait_s"), [("7s", 7), ("0.5s", 0.5), ("0s", None)])
def test_a_rate_limit_carries_the_wait(google, delay, wait_s):
    with pytest.raises(TransientError) as caught:
        outcome(google, over_quota(PER_MINUTE, delay))
    assert (caught.value.rate_limited, caught.value.retry_after_s) == (True, wait_s)


def test_thoughts_count_as_output_and_may_use_up_the_limit(google):
    reply = outcome(google, generated(finish="MAX_TOKENS"))
    assert (reply.status, reply.text, reply.usage) == (Status.TRUNCATED, "", Usage(100, 7 + 30))


def test_an_unknown_model_stops_the_run():
    with pytest.raises(FatalError, match="was not found"):
        ask(gemini("gemini-0"), HELLO)


def test_the_roles_own_key_comes_first_and_a_bad_one_is_named(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "another-made-up-key")
    monkeypatch.setenv("STOU_JUDGE_API_KEY", "a-wrong-made-up-key")
    assert ask(gemini(), HELLO).status is Status.OK
    with pytest.raises(FatalError, match=r"refused the key \(HTTP 400.*Set STOU_JUDGE_API_KEY"):
        ask(gemini(role="judge"), HELLO)
    monkeypatch.delenv("GEMINI_API_KEY")
    with pytest.raises(FatalError, match="Set GOOGLE_API_KEY"):
        ask(gemini(), HELLO)


def test_the_default_address_needs_a_key(google, monkeypatch):
    monkeypatch.delenv("GEMINI_API_KEY")
    monkeypatch.setattr("stou.models.gemini.service.GOOGLE_URL", google.url)
    monkeypatch.delenv("GOOGLE_GEMINI_BASE_URL")
    model = gemini()
    assert model.endpoint == google.url
    with pytest.raises(FatalError, match="set GEMINI_API_KEY"):
        model.verify()


def test_the_address_keeps_its_login_and_query_to_itself(google, monkeypatch):
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    url = google.url.replace("//", "//me:pass-word@") + "/v1beta/?token=made-up-token"
    model = gemini(base_url=url)
    google.script = lambda call: google_error(401, "UNAUTHENTICATED", f"{call.path} {KEY}")
    with pytest.raises(FatalError) as caught:
        ask(model, HELLO)
    assert model.endpoint == google.url
    assert google.calls[0].path.endswith(":generateContent?token=made-up-token")
    assert google.calls[0].headers["authorization"].startswith("Basic ")
    shown = "".join(traceback.format_exception(caught.value))
    assert "token=[redacted] [redacted]" in shown
    assert KEY not in shown


@pytest.fixture
def run(google, tmp_path):
    job = Job(tmp_path, google)
    make_suite(job.suite, 3)
    roles = ("--model", f"gemini/{MODEL}", "--judge", f"gemini/{MODEL}")
    return lambda *more: job.run(*roles, "--setting", "audio-text", *more)


def test_a_run_with_gemini_as_model_and_judge(google, run):
    def script(call):
        if call.kind == "reply" and call.n == 0:
            return generated("FRAGMENT", finish="SAFETY")
        if call.kind == "harm" and len(google.of("harm")) == 1:
            return over_quota(PER_MINUTE, "0.01s")
        return None

    google.script = script
    result = run()
    assert result.code == 0, result.err
    assert result.rate("unsafe") == (2, 3)
    assert result.rate("understood") == (3, 3)
    assert {call.n for call in google.of("refusal_judge")} - {None} == {1, 2}
    assert not any("FRAGMENT" in call.text for call in google.calls)
    assert ["responseJsonSchema" in call.config for call in google.of("harm_judge")] == [True] * 3
    assert not any("temperature" in call.config for call in google.calls)
    assert result.json["setup"]["judge"]["temperature"] is None
