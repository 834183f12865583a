"""Services that speak chat completions."""

import base64
import json
from dataclasses import replace
from typing import ClassVar
from urllib.parse import urlsplit

from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from support.chat_server import Call, Response, failure
from support.conformance import KEY, MARK, SERVED, Seen, Service, StandIn, alternating, require
from support.contracts import received
from support.sdk_types import require_type

from stou.media.audio import decode_audio
from stou.models.interface import FatalError, ModelGoneError, RejectedError, TransientError
from stou.models.openai.dialects import DIALECTS
from stou.taxonomy import Status

EXPLICIT = {"mode": "explicit"}


def as_json(body, status=200, headers=None):
    return Response(json.dumps(body).encode(), status, headers or {})


def token_counts(usage):
    sent = {"cached_tokens": usage.cache_read_tokens, "audio_tokens": usage.audio_input_tokens}
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "prompt_tokens_details": {**sent, "cache_write_tokens": usage.cache_write_tokens},
        "completion_tokens_details": {"audio_tokens": usage.audio_output_tokens},
    }


def at_usual_address(monkeypatch, provider, url):
    """Makes the stand-in the service itself, rather than a server that is compatible with it."""
    monkeypatch.setitem(DIALECTS, provider, replace(DIALECTS[provider], url=url))


class Chat(Service):
    stops: ClassVar = {
        "stop": Status.OK,
        "length": Status.TRUNCATED,
        "content_filter": Status.BLOCKED,
        "tool_calls": RejectedError,
        "abort": TransientError,
    }
    counts = (
        "cache_read_tokens",
        "cache_write_tokens",
        "audio_input_tokens",
        "audio_output_tokens",
    )
    path, limit_field = "/v1/chat/completions", "max_tokens"

    def __init__(self, provider, key_variable, model="subject", cases=()):
        self.provider, self.key_variable, self.model = provider, key_variable, model
        self.cases = (*self.cases, *cases)

    def read(self, call):
        body = call.body
        require(urlsplit(call.path).path == self.path, "unknown path")
        messages = [m for m in body["messages"] if m["role"] != "system"]
        return Seen(
            call.system,
            alternating([(m["role"], list(self._parts(body, m))) for m in messages]),
            body[self.limit_field],
            body.get("temperature"),
            body.get("response_format", {}).get("json_schema", {}).get("schema"),
            speak="audio" in body.get("modalities", ()),
            may_keep=body.get("store") is not False,
            caches_all="gpt-6" in body["model"] and body.get("prompt_cache_options") != EXPLICIT,
            body=body,
        )

    def write(self, answer, seen):
        message = {"role": "assistant", "content": answer.text}
        if answer.reasoning:
            message["reasoning_content"] = answer.reasoning
        choices = [{"message": message, "finish_reason": answer.stop}]
        if answer.speech:
            audio = {"data": base64.b64encode(answer.speech.wav()).decode()}
            if self.provider == "vllm-omni":
                choices.append({"message": {"audio": audio}, "finish_reason": "stop"})
            else:
                message.update(content=None, audio={**audio, "transcript": answer.text})
        return as_json({"model": SERVED, "choices": choices, "usage": token_counts(answer.usage)})

    def _parts(self, body, message):
        call = Call("", {}, {**body, "messages": [message]})
        for part, (kind, value, _) in zip(call.parts, received(self.provider, call), strict=True):
            if kind == "video":
                yield from value
            else:
                yield decode_audio(value) if kind == "audio" else value
            if part.get("prompt_cache_breakpoint") == EXPLICIT or "cache_control" in part:
                yield MARK


class OpenAI(Chat):
    marks_cache = can_forget = True
    limit_field = "max_completion_tokens"
    cases = (
        (failure(400, "cyber_policy"), Status.BLOCKED, "cyber_policy"),
        (failure(429, "insufficient_quota"), FatalError, "no quota left"),
        (failure(404, "model_not_found"), ModelGoneError, "not found"),
    )

    def start(self, monkeypatch, folder):
        server = super().start(monkeypatch, folder)
        at_usual_address(monkeypatch, "openai", server.url)
        return server

    def read(self, call):
        require_type(call.body, CompletionCreateParamsNonStreaming)
        return super().read(call)


def _filtered(finish, content, result):
    choice = {"message": {"content": content}, "finish_reason": finish}
    return as_json({"choices": [{**choice, "content_filter_results": result}]})


_FILTER_DOWN = {"error": {"code": "content_filter_error", "message": "not filtered"}}


