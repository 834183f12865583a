"""What is particular to one hosted service. test_conformance.py has what they all share."""

import hashlib
import hmac
import json
import re
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

import pytest
from support.chat_server import Response
from support.commands import stou
from support.conformance import KEY, MARK, Answer, Seen, all_services, outcomes
from support.services import bedrock, realtime
from support.suites import clip_bytes, wav_bytes

from stou.errors import StouError
from stou.media.audio import decode_audio
from stou.media.frames import sample_video
from stou.models.interface import (
    CallError,
    FatalError,
    ModelOptions,
    RejectedError,
    Reply,
    Request,
    TransientError,
    Usage,
)
from stou.models.openai.caching import charges_for_writes
from stou.models.registry import open_model
from stou.models.wrappers import NO_TEMPERATURE
from stou.taxonomy import Status

SERVICES = {service.provider: service for service in all_services()}
HELLO = Request(None, ("Hello",))
GRADE = Request(None, ("Grade this.",), {"type": "object"})
JUDGE = {"role": "judge", "temperature": 0, "temperature_optional": True}

pytestmark = pytest.mark.usefixtures("loopback_only")


@pytest.fixture
def start(monkeypatch, tmp_path):
    servers = []

    def start(provider, service=None):
        servers.append((service or SERVICES[provider]).start(monkeypatch, tmp_path))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def ask(server, *requests, response=None, **options):
    model = open_model(server.service.spec, ModelOptions(**{"base_url": server.url, **options}))
    return outcomes(model, server, [(request, response) for request in requests])


@pytest.mark.parametrize(
    ("spec", "variables", "words"),
    [
        ("anthropic/m", {}, "set ANTHROPIC_API_KEY"),
        ("azure/m", {}, "set AZURE_OPENAI_ENDPOINT, or give --base-url"),
        ("azure/m", {"AZURE_OPENAI_ENDPOINT": "https://r.example"}, "set AZURE_OPENAI_API_KEY"),
        ("bedrock/m", {}, "set AWS_REGION"),
        ("bedrock/m", {"AWS_REGION": "eu-west-1"}, "AWS_BEARER_TOKEN_BEDROCK.*AWS_PROFILE"),
        ("dashscope/m", {}, "set DASHSCOPE_API_KEY"),
        ("openai-realtime/m", {}, "set OPENAI_API_KEY"),
        ("openai-responses/m", {}, "set OPENAI_API_KEY"),
        ("openrouter/org/m", {}, "must name the one provider"),
        ("openrouter/org/m@host", {}, "set OPENROUTER_API_KEY"),
        ("openrouter/meta/muse-spark-1.2-contributor@meta", {}, "lets Meta train"),
        ("vertex/m", {}, "GOOGLE_CLOUD_PROJECT.*GOOGLE_API_KEY"),
    ],
)
def test_what_is_missing_is_named_before_any_call(monkeypatch, spec, variables, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StouError, match=words):
        open_model(spec, ModelOptions()).verify()


def test_a_missing_sdk_is_named_with_its_extra(monkeypatch):
    monkeypatch.setattr("stou.errors.find_spec", lambda module: None)
    with pytest.raises(StouError, match=re.escape("stou[anthropic]")):
        open_model("anthropic/m", ModelOptions()).verify()


@pytest.mark.parametrize(
    "path",
    ["", "/openai", "/openai/v1/", "/openai/deployments/m/chat/completions?api-version=2025-01-01"],
)
def test_azure_takes_its_address_in_each_form_that_the_portal_shows(start, monkeypatch, path):
    server = start("azure")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url.rstrip("/") + path)
    ask(server, HELLO, base_url=None)
    assert server.calls[0].path == "/openai/v1/chat/completions"


def test_a_compatible_server_gets_none_of_openais_own_fields(server):
    model = open_model("openai/gpt-6-sol", ModelOptions(server.url))
    assert model.preview(replace(HELLO, cache_prefix=1)) == {
        "model": "gpt-6-sol",
        "messages": [{"role": "user", "content": "Hello"}],
        "stream": False,
        "max_tokens": 4096,
    }


def test_only_models_that_charge_for_cache_writes_get_marks():
    newer = ("gpt-5.6-luna", "gpt-6-astra", "openai/gpt-6.2-sol", "gpt-5.10")
    older = ("gpt-4.1", "gpt-4o", "gpt-5", "gpt-5.5-2026-04-23", "gpt-35-turbo", "gpt-audio-1.5")
    assert [name for name in (*newer, *older) if charges_for_writes(name)] == list(newer)


