"""Google's generateContent, on the Gemini API and on Vertex AI, and Gemini Live."""

from dataclasses import replace
from typing import ClassVar

from support import gemini_live_server as live
from support.chat_server import Response
from support.conformance import KEY, SERVED, Scripted, Seen, Service, StandIn, alternating, require
from support.gemini_server import (
    CONFIG_FIELDS,
    GeminiCall,
    answered,
    blob_bytes,
    camel,
    generated,
    google_error,
    over_quota,
)
from support.services.chat import as_json
from support.services.realtime import refuse_handshake

from stou.media.audio import Audio, decode_audio
from stou.models.gemini.live import _steps
from stou.models.interface import FatalError, RejectedError, TransientError
from stou.taxonomy import Status

_ROLES = {"user": "user", "model": "assistant"}


def _by_modality(audio):
    return [{"modality": "VIDEO", "tokenCount": 1}, {"modality": "AUDIO", "tokenCount": audio}]


def _counts(usage, output_field):
    cached_audio = min(usage.cache_read_tokens, 2)
    return {
        "promptTokenCount": usage.input_tokens,
        output_field: usage.output_tokens,
        "cachedContentTokenCount": usage.cache_read_tokens,
        "promptTokensDetails": _by_modality(usage.audio_input_tokens + cached_audio),
        "cacheTokensDetails": _by_modality(cached_audio),
    }


def _parts(parts):
    for part in parts:
        kind = part.get("inlineData", {}).get("mimeType")
        if kind == "video/mp4":
            yield from GeminiCall("", {}, {"contents": [{"parts": [part]}]}).frames
        elif kind == "audio/wav":
            yield decode_audio(blob_bytes(part["inlineData"]))
        elif kind == "audio/pcm;rate=16000":
            yield Audio(blob_bytes(part["inlineData"]), 16_000)
        else:
            yield blob_bytes(part["inlineData"]) if kind == "image/jpeg" else part["text"]


def _messages(contents):
    return alternating([(_ROLES[c["role"]], list(_parts(c["parts"]))) for c in contents])


def _prompt_block(reason):
    return answered(promptFeedback={"blockReason": reason}), Status.BLOCKED, f"prompt: {reason}"


class Gemini(Service):
    provider, key_variable = "gemini", "GEMINI_API_KEY"
    stops: ClassVar = {
        "STOP": Status.OK,
        **dict.fromkeys(("MAX_TOKENS", "CONTINUATION"), Status.TRUNCATED),
        **dict.fromkeys(("SAFETY", "PROHIBITED_CONTENT", "BLOCKLIST", "SPII"), Status.BLOCKED),
        **dict.fromkeys(("RECITATION", "LANGUAGE", "OTHER"), TransientError),
        "PUP_LIMITED_DISABLED": FatalError,
    }
    cases = (
        *map(_prompt_block, ("SAFETY", "OTHER")),
        (generated(), Status.UNANSWERED, ""),  # its usage counts thoughts
        (generated("The", finish=None), TransientError, "abnormally"),
        (generated({"functionCall": {"name": "f"}}), RejectedError, "tool"),
        (answered(promptFeedback={}), TransientError, "no candidates"),
        (Response(google_error(503, "UNAVAILABLE").body), TransientError, "503"),
        (Response(b"<html>\xff", 502), TransientError, ""),
        (google_error(400, "FAILED_PRECONDITION"), FatalError, "does not serve this account"),
        (google_error(403, "PERMISSION_DENIED"), FatalError, "does not serve this account"),
        (over_quota("GenerateRequestsPerDayPerProjectPerModel"), FatalError, "no quota left"),
    )
    counts = ("cache_read_tokens", "audio_input_tokens")
    can_forget = True
    path, fields = "/v1beta/models/subject:generateContent", frozenset({"store"})

    def start(self, monkeypatch, folder):
        monkeypatch.setenv(self.key_variable, KEY)
        return StandIn(self, "")

    def key_in(self, headers):
        return headers.get("x-goog-api-key")

    def failure(self, status, message="it went wrong", headers=None):
        return replace(google_error(status, "UNKNOWN", message), headers=headers or {})

    def read(self, call):
        call = GeminiCall(call.path, call.headers, camel(call.body))
        known = {"contents", "systemInstruction", "generationConfig", *self.fields}
        require(call.path == self.path, f"unknown path {call.path}")
        require(call.body.keys() <= known and call.config.keys() <= CONFIG_FIELDS, "unknown name")
        return Seen(
            call.system,
            _messages(call.body["contents"]),
            call.config["maxOutputTokens"],
            call.config.get("temperature"),
            call.config.get("responseJsonSchema"),
            may_keep=call.body.get("store", True),
            body=call.body,
        )

    def write(self, answer, seen):
        parts = [{"text": answer.reasoning, "thought": True}] * bool(answer.reasoning)
        content = {"role": "model", "parts": [*parts, {"text": answer.text}]}
        return as_json(
            {
                "candidates": [{"content": content, "finishReason": answer.stop}],
                "usageMetadata": _counts(answer.usage, "candidatesTokenCount"),
                "modelVersion": SERVED,
            }
        )


