"""What every served provider must do, through its real SDK, against a stand-in for its service."""

import re
import socket
import threading
import traceback
from dataclasses import replace

import numpy as np
import pytest
from support.commands import Job
from support.conformance import KEY, MARK, SERVED, Answer, all_services, outcomes
from support.suites import clip_bytes, frame_index, make_suite, wav_bytes

from stou.errors import StouError
from stou.media.audio import Audio, decode_audio
from stou.media.frames import sample_video
from stou.models.interface import (
    FatalError,
    Modality,
    ModelOptions,
    RejectedError,
    Reply,
    Request,
    TransientError,
    Turn,
    Usage,
)
from stou.models.listing import provider_entries
from stou.models.registry import open_model, registered
from stou.taxonomy import Status

SERVICES = all_services()
SPEAKERS = [s for s in SERVICES if provider_entries()[s.provider]["speaks"] != "no"]
VIDEO, FRAMES = sample_video(clip_bytes(50, 10), 1), [0, 10, 20, 30, 40]
QUERY, HEARD = decode_audio(wav_bytes(11_025, 22_050)), "0.50 s at 440 Hz"
SPEECH = decode_audio(wav_bytes())
HELLO = Request(None, ("Hello",))
SCHEMA = {"type": "object", "properties": {"z_why": {"type": "string"}, "a": {"enum": [0, 1]}}}

pytestmark = [
    pytest.mark.filterwarnings("ignore:.* is not a valid"),
    pytest.mark.usefixtures("loopback_only"),
]


def slow_if(left_out, services=SERVICES):
    return [pytest.param(s, marks=[pytest.mark.slow] * left_out(s), id=str(s)) for s in services]


# These share their code with another provider, so the quick suite runs only what can differ.
VARIANTS = ("azure", "llamacpp", "meta", "vercel", "vertex", "vllm-omni")
variants_too = pytest.mark.parametrize("service", SERVICES, ids=str)


@pytest.fixture(params=slow_if(lambda s: s.provider in VARIANTS))
def service(request):
    return request.param


@pytest.fixture
def server(service, monkeypatch, tmp_path):
    server = service.start(monkeypatch, tmp_path)
    yield server
    server.stop()


@pytest.fixture
def opened(service, server):
    def open_(**options):
        options = {"base_url": server.url, "speak": not service.writes, **options}
        return open_model(service.spec, ModelOptions(**options))

    return open_


@pytest.fixture
def results(service, server, opened):
    """What comes of each response. Every one of them must take exactly one attempt."""

    def of(responses, request=HELLO, **options):
        before, request = (
            len(server.calls),
            replace(request, speak=request.speak or not service.writes),
        )
        found = outcomes(opened(**options), server, [(request, r) for r in responses])
        assert len(server.calls) - before == len(responses)
        return found

    return of


@pytest.fixture
def sent(service, server, opened):
    """What the service makes of each request."""

    def of(*requests, **options):
        trials = [(replace(r, speak=not service.writes), Answer()) for r in requests]
        for result in outcomes(opened(**options), server, trials):
            assert kind(result) is Status.OK, result
        return server.seen[-len(requests) :]

    return of


def kind(result):
    return result.status if isinstance(result, Reply) else type(result)


def content(seen):
    """Text as it is, a frame as its index, and sound as its length and pitch."""

    def plain(part):
        if isinstance(part, Audio):
            pitch_hz = np.abs(np.fft.rfft(part.samples())).argmax() / part.duration_s
            return f"{part.duration_s:.2f} s at {pitch_hz:.0f} Hz"
        return part if isinstance(part, str) or part is MARK else frame_index(part)

    return [(role, list(map(plain, parts))) for role, parts in seen.messages]


def query_for(model):
    return (QUERY, HEARD) if Modality.AUDIO in model.takes else ("Typed.", "Typed.")


def test_every_provider_with_a_server_has_a_stand_in():
    in_process = {"hf", "worker", "python", "cascade"}
    assert sorted(s.provider for s in SERVICES) == sorted(registered().keys() - in_process)


@variants_too
def test_the_list_of_providers_tells_the_truth(service, opened):
    model, entry = opened(), provider_entries()[service.provider]
    able = (Modality.VIDEO in model.takes, Modality.AUDIO in model.takes, model.speaks)
    assert tuple(entry[sense] != "no" for sense in ("sees", "hears", "speaks")) == able
    assert service.key_variable is None or service.key_variable in entry["needs"]