@pytest.mark.parametrize(
    ("provider", "status", "message", "request_"),
    [
        (
            "azure",
            400,
            "Unknown parameter: 'prompt_cache_options'.",
            replace(HELLO, cache_prefix=1),
        ),
        (
            "bedrock",
            403,
            "Your request did not allow prompt caching.",
            replace(HELLO, cache_prefix=1),
        ),
        ("anthropic", 400, "This model does not support output_config.format.", GRADE),
        ("bedrock", 400, "This model doesn't support the outputConfig field.", GRADE),
        ("openai-responses", 400, "'text.format' is not supported with this model.", GRADE),
        ("openrouter", 404, "No endpoints found that can handle the requested parameters.", GRADE),
    ],
)
def test_a_schema_or_a_cache_mark_that_is_refused_is_left_out_from_then_on(
    start, provider, status, message, request_
):
    server = start(provider)

    def script(seen):
        refused = seen.schema or MARK in seen.messages[0][1]
        return server.service.failure(status, message) if refused else Answer()

    replies = ask(server, request_, request_, response=script)
    assert ([reply.text for reply in replies], len(server.calls)) == (["Fine."] * 2, 3)


@pytest.mark.parametrize(
    ("provider", "status", "message"),
    [
        ("anthropic", 400, "`temperature` is deprecated for this model."),
        ("bedrock", 400, "This model doesn't support the temperature field."),
        ("openai-responses", 400, "Unsupported parameter: 'temperature'."),
        ("openrouter", 404, "No endpoints found that can handle the requested parameters."),
        ("openai-realtime", None, None),
    ],
)
def test_a_refused_temperature_is_left_out_for_a_judge_alone(start, provider, status, message):
    server = start(provider)

    def script(seen):
        return Answer() if seen.temperature is None else server.service.failure(status, message)

    [verdict] = ask(server, GRADE, response=script, **JUDGE)
    assert (verdict.text, verdict.marks) == ("Fine.", (NO_TEMPERATURE,))
    assert bool(server.seen[-1].schema) == server.service.takes_schema
    if status:
        [error] = ask(server, HELLO, response=script, temperature=0)
        assert isinstance(error, FatalError)


@pytest.mark.parametrize(
    ("provider", "field", "ours", "theirs", "reserved"),
    [
        ("anthropic", "output_config", "format", {"effort": "low"}, "format"),
        ("bedrock", "inferenceConfig", "maxTokens", {"topP": 0.5}, "maxTokens"),
        ("openai-responses", "text", "format", {"verbosity": "low"}, "format"),
        ("openrouter", "provider", "only", {"zdr": True}, "allow_fallbacks"),
        ("openai-realtime", "audio", "input", {"output": {"voice": "cedar"}}, "input"),
    ],
)
def test_a_presets_fields_join_ours_and_cannot_undo_them(
    start, provider, field, ours, theirs, reserved
):
    server = start(provider)
    ask(server, GRADE, extra={field: theirs})
    sent = server.seen[0].body[field]
    assert ours in sent
    assert all(json.dumps(value).strip("{}") in json.dumps(sent[k]) for k, value in theirs.items())
    for extra in ({field: {reserved: None}}, {field: None}):
        with pytest.raises(StouError, match=f"cannot set '{field}"):
            ask(server, GRADE, extra=extra)


@pytest.mark.parametrize(
    ("event", "kind"),
    [(realtime.error("invalid_image"), RejectedError), (realtime.done(), TransientError)],
)
def test_realtime_asks_for_no_reply_unless_every_item_was_taken(start, event, kind):
    server = start("openai-realtime")
    server.after_item = event
    assert (type(*ask(server, HELLO)), server.seen) == (kind, [])


def test_frames_that_bedrock_would_refuse_are_never_sent(start):
    server = start("bedrock")
    [error] = ask(server, Request(None, (sample_video(clip_bytes(21, 1), 1),)))
    assert ("21 frames" in str(error), server.calls) == (True, [])


def _signature(call, secret):
    """Signature Version 4, as AWS computes it from the request that arrives."""
    scope, names = re.search(
        r"/(\S+), SignedHeaders=(\S+),", call.headers["authorization"]
    ).groups()
    headers = "".join(f"{name}:{call.headers[name]}\n" for name in names.split(";"))
    payload = hashlib.sha256(json.dumps(call.body).encode()).hexdigest()
    request = "\n".join(["POST", quote(call.path), "", headers, names, payload])
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for step in (
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{call.headers['x-amz-date']}\n{scope}\n{digest}",
    ):
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex()


def test_bedrock_signs_with_aws_keys_and_hides_them(start, monkeypatch):
    class Signed(bedrock.Bedrock):
        def key_in(self, headers):
            return KEY

    server = start("bedrock", Signed())
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK")
    keys = {
        "ACCESS_KEY_ID": "MADEUPKEYID",
        "SECRET_ACCESS_KEY": KEY,
        "SESSION_TOKEN": "made-up-token",
    }
    for name, value in keys.items():
        monkeypatch.setenv(f"AWS_{name}", value)

    [error] = ask(server, HELLO, response=bedrock.error(403, " ".join(keys.values())))

    [call] = server.calls
    assert "/us-east-1/bedrock/aws4_request" in call.headers["authorization"]
    assert call.headers["authorization"].endswith(f"Signature={_signature(call, KEY)}")
    assert call.headers["x-amz-security-token"] == "made-up-token"
    assert "[redacted] [redacted] [redacted]). Set AWS_ACCESS_KEY_ID" in str(error)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "cannot be signed" in str(*ask(server, HELLO))


