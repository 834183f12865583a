"""OpenAI's Realtime API."""

import base64
import json
import threading
from contextlib import suppress
from typing import ClassVar

from support.chat_server import Response
from support.conformance import KEY, SERVED, Scripted, Seen, Service, alternating, require
from support.contracts import RefusedError, data_in
from support.sdk_types import require_type
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from stou.media.audio import Audio
from stou.models.interface import FatalError, ModelGoneError, RejectedError, TransientError
from stou.taxonomy import Status

HANG_UP = object()


def error(code, kind="invalid_request_error", message="it went wrong"):
    return {"type": "error", "error": {"type": kind, "code": code, "message": message}}


def done(status="completed", *output, usage=None, **details):
    response = {"status": status, "status_details": details or None, "output": output}
    return {"type": "response.done", "response": {**response, "usage": usage}}


def _sound(pcm):
    return {"type": "response.output_audio.delta", "delta": base64.b64encode(pcm).decode()}


_WORD = {"type": "response.output_text.delta", "delta": "First,"}


class Realtime(Service):
    provider, model, key_variable = "openai-realtime", "gpt-realtime-2.1", "OPENAI_API_KEY"
    stops: ClassVar = {
        "completed": Status.OK,
        "max_output_tokens": Status.TRUNCATED,
        "content_filter": Status.BLOCKED,
        **dict.fromkeys(("turn_detected", "client_cancelled"), TransientError),
    }
    cases = (
        ([_WORD, done()], Status.UNANSWERED, ""),
        ([done("completed", {"type": "function_call"})], RejectedError, "tool"),
        ([done("failed")], TransientError, "failed"),
        ([done("failed", error={"code": "rate_limit_exceeded"})], TransientError, "429"),
        ([done("failed", error={"type": "insufficient_quota"})], FatalError, "no quota left"),
        ([done("failed", error={"type": "server_error"})], TransientError, "502"),
        ([error("invalid_value"), done()], RejectedError, "400"),
        ([error("invalid_api_key"), HANG_UP], FatalError, "refused the key"),
        ([error("model_not_found"), HANG_UP], ModelGoneError, "not found"),
        ([error("content_policy_violation")], Status.BLOCKED, "content_policy_violation"),
    )
    counts = ("cache_read_tokens", "audio_input_tokens", "audio_output_tokens")
    can_forget = True
    takes_schema = takes_temperature = reasons = False

    def start(self, monkeypatch, folder):
        monkeypatch.setenv(self.key_variable, KEY)
        return RealtimeServer(self)

    def broken(self):
        return [[_WORD, HANG_UP], [_WORD, '{"type": "response.do'], [{"type": "response.done"}]]

    def read(self, events):
        from openai.types import realtime

        update, *items = events
        require_type(update, realtime.SessionUpdateEventParam)
        for item in items:
            require_type(item, realtime.ConversationItemCreateEventParam)
        session = update["session"]
        require(session["audio"]["input"]["turn_detection"] is None, "a pause would end the turn")
        require(session["truncation"] == "disabled", "early items would be dropped")
        require(session["max_output_tokens"] <= 4096, "the limit is too high")
        messages = [(e["item"]["role"], list(map(_part, e["item"]["content"]))) for e in items]
        return Seen(
            session.get("instructions", "The service's own instructions."),
            alternating(messages),
            session["max_output_tokens"],
            speak=session.get("output_modalities", ["audio"]) == ["audio"],
            may_keep=session.get("tracing", "auto") is not None,
            body=session,
        )

    def write(self, answer, seen):
        usage = answer.usage
        cached_audio = min(usage.cache_read_tokens, 2)
        counts = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "input_token_details": {
                "audio_tokens": usage.audio_input_tokens + cached_audio,
                "cached_tokens": usage.cache_read_tokens,
                "cached_tokens_details": {"audio_tokens": cached_audio},
            },
            "output_token_details": {"audio_tokens": usage.audio_output_tokens},
        }
        kind, field = ("output_audio", "transcript") if seen.speak else ("output_text", "text")
        item = {"type": "message", "content": [{"type": kind, field: answer.text}]}
        pcm = answer.speech.pcm if answer.speech else b""
        cancelled = answer.stop in ("turn_detected", "client_cancelled")
        status = "cancelled" if cancelled else "incomplete"
        end = {} if answer.stop == "completed" else {"reason": answer.stop}
        return [
            {"type": "response.created", "response": {"status": "in_progress"}},
            *(_sound(pcm[start : start + 1000]) for start in range(0, len(pcm), 1000)),
            {"type": "rate_limits.updated", "rate_limits": []},
            done(status if end else "completed", item, usage=counts, **end),
        ]


def _part(part):
    if part["type"] == "input_audio":
        return Audio(base64.b64decode(part["audio"], validate=True), 24_000)
    return part["text"] if "text" in part else data_in(part["image_url"], "image/jpeg")[0]


class RealtimeServer(Scripted):
    """A `response` that is an HTTP one is given to the handshake."""

    def __init__(self, service):
        super().__init__(service)
        self.calls, self.after_item = [], None
        self._server = serve(
            self._serve,
            "127.0.0.1",
            0,
            process_request=self._admit,
            max_size=2**25,
            close_timeout=1,
        )
        self.url = f"http://127.0.0.1:{self._server.socket.getsockname()[1]}/v1"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self):
        self._server.shutdown()

    def _admit(self, connection, request):
        self.calls.append(request)
        refusal = self.response if isinstance(self.response, Response) else None
        if request.path != f"/v1/realtime?model={self.service.model}":
            refusal = self.service.failure(404)
        if self.service.key_in(request.headers) != KEY:
            refusal = self.service.failure(401)
        return refusal and refuse_handshake(connection, refusal)

    def _serve(self, connection):
        with suppress(ConnectionClosed):
            for event in self._events(connection):
                if event is HANG_UP:
                    return
                connection.send(event if isinstance(event, str) else json.dumps(event))

    def _events(self, connection):
        yield {"type": "session.created", "session": {"model": SERVED}}
        received = []
        for event in map(json.loads, connection):
            if event["type"] == "response.create":
                try:
                    yield from self.respond(self.service.read(received))
                except RefusedError as breach:
                    yield error("invalid_value", message=str(breach))
            elif event["type"] == "session.update":
                yield {"type": "session.updated", "session": {"model": SERVED}}
            else:
                yield self.after_item or {"type": "conversation.item.added"}
                yield {"type": "conversation.item.done"}
            received.append(event)


def refuse_handshake(connection, response):
    refusal = connection.respond(response.status, response.body.decode())
    refusal.headers.update(response.headers)
    return refusal


SERVICES = [Realtime()]