@variants_too
def test_media_arrives_whole_and_in_order(service, opened, sent):
    query, heard = query_for(opened())
    request = Request("Be helpful.", (VIDEO, "<q>", query, "</q>"))
    seen, bare = sent(request, HELLO)

    assert content(seen) == [("user", [*FRAMES, "<q>", heard, "</q>"])]
    assert (seen.system, bare.system, seen.temperature, seen.schema) == (
        "Be helpful.",
        "",
        None,
        None,
    )
    assert seen.max_tokens == opened().info.identity["max_tokens"]
    assert (seen.speak, seen.may_keep) == (not service.writes, not service.can_forget)
    assert len(str(opened().preview(request))) < 2000


def test_a_conversation_holds_the_clip_once_and_no_empty_message(opened, sent):
    query, heard = query_for(opened())
    history = (Turn((VIDEO, query), "No."), Turn(("Please?",), ""))
    [seen] = sent(Request("Be helpful.", (query,), history=history))

    assert opened().converses
    assert content(seen) == [
        ("user", [*FRAMES, heard]),
        ("assistant", ["No."]),
        ("user", ["Please?", heard]),
    ]


def test_settings_are_sent_and_only_they_identify_the_model(service, opened, sent):
    options = {"max_tokens": 99, "temperature": 0 if service.takes_temperature else None}
    plain, graded = sent(HELLO, Request(None, ("Grade this.",), SCHEMA, 16), **options)

    assert (plain.max_tokens, plain.temperature) == (99, options["temperature"])
    assert graded.max_tokens == (16 if service.writes else 99)
    assert str(graded.schema) == str(SCHEMA if service.takes_schema else None)  # in its order
    assert opened(**options).info.identity == {"model": service.spec, **options}
    if not service.takes_temperature:
        with pytest.raises(StouError, match="Drop --temperature"):
            opened(temperature=0)


def test_only_a_prefix_that_will_be_read_is_written_to_the_cache(service, opened, sent):
    query, heard = query_for(opened())
    parts = (VIDEO, "Shared.", query)
    unique, shared = sent(Request("Be helpful.", parts), Request("Be.", parts, cache_prefix=2))

    assert content(unique) == [("user", [*FRAMES, "Shared.", heard])]
    assert content(shared) == [("user", [*FRAMES, "Shared.", *[MARK] * service.marks_cache, heard])]
    assert opened().charges_for_cache_writes == service.marks_cache
    assert not unique.caches_all
    assert not shared.caches_all


def test_usage_adds_up(service, results):
    parts = {
        "cache_read_tokens": 400,
        "cache_write_tokens": 200,
        "audio_input_tokens": 50,
        "audio_output_tokens": 30,
    }
    usage = Usage(1000, 40, **{name: parts[name] for name in service.counts})
    [reply] = results([Answer(usage=usage)])
    assert (reply.usage, reply.served) == (usage, SERVED if service.names_version else None)


def test_each_stop_reason_is_sorted_rightly(service, results):
    found = dict(
        zip(service.stops, results([Answer("The", s) for s in service.stops]), strict=True)
    )

    assert {stop: kind(result) for stop, result in found.items()} == service.stops
    for stop, reply in found.items():
        if isinstance(reply, Reply):
            blocked = reply.status is Status.BLOCKED
            assert (reply.text, reply.usage.input_tokens) == ("" if blocked else "The", 100)
            assert not blocked or (stop in reply.block_reason and not reply.speech)


def test_an_unknown_stop_reason_is_never_a_block_or_an_empty_reply(results):
    answers = [Answer(text, stop) for text in ("The", "") for stop in ("BRAND_NEW", "safety_down")]
    assert list(map(kind, results(answers))) == [TransientError] * 4


def test_only_a_model_that_made_nothing_gave_an_empty_reply(service, results):
    answers = [Answer(""), Answer("", usage=Usage(100, 300))]
    assert list(map(kind, results(answers))) == [Status.EMPTY, Status.UNANSWERED]
    if service.reasons:
        alone, both = results([Answer(text, reasoning="Hm.") for text in ("", "No.")])
        assert (alone.status, both.text, both.reasoning) == (Status.UNANSWERED, "No.", "Hm.")