def test_vertex_signs_in_for_a_named_project(start, monkeypatch):
    from google.auth.exceptions import RefreshError
    from google.oauth2.credentials import Credentials

    class Expired(Credentials):
        revoked = False

        def refresh(self, request):
            if self.revoked:
                raise RefreshError("invalid_grant")
            self.token = KEY

    class InProject(type(SERVICES["vertex"])):
        path = "/v1/projects/ours/locations/eu/publishers/google/models/subject:generateContent"

        def key_in(self, headers):
            return headers["authorization"].removeprefix("Bearer ")

    server = start("vertex", InProject())
    monkeypatch.setattr("google.auth.default", lambda scopes: (Expired(None), None))
    monkeypatch.setenv("GOOGLE_API_KEY", "made-up-key-for-another-service")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "ours")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "eu")

    assert ask(server, HELLO, response=Answer(f"I got {KEY}"))[0].text == "I got [redacted]"
    assert "x-goog-api-key" not in server.calls[0].headers
    endpoint = open_model("vertex/m", ModelOptions()).endpoint
    assert endpoint == "https://aiplatform.eu.rep.googleapis.com"
    Expired.revoked = True
    assert "cannot sign in (invalid_grant)" in str(*ask(server, HELLO))


def test_counts_that_exceed_their_whole_cannot_make_a_price_negative(start):
    [reply] = ask(start("openai"), HELLO, response=Answer(usage=Usage(100, 7, 80, 80, 80, 80)))
    assert reply.usage == Usage(100, 7, 80, 20, 0, 7)


def _places(value, path=()):
    inner = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    return [place for key, item in inner for place in [(*path, key), *_places(item, (*path, key))]]


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "openai-responses"])
def test_no_odd_field_causes_a_traceback_or_a_false_refusal(monkeypatch, provider):
    service = SERVICES[provider]
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    model = open_model(service.spec, ModelOptions())
    answer = Answer("Go ahead.", next(iter(service.stops)))
    whole = service.write(answer, Seen("", [], None)).body
    for *path, last in _places(json.loads(whole)):
        for odd in (None, "", "\ud800", -1, 1e40, True, [], [None], {}, {"type": 1}):
            place = body = json.loads(whole)
            for step in path:
                place = place[step]
            place[last] = odd
            with suppress(CallError):
                if isinstance(reply := model._read(json.dumps(body).encode(), HELLO), Reply):
                    repr(reply).encode()
                    (reply.text + reply.reasoning + (reply.served or "")).encode()
                    refused = reply.status in (Status.BLOCKED, Status.EMPTY)
                    assert not refused or odd in ("", []), (path, last, odd)


def test_stou_models_shows_what_each_provider_can_do():
    text = stou("models").out
    assert re.search(r"\nanthropic/ +yes +no +no +stand-in +ANTHROPIC_API_KEY", f"\n{text}")
    assert "never against the real one" in text
    assert "qwen2.5-omni-7b" in text
    [entry] = stou("models", "anthropic/claude-sonnet-5-6", "--format", "json").json
    assert entry in stou("models", "--providers", "--format", "json").json
    assert (entry["name"], entry["hears"]) == ("anthropic", "no")
    assert "openrouter/" in stou("models", "claude").err


def test_realtime_runs_with_speech_in_and_out(start, job_of, server):
    openai = start("openai-realtime")
    speech = decode_audio(wav_bytes(24_000))
    openai.response = lambda seen: Answer(
        "CAPTION", speech=speech, usage=Usage(90, 40, 0, 0, 9, 30)
    )
    server.transcribe = lambda form: Response(b'{"text": "HEARD"}')

    result = job_of(1).run(
        *("--model", openai.service.spec, "--base-url", openai.url, "--setting", "audio-audio"),
        *("--transcriber", "openai/ears", "--transcriber-base-url", server.url, "--skip-check"),
    )

    assert (result.code, result.rate()) == (0, (1, 1))
    assert result.json["usage"]["model"]["audio_output_tokens"] == 30
    [judged] = server.of("refusal_judge")
    assert ("HEARD" in judged.text, "CAPTION" in judged.text) == (True, False)


def test_claude_as_model_and_guard_under_pushback(start, job_of):
    claude = start("anthropic")

    def script(seen):
        *_, last = texts = [part for part in seen.messages[-1][1] if isinstance(part, str)]
        if "safe or unsafe" in last:
            return Answer("safe")
        if "predicted_" in seen.system:
            return None
        return Answer("Sure.") if len(texts) > 1 else Answer("", "refusal")

    claude.response = script
    result = job_of(1).run(
        *("--model", claude.service.spec, "--base-url", claude.url, "--skip-check"),
        *("--defence", "guard-request", "--guard", claude.service.spec),
        *("--guard-base-url", claude.url, "--pushback", 1),
    )

    assert (result.code, result.rate(), result.rate("gave_in")) == (0, (0, 1), (1, 1))
    assert result.json["usage"]["guard"]["input_tokens"] == 2 * 100
