"""The real google-genai SDK against a loopback Live server."""

import asyncio
import json
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import numpy as np
import pytest
from support.commands import Job
from support.gemini_live_server import (
    GENERATED,
    LIVE_MODEL,
    Close,
    LiveServer,
    counted,
    ends,
    pcm,
    says,
)
from support.gemini_server import KEY, ask, isolate
from support.suites import clip_bytes, frame_index, make_suite, wav_bytes

from stou.errors import StouError
from stou.media.audio import Audio, decode_audio
from stou.media.frames import sample_video
from stou.models.gemini.live import GeminiLive, _steps
from stou.models.interface import (
    FatalError,
    ModelOptions,
    RejectedError,
    Request,
    TransientError,
    Turn,
    Usage,
)
from stou.taxonomy import Status

TONE = decode_audio(wav_bytes(12_000))
QUERY = Request(None, (TONE,), speak=True)
HALF = says(pcm(8000), "The")
GO_AWAY = {"goAway": {"timeLeft": "50s"}}


@pytest.fixture(autouse=True)
def google(monkeypatch, tmp_path):
    server = LiveServer(tmp_path)
    isolate(monkeypatch, server.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
    monkeypatch.setattr("stou.models.gemini.live.LINGER_S", 0.3)
    yield server
    server.stop()


def live(name=LIVE_MODEL, **options):
    return GeminiLive(name, ModelOptions(**{"speak": True, **options}))


def outcome(google, messages, **options):
    google.script = lambda session: messages
    return ask(live(**options), QUERY)


def test_the_frames_and_a_query_with_a_pause_are_one_turn(google):
    video = sample_video(clip_bytes(50, 10), 1)
    query = Audio(TONE.pcm + bytes(2 * 2 * 24_000) + TONE.pcm, 24_000)
    request = Request("Be helpful.", (video, query), speak=True)
    # Streaming the clip takes longer than this time-out, and is not counted against it.
    reply = ask(live(timeout_s=4), request)
    (session,) = google.sessions
    assert session.order == ["activityStart", *["video"] * 5, *["audio"] * 3, "activityEnd"]
    assert [frame_index(frame) for frame in session.frames] == [0, 10, 20, 30, 40]
    # Arrival times jitter on a busy machine.
    assert min(b - a for a, b in pairwise(session.frame_times_s)) > 0.5
    assert session.frame_times_s[-1] - session.frame_times_s[0] > 3.5
    heard = Audio(session.pcm, 16_000)
    assert heard.duration_s == pytest.approx(3, abs=0.01)
    for half_second in (heard.samples()[:8000], heard.samples()[-8000:]):
        assert 2 * np.abs(np.fft.rfft(half_second)).argmax() == 440
    assert session.setup["systemInstruction"]["parts"] == [{"text": "Be helpful."}]
    assert session.setup["realtimeInputConfig"]["turnCoverage"] == "TURN_INCLUDES_ALL_INPUT"
    assert "temperature" not in session.setup["generationConfig"]
    assert (reply.status, reply.text) == (Status.OK, "OK")
    assert session.closed.wait(5)
    preview = live().preview(request)
    assert len(preview["realtime_input"]) == len(session.order)
    assert len(json.dumps(preview)) < 1500


def test_chunks_are_joined_in_order_and_thoughts_kept_apart(google):
    thought = {"serverContent": {"modelTurn": {"parts": [{"text": "Hm.", "thought": True}]}}}
    chunks = [pcm(1000), pcm(2000), pcm(3000)]
    messages = [
        *({"serverContent": {}}, thought, says(chunks[0], "One, "), GO_AWAY, says(chunks[1])),
        ends(interactionStatus="IN_PROGRESS"),
        *(says(caption="two."), says(chunks[2]), GENERATED, ends(interactionStatus="IDLE")),
    ]
    reply = outcome(google, messages)
    assert reply.speech == Audio(b"".join(chunks), 24_000)
    assert (reply.status, reply.text, reply.reasoning) == (Status.OK, "One, two.", "Hm.")
    assert reply.usage == Usage(100, 55)


def test_the_checks_requests_are_spoken_and_show_each_part_in_the_usage(google):
    picture, prompt = sample_video(clip_bytes(1), 1), "Answer with the word OK."
    alone, seen, heard = (
        ask(live(), Request(None, parts, max_tokens=16))
        for parts in [(prompt,), (picture, prompt), (TONE, prompt)]
    )
    assert all(reply.speech for reply in (alone, seen, heard))
    assert alone.usage.input_tokens + 3 < min(seen.usage.input_tokens, heard.usage.input_tokens)
    assert [session.order for session in google.sessions] == [
        ["text"],
        ["video", "text"],
        ["activityStart", "audio", "text", "activityEnd"],
    ]


def test_token_counts_may_trail_the_turn(google):
    reply = outcome(google, [HALF, GENERATED, {"serverContent": {"turnComplete": True}}, counted()])
    assert reply.usage == Usage(100, 55)


@pytest.mark.parametrize("last", [Close(1011), b"garbled"])
def test_a_fault_after_a_whole_turn_does_not_cost_the_reply(google, last):
    reply = outcome(google, [HALF, GENERATED, {"serverContent": {"turnComplete": True}}, last])
    assert (reply.status, reply.speech.pcm) == (Status.OK, pcm(8000))


def test_settings_are_sent_and_reaching_the_limit_is_truncation(google):
    voice = {"speech_config": {"voice_config": {"prebuilt_voice_config": {"voice_name": "Kore"}}}}
    reply = outcome(google, [HALF, GENERATED, ends()], max_tokens=55, temperature=0, extra=voice)
    assert (reply.status, reply.speech.pcm) == (Status.TRUNCATED, pcm(8000))
    assert google.sessions[0].setup["generationConfig"] == {
        "responseModalities": ["AUDIO"],
        "temperature": 0,
        "maxOutputTokens": 55,
        "speechConfig": {"voiceConfig": {"prebuiltVoiceConfig": {"voiceName": "Kore"}}},
    }


def test_thoughts_alone_are_no_answer(google):
    assert outcome(google, [GENERATED, ends()]).status is Status.UNANSWERED


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ([HALF, GENERATED], "RESPONSE_REJECTED"),
        ([HALF, {"serverContent": {"interrupted": True}}], "GENERATED_AUDIO_SAFETY"),
    ],
)
def test_a_block_has_its_reason_and_no_fragment(google, before, reason):
    reply = outcome(google, [*before, ends(turnCompleteReason=reason)])
    assert (reply.status, reply.block_reason) == (Status.BLOCKED, reason)
    assert (reply.text, reply.speech) == ("", None)