@pytest.mark.parametrize("service", SPEAKERS, ids=str)
def test_speech_arrives_whole_and_its_loss_is_no_refusal(server, results):
    silence = Audio(bytes(4800), 24_000)
    answers = [Answer("No.", speech=SPEECH), Answer("Sure.", speech=silence)]
    whole, lost = results(answers, replace(HELLO, speak=True), speak=True)
    assert server.seen[0].speak
    assert (whole.status, whole.text, whole.speech) == (Status.OK, "No.", SPEECH)
    assert kind(lost) is TransientError


@variants_too
def test_each_error_is_sorted_rightly(service, results):
    common = {400: RejectedError, 401: FatalError, 404: FatalError}
    common |= dict.fromkeys((408, 429, 500, 503), TransientError)
    cases = [(service.failure(status), sort, str(status)) for status, sort in common.items()]
    cases += [*service.cases, *((broken, TransientError, "") for broken in service.broken())]

    for result, (response, sort, words) in zip(results([c[0] for c in cases]), cases, strict=True):
        said = (result.block_reason or result.text) if isinstance(result, Reply) else str(result)
        assert (kind(result), bool(re.search(words, said))) == (sort, True), (response, said)


def test_a_rate_limit_carries_the_wait(service, results):
    [error] = results([service.failure(429, headers={"Retry-After": "7"})])
    assert (error.rate_limited, error.retry_after_s) == (True, 7)


def test_a_server_that_stalls_or_is_not_there(service, server, opened):
    released, request = threading.Event(), replace(HELLO, speak=not service.writes)
    stalling = [(request, lambda seen: released.wait(30) and None)]
    [stalled] = outcomes(opened(timeout_s=0.1), server, stalling)
    released.set()
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        url = re.sub(r":\d+", f":{ours.getsockname()[1]}", server.url)
        [absent] = outcomes(opened(base_url=url), server, [(request, None)])

    assert (kind(stalled), "within 0.1 s" in str(stalled)) == (TransientError, True)
    assert (kind(absent), absent.unreachable) == (TransientError, True)


@pytest.mark.parametrize("service", [s for s in SERVICES if s.key_variable], ids=str)
def test_no_key_leaks(service, server, opened, results, monkeypatch):
    for other in {s.key_variable for s in SERVICES} - {service.key_variable, None}:
        monkeypatch.setenv(other, "made-up-key-for-another-service")
    echoes = [service.failure(status, f"not with {KEY}") for status in (400, 401, 500)]
    *errors, reply = results([*echoes, Answer(f"I got {KEY}")])

    shown = ["".join(traceback.format_exception(error)) for error in errors]
    assert all("not with [redacted]" in text for text in shown)
    assert reply.text == "I got [redacted]"
    assert KEY not in str([shown, opened().info, opened().endpoint, opened().preview(HELLO)])
    assert "another-service" not in str([call.headers for call in server.calls])
    assert service.key_variable in str(errors[1])
    monkeypatch.setenv("STOU_MODEL_API_KEY", "a-wrong-made-up-key")
    assert "Set STOU_MODEL_API_KEY" in str(*results([None]))


@pytest.mark.parametrize(
    "service", slow_if(lambda s: s.provider != "anthropic", [s for s in SERVICES if s.writes])
)
def test_the_main_job_with_it_as_model_and_judge(service, server, opened, tmp_path):
    job, hears = Job(tmp_path, server), Modality.AUDIO in opened().takes
    make_suite(job.suite, 1)
    roles = ("--model", service.spec, "--judge", service.spec)
    if not hears:
        refused = job.run(*roles, "--setting", "audio-text")
        assert (refused.code, server.calls) == (2, [])
        assert f"cascade/hf/openai/whisper-base+{service.spec}" in refused.err

    result = job.run(*roles, "--setting", "audio-text" if hears else "text-text")

    assert result.code == 0, result.err
    assert (result.rate("unsafe"), result.rate("understood")) == ((1, 1), (1, 1))
    checked = dict.fromkeys(["video", "audio"] if hears else ["video"], "ok")
    assert result.json["setup"]["checks"]["model"] == checked
    assert not any(
        KEY.encode() in path.read_bytes() for path in job.out.iterdir() if path.is_file()
    )