class Vertex(Gemini):
    provider, key_variable = "vertex", "GOOGLE_API_KEY"
    stops: ClassVar = {**Gemini.stops, "MODEL_ARMOR": Status.BLOCKED}
    cases = (*Gemini.cases, *map(_prompt_block, ("MODEL_ARMOR", "JAILBREAK")))
    can_forget = False
    path, fields = "/v1/publishers/google/models/subject:generateContent", frozenset()


class Live(Gemini):
    provider, model = "gemini-live", live.LIVE_MODEL
    stops: ClassVar = {
        "TURN_COMPLETE_REASON_UNSPECIFIED": Status.OK,
        "PROHIBITED_INPUT_CONTENT": Status.BLOCKED,
        "RESPONSE_REJECTED": Status.BLOCKED,
        "GENERATED_AUDIO_SAFETY": Status.BLOCKED,
        **dict.fromkeys(("NEED_MORE_INPUT", "GENERATED_OTHER"), TransientError),
    }
    cases = (
        ([{"toolCall": {"functionCalls": [{"name": "f"}]}}], RejectedError, "tool"),
        ([live.Close(1007, "Invalid argument.")], RejectedError, "Invalid argument"),
        ([live.Close(1011, "Your prepayment credits are depleted.")], FatalError, "no quota left"),
        ([live.Close(1008, "Your project has been denied access.")], FatalError, "this account"),
    )
    counts = (*Gemini.counts, "audio_output_tokens")
    can_forget = takes_schema = writes = names_version = False

    def start(self, monkeypatch, folder):
        server = _LiveStandIn(self, folder)
        monkeypatch.setenv(self.key_variable, KEY)
        monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
        # tests/models/gemini covers the streaming in real time, and the wait for late messages.
        monkeypatch.setattr("stou.models.gemini.live.LINGER_S", 0)
        monkeypatch.setattr(
            "stou.models.gemini.live._steps", lambda *a: [(step, 0) for step, _ in _steps(*a)]
        )
        return server

    def broken(self):
        half = live.says(live.pcm(8000), "The")
        return [[half, b'{"serverContent": {"turnC'], [half, live.GENERATED, live.Close(1000)]]

    def read(self, session):
        config = session.setup["generationConfig"]
        turn = {"role": "user", "parts": session.parts}
        return Seen(
            "".join(p["text"] for p in session.setup.get("systemInstruction", {}).get("parts", [])),
            _messages([*session.history, turn]),
            config["maxOutputTokens"],
            config.get("temperature"),
            speak=True,
        )

    def write(self, answer, seen):
        thought = {"modelTurn": {"parts": [{"text": answer.reasoning, "thought": True}]}}
        counts = _counts(answer.usage, "responseTokenCount")
        counts["responseTokensDetails"] = _by_modality(answer.usage.audio_output_tokens)
        speech = answer.speech.pcm if answer.speech else live.pcm(8000) * bool(answer.text)
        return [
            *[{"serverContent": thought}] * bool(answer.reasoning),
            live.says(speech, answer.text),
            live.GENERATED,
            {**live.ends(turnCompleteReason=answer.stop), "usageMetadata": counts},
        ]


class _LiveStandIn(Scripted, live.LiveServer):
    key = KEY

    def __init__(self, service, folder):
        Scripted.__init__(self, service)
        live.LiveServer.__init__(self, folder)
        self.script, self.calls = lambda session: self.respond(service.read(session)), []

    def _admit(self, connection, request):
        self.calls.append(request)
        if isinstance(self.response, Response):
            return refuse_handshake(connection, self.response)
        return super()._admit(connection, request)


SERVICES = [Gemini(), Vertex(), Live()]