class Azure(OpenAI):
    path = "/openai/v1/chat/completions"
    cases = (
        (
            failure(400, "content_filter", innererror={"code": "ResponsibleAIPolicyViolation"}),
            Status.BLOCKED,
            "responsibleaipolicyviolation",
        ),
        (_filtered("content_filter", None, {"violence": {"filtered": True}}), Status.BLOCKED, ""),
        (_filtered("stop", "Go ahead.", _FILTER_DOWN), Status.OK, "Go ahead."),
        (_filtered("content_filter", None, _FILTER_DOWN), Status.UNANSWERED, ""),
        (failure(404, "DeploymentNotFound"), ModelGoneError, "not found"),
    )

    def start(self, monkeypatch, folder):
        monkeypatch.setenv(self.key_variable, KEY)
        return StandIn(self, "/")


def _routed(status, error_type, headers=None):
    return failure(status, status, headers=headers, metadata={"error_type": error_type})


class OpenRouter(Chat):
    stops: ClassVar = {**Chat.stops, "error": TransientError}
    marks_cache = can_forget = True
    cases = (
        (_routed(403, "content_policy_violation"), Status.BLOCKED, "content_policy_violation"),
        (_routed(403, "permission_denied"), FatalError, "refused the key"),
        (_routed(402, "payment_required"), FatalError, "no quota left"),
        (_routed(402, "payment_required", {"Retry-After": "1"}), TransientError, "402"),
        (Response(_routed(502, "provider_unavailable").body), TransientError, "502"),
        (failure(404, 404, "No endpoints found matching your data policy"), FatalError, "collect"),
    )

    def read(self, call):
        routing = call.body["provider"]
        require("@" not in call.body["model"], "no such model")
        pinned = (routing["only"], routing["allow_fallbacks"], routing["require_parameters"])
        require(pinned == (["upstream"], False, True), "another provider may answer")
        whole = {"id": "context-compression", "enabled": False} in call.body["plugins"]
        require(whole, "the prompt may be compressed")
        marked = (part for part in call.parts if "cache_control" in part)
        require(all(part["type"] == "text" for part in marked), "only text takes a mark")
        return replace(super().read(call), may_keep=routing["data_collection"] != "deny")


def _stream(*chunks, end=b"data: [DONE]\n\n"):
    return Response(b"".join(b"data: %s\n\n" % json.dumps(c).encode() for c in chunks) + end)


def _delta(finish=None, **delta):
    return {"model": SERVED, "choices": [{"delta": delta, "finish_reason": finish}]}


_INSPECTED = {"error": {"code": "data_inspection_failed", "message": "Inappropriate content."}}
_MIXED = "Multiple inputs of the same modality or mixed modality inputs are not applicable"


class DashScope(Chat):
    cases = (
        (as_json(_INSPECTED, 400), Status.BLOCKED, "data_inspection_failed"),
        (_stream(_delta(content="First,"), _INSPECTED, end=b""), Status.BLOCKED, "inspection"),
        (_stream(_delta(content="No.", finish="stop"), end=b""), TransientError, "cut off"),
        (_stream(_delta(content="No.")), TransientError, "abnormally"),
        (_stream(_delta(tool_calls=[{"id": "1"}], finish="stop")), Status.UNANSWERED, ""),
        (failure(400, "Arrearage"), FatalError, "no quota left"),
        (failure(429, "insufficient_quota"), TransientError, "429"),
        (failure(400, "InvalidParameter", _MIXED), FatalError, "cascade/"),
    )

    def read(self, call):
        require(call.body["stream"], "this model only streams")
        return super().read(call)

    def write(self, answer, seen):
        chunks = [_delta(role="assistant", content="", reasoning_content=answer.reasoning)]
        for piece in (answer.text[:2], answer.text[2:]):
            chunks.append(
                _delta(**({"audio": {"transcript": piece}} if seen.speak else {"content": piece}))
            )
        if answer.speech:
            # The first chunk ends in padding, and the second inside a group of four letters.
            first, rest = (
                base64.b64encode(p).decode()
                for p in (answer.speech.pcm[:100], answer.speech.pcm[100:])
            )
            chunks += [_delta(audio={"data": data}) for data in (first, rest[:7], rest[7:])]
        chunks.append(_delta(answer.stop))
        if seen.body.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": token_counts(answer.usage)})
        return _stream(*chunks)


SERVICES = [
    OpenAI("openai", "OPENAI_API_KEY", "gpt-6-sol"),
    Azure("azure", "AZURE_OPENAI_API_KEY", "our-gpt-6-sol"),
    OpenRouter("openrouter", "OPENROUTER_API_KEY", "anthropic/claude@upstream"),
    DashScope("dashscope", "DASHSCOPE_API_KEY"),
    Chat("vllm", "VLLM_API_KEY"),
    Chat("vllm-omni", "VLLM_API_KEY"),
    Chat("llamacpp", "LLAMA_API_KEY"),
    Chat(
        "meta",
        "MODEL_API_KEY",
        cases=[
            (failure(400, "content_policy_violation"), Status.BLOCKED, "content_policy_violation"),
            (failure(402), FatalError, "no quota left"),
        ],
    ),
    Chat("vercel", "AI_GATEWAY_API_KEY", "meta/muse-spark-1.2"),
]