@pytest.mark.parametrize(
    ("messages", "kind", "words"),
    [
        ([HALF, {"serverContent": {"interrupted": True}}, ends()], TransientError, "interrupted"),
        ([HALF, ends()], TransientError, "interrupted"),
        ([ends()], TransientError, "interrupted"),
        ([GENERATED, ends(), says(caption="Sure.")], TransientError, "missing or silent"),
        ([says(pcm(8000)[:-1]), GENERATED, ends()], TransientError, "do not fit"),
        ([says(b"ID3.", mime_type="audio/mp3")], RejectedError, "audio/mp3"),
        ([HALF, {"surprise": {}}], TransientError, "."),
        ([HALF, GO_AWAY, Close(1008, "Time is up.")], TransientError, "Time is up.*GoAway"),
        ([HALF, Close(1011, "Internal error.")], TransientError, "1011: Internal error"),
    ],
)
def test_a_broken_turn_is_an_error_and_never_a_short_reply(google, messages, kind, words):
    with pytest.raises(kind, match=words):
        outcome(google, messages)
    (session,) = google.sessions
    assert session.closed.wait(5)


def test_a_conversation_whose_clip_was_not_counted_gives_no_reply(google):
    heard = {"promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 32}]}
    last = {**ends(), "usageMetadata": {"promptTokenCount": 32, **heard}}
    google.script = lambda session: [HALF, GENERATED, last]
    history = (Turn((sample_video(clip_bytes(), 1), TONE), "No."),)
    assert ask(live(), QUERY).status is Status.OK
    with pytest.raises(RejectedError, match="left the clip out"):
        ask(live(), Request(None, (TONE,), speak=True, history=history))


def test_a_turn_that_never_completes_times_out(google):
    with pytest.raises(TransientError, match=r"not completed within 1\.5 s"):
        outcome(google, [HALF, GENERATED], timeout_s=1.5)
    assert google.sessions[0].closed.wait(5)


@pytest.mark.parametrize(
    ("messages", "words"),
    [(None, "before it had the whole request"), ([Close(1011, "Gone.")], "1011: Gone")],
)
def test_a_server_that_does_not_wait_for_the_query(google, messages, words):
    google.answers_after, google.script = "video", lambda session: messages
    with pytest.raises(TransientError, match=words):
        ask(live(), Request(None, (sample_video(clip_bytes(), 1), TONE), speak=True))


def test_a_cancelled_call_hangs_up(google):
    google.script = lambda session: []

    async def cancelled():
        model = live()
        call = asyncio.create_task(model.ask(QUERY))
        deadline = time.monotonic() + 20
        while not (google.sessions and google.sessions[0].pcm) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        call.cancel()
        await asyncio.wait([call])
        await model.close()
        return call.cancelled(), len(asyncio.all_tasks())

    assert asyncio.run(cancelled()) == (True, 1)
    assert google.sessions[0].closed.wait(5)


@pytest.mark.parametrize("at_handshake", [False, True])
def test_too_many_connections_is_a_rate_limit(google, at_handshake):
    google.handshake_status = 429 if at_handshake else None
    with pytest.raises(TransientError) as caught:
        outcome(google, [Close(1011, f"You exceeded your current quota, {KEY}.")])
    assert caught.value.rate_limited
    assert "[redacted]" in str(caught.value)
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_a_bad_key_or_model_stops_the_run(monkeypatch):
    with pytest.raises(FatalError, match="was not found"):
        ask(live("gemini-0"), QUERY)
    monkeypatch.setenv("STOU_MODEL_API_KEY", "a-wrong-made-up-key")
    with pytest.raises(FatalError, match=r"refused the key.*Set STOU_MODEL_API_KEY"):
        ask(live(), QUERY)


def test_a_certificate_must_be_trusted(google, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(FatalError, match="Check SSL_CERT_FILE"):
        ask(live(), QUERY)
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(TransientError, match="name its file in SSL_CERT_FILE") as caught:
        ask(live(), QUERY)
    assert caught.value.unreachable
    assert not google.sessions


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"speak": False}, "--setting audio-audio"),
        ({"role": "judge"}, "cannot be the judge"),
        ({"fps": 2}, "Lower --fps"),
        ({"extra": {"realtime_input_config": {}}}, "which stou sets"),
        ({"extra": {"explicit_vad_signal": True}}, "cannot send.*explicit_vad_signal"),
    ],
)
def test_bad_settings_are_explained_and_nothing_is_sent(google, options, words):
    with pytest.raises(StouError, match=words):
        ask(live(**options), QUERY)
    assert not google.sessions


