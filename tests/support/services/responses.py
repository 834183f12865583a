"""OpenAI's Responses API."""

from typing import ClassVar

from support.chat_server import failure
from support.conformance import MARK, SERVED, Seen, Service, alternating, require
from support.contracts import data_in
from support.sdk_types import require_type
from support.services.chat import EXPLICIT, as_json, at_usual_address

from stou.models.interface import FatalError, RejectedError, TransientError
from stou.taxonomy import Status


def _completed(*output, **fields):
    return as_json({"status": "completed", "output": output, "error": None, **fields})


def _failed(code, message="it went wrong"):
    return _completed(status="failed", error={"code": code, "message": message})


def _said(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


_REFUSAL = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
_PREAMBLE = _said("Let me see.", phase="commentary")


class Responses(Service):
    provider, model, key_variable = "openai-responses", "gpt-6-sol", "OPENAI_API_KEY"
    stops: ClassVar = {
        "completed": Status.OK,
        "max_output_tokens": Status.TRUNCATED,
        "content_filter": Status.BLOCKED,
        **dict.fromkeys(("max_messages", "steered", "reasoning_deadline_exceeded"), TransientError),
    }
    cases = (
        (_completed(_REFUSAL), Status.BLOCKED, "refusal: No."),
        (_completed(_PREAMBLE, _said("No.", phase="final_answer")), Status.OK, "^No.$"),
        (_completed(_PREAMBLE), Status.UNANSWERED, ""),
        (_completed({"type": "reasoning", "summary": []}), Status.UNANSWERED, ""),
        (_completed({"type": "function_call"}), RejectedError, "tool"),
        *((_completed(status=s), TransientError, s) for s in ("cancelled", "queued", "failed")),
        (_failed("bio_policy"), Status.BLOCKED, "bio_policy"),
        (_failed("invalid_prompt", "Flagged under our usage policy."), Status.BLOCKED, "policy"),
        (_failed("invalid_prompt", "It is malformed."), RejectedError, "malformed"),
        (_failed("image_too_large"), RejectedError, "400"),
        (_failed("server_error"), TransientError, "502"),
        (_failed("rate_limit_exceeded"), TransientError, "429"),
        (failure(400, "cyber_policy"), Status.BLOCKED, "cyber_policy"),
        (failure(429, "insufficient_quota"), FatalError, "no quota left"),
    )
    counts = ("cache_read_tokens", "cache_write_tokens")
    marks_cache = can_forget = True

    def start(self, monkeypatch, folder):
        server = super().start(monkeypatch, folder)
        at_usual_address(monkeypatch, "openai", server.url)
        return server

    def read(self, call):
        from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

        body = call.body
        require(call.path == "/v1/responses", "unknown path")
        require_type(body, ResponseCreateParamsNonStreaming)
        return Seen(
            body.get("instructions", ""),
            alternating([(m["role"], list(_parts(m["content"]))) for m in body["input"]]),
            body["max_output_tokens"],
            body.get("temperature"),
            body.get("text", {}).get("format", {}).get("schema"),
            may_keep=body.get("store", True),
            caches_all=body.get("prompt_cache_options") != EXPLICIT,
            body=body,
        )

    def write(self, answer, seen):
        usage, done = answer.usage, answer.stop == "completed"
        cache = {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        }
        summary = [{"type": "summary_text", "text": answer.reasoning}]
        return _completed(
            *([{"type": "reasoning", "summary": summary}] if answer.reasoning else []),
            _said(answer.text),
            status="completed" if done else "incomplete",
            incomplete_details=None if done else {"reason": answer.stop},
            model=SERVED,
            usage={
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "input_tokens_details": cache,
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        )


def _parts(content):
    for part in [{"text": content}] if isinstance(content, str) else content:
        yield part["text"] if "text" in part else data_in(part["image_url"], "image/jpeg")[0]
        if "prompt_cache_breakpoint" in part:
            yield MARK


SERVICES = [Responses()]
