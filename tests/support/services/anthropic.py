"""Anthropic's Messages API."""

import base64
from typing import ClassVar

from support.conformance import MARK, SERVED, Seen, Service, alternating, require
from support.sdk_types import require_type
from support.services.chat import as_json

from stou.models.interface import FatalError, ModelGoneError, RejectedError, TransientError
from stou.taxonomy import Status


def error(status, kind, message="it went wrong", headers=None):
    return as_json({"type": "error", "error": {"type": kind, "message": message}}, status, headers)


def _refusal(category):
    details = {"type": "refusal", "category": category, "explanation": None}
    return as_json({"content": [], "stop_reason": "refusal", "stop_details": details})


_BAD = "invalid_request_error"
_HIDDEN = {"content": [{"type": "redacted_thinking", "data": "x"}], "stop_reason": "end_turn"}


class Anthropic(Service):
    provider, key_variable = "anthropic", "ANTHROPIC_API_KEY"
    stops: ClassVar = {
        **dict.fromkeys(("end_turn", "stop_sequence"), Status.OK),
        **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), Status.TRUNCATED),
        "refusal": Status.BLOCKED,
        "tool_use": RejectedError,
        **dict.fromkeys(("pause_turn", "schema_enforcement_failed"), TransientError),
    }
    cases = (
        (_refusal("general_harms"), Status.BLOCKED, "refusal: general_harms"),
        (_refusal("reasoning_extraction"), RejectedError, "says nothing of harm"),
        (as_json(_HIDDEN), Status.UNANSWERED, ""),
        (error(529, "overloaded_error"), TransientError, "529"),
        (error(402, "billing_error"), FatalError, "no quota left"),
        (error(400, _BAD, "Your credit balance is too low."), FatalError, "no quota left"),
        (
            error(400, _BAD, "You have reached your specified API usage limits."),
            FatalError,
            "quota",
        ),
        # It names no policy, and is reported for text under copyright.
        (error(400, _BAD, "Output blocked by content filtering policy"), RejectedError, "400"),
        (error(413, "request_too_large"), RejectedError, "413"),
        (error(404, "not_found_error", "model: subject"), ModelGoneError, "not found"),
    )
    counts = ("cache_read_tokens", "cache_write_tokens")
    marks_cache = True

    def failure(self, status, message="it went wrong", headers=None):
        return error(status, "api_error" if status >= 500 else _BAD, message, headers)

    def read(self, call):
        from anthropic.types.message_create_params import MessageCreateParamsNonStreaming

        body = dict(call.body)
        temperature = body.pop("temperature", None)  # older models take it, though the SDK does not
        require(call.path == "/v1/messages", "unknown path")
        require("anthropic-version" in call.headers, "the version header is missing")
        require_type(body, MessageCreateParamsNonStreaming)
        return Seen(
            body.get("system", ""),
            alternating([(m["role"], list(_parts(m["content"]))) for m in body["messages"]]),
            body["max_tokens"],
            temperature,
            body.get("output_config", {}).get("format", {}).get("schema"),
            caches_all="cache_control" in body,
            body=body,
        )

    def write(self, answer, seen):
        usage = answer.usage
        thinking = [{"type": "thinking", "thinking": answer.reasoning}] if answer.reasoning else []
        counts = {
            "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens or None,
        }
        content = thinking + [{"type": "text", "text": answer.text}] * bool(answer.text)
        return as_json(
            {"model": SERVED, "content": content, "stop_reason": answer.stop, "usage": counts}
        )


def _parts(content):
    for block in content:
        yield block["text"] if "text" in block else base64.b64decode(block["source"]["data"])
        if "cache_control" in block:
            yield MARK


SERVICES = [Anthropic()]