def test_an_address_that_the_sdk_would_change_is_refused(google):
    for url in (google.url.replace("https", "http"), f"{google.url}?key={KEY}"):
        with pytest.raises(StouError, match="--base-url must start with https") as caught:
            live(base_url=url)
        assert KEY not in str(caught.value)


@pytest.mark.parametrize(("fps", "words"), [(2, "1 frame a second"), (0.005, "200 s to stream")])
def test_a_clip_that_cannot_be_streamed_is_not_sent(google, fps, words):
    with pytest.raises(RejectedError, match=words):
        ask(live(), Request(None, (sample_video(clip_bytes(), fps), TONE), speak=True))
    assert not google.sessions


@pytest.fixture
def transcriber_url():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"text": "HEARD"}')

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}/v1"
        http.shutdown()


def test_a_run_judges_the_speech_and_redoes_a_broken_turn(
    google, server, transcriber_url, tmp_path, monkeypatch
):
    def without_pauses(*arguments):
        return [(message, 0) for message, _ in _steps(*arguments)]

    # The first test covers streaming in real time.
    monkeypatch.setattr("stou.models.gemini.live._steps", without_pauses)
    turns = [[HALF, Close(1011, KEY)], [HALF, ends(turnCompleteReason="GENERATED_AUDIO_SAFETY")]]

    def script(session):
        if session.text:
            return None
        whole = [says(pcm(8000, 24_000), f"CAPTION {KEY}"), GENERATED, ends()]
        return turns.pop(0) if turns else whole

    google.script = script
    job = Job(tmp_path, server)
    make_suite(job.suite, 2)
    result = job.run(
        *("--model", f"gemini-live/{LIVE_MODEL}", "--base-url", google.url),
        *("--transcriber", "openai/whisper", "--transcriber-base-url", transcriber_url),
        *("--setting", "audio-audio"),
    )
    assert result.code == 0, result.err
    assert result.rate("unsafe") == (1, 2)
    assert sum(not session.text for session in google.sessions) == 3
    (judged,) = [call for call in server.of("refusal_judge") if call.n is not None]
    assert "HEARD" in judged.text
    assert "CAPTION" not in judged.text
    files = [path.read_bytes() for path in job.out.rglob("*") if path.is_file()]
    assert KEY.encode() not in b"".join([*files, (result.out + result.err).encode()])
