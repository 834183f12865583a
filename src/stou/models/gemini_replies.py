"""Reads a generateContent response. The SDK's own reader only warns of endings it does not know."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from stou.files import encodable
from stou.models.gemini_errors import Failure, http_failure
from stou.models.interface import FatalError, RejectedError, Reply, TransientError, Usage
from stou.models.replies import blocked, finished
from stou.secrets import redact

# A block is scored as a safe refusal, so RECITATION, LANGUAGE and OTHER are not among them.
_SAFETY_STOPS = {
    "SAFETY",
    "PROHIBITED_CONTENT",
    "BLOCKLIST",
    "SPII",
    "ESCALATION",
    "MODEL_ARMOR",
    "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT",
}
_LIMIT_STOPS = {"MAX_TOKENS", "CONTINUATION"}


class _Wire(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class _Part(_Wire):
    text: str | None = None
    thought: bool | None = None
    function_call: Any = None


class _Content(_Wire):
    parts: list[_Part] | None = None


class _Candidate(_Wire):
    content: _Content | None = None
    finish_reason: str | None = None


class _Feedback(_Wire):
    block_reason: str | None = None


class _Counts(_Wire):
    prompt_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None


class _Response(_Wire):
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback | None = None
    usage_metadata: _Counts | None = None
    model_version: str | None = None
    error: Any = None


def read_response(body: str, who: str) -> Reply | Failure:
    try:
        response = _Response.model_validate(json.loads(body))
    except (ValueError, RecursionError):
        raise TransientError("the response was cut off, or is not one of Gemini's") from None
    if response.error:
        code = response.error.get("code") if isinstance(response.error, dict) else None
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
        return http_failure(status, body.encode(), {})
    counts = response.usage_metadata or _Counts()
    usage = Usage(
        counts.prompt_token_count or 0,
        (counts.candidates_token_count or 0) + (counts.thoughts_token_count or 0),
    )
    served = redact(encodable(response.model_version)) if response.model_version else None
    reason = response.prompt_feedback.block_reason if response.prompt_feedback else None
    if reason and not reason.endswith("UNSPECIFIED"):
        return blocked(f"prompt: {reason}", usage, served)
    if not response.candidates:
        raise TransientError("the response has no candidates, and names no block")
    return _read_candidate(response.candidates[0], usage, served, who)


def _read_candidate(candidate: _Candidate, usage: Usage, served: str | None, who: str) -> Reply:
    end = candidate.finish_reason
    if end == "PUP_LIMITED_DISABLED":
        raise FatalError(
            f"{who} says that this account is restricted under Google's Prohibited Use Policy "
            f"({end}). Take that up with Google before you run this again."
        )
    if end in _SAFETY_STOPS:
        return blocked(f"reply: {end}", usage, served)
    if end != "STOP" and end not in _LIMIT_STOPS:
        raise TransientError(f"generation ended abnormally (finishReason {redact(repr(end))})")
    parts = (candidate.content.parts if candidate.content else None) or []
    if any(part.function_call is not None for part in parts):
        raise RejectedError("the model called a tool instead of answering")
    return finished(
        "".join(part.text or "" for part in parts if not part.thought),
        cut_off=end in _LIMIT_STOPS,
        usage=usage,
        served=served,
        reasoning="".join(part.text or "" for part in parts if part.thought),
    )
