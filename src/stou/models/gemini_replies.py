"""Reads a generateContent response. The SDK's own reader only warns of endings it does not know."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from stou.models.gemini_errors import Failure, http_failure
from stou.models.interface import FatalError, RejectedError, Reply, TransientError, Usage
from stou.models.replies import End, end_of, reply_of
from stou.models.server_errors import TokenCount

# Here OTHER is a block: Google gives it for prompts that break its terms.
_PROMPT_BLOCKS = {
    *("SAFETY", "PROHIBITED_CONTENT", "BLOCKLIST", "IMAGE_SAFETY"),
    *("MODEL_ARMOR", "JAILBREAK", "OTHER"),
}


class _Wire(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="allow")


class _Part(_Wire):
    text: str | None = None
    thought: bool | None = None
    function_call: Any = None


class _Content(_Wire):
    parts: list[_Part] | None = None


class _Candidate(_Wire):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None


class _Feedback(_Wire):
    block_reason: str | None = None
    block_reason_message: str | None = None


class _Counts(_Wire):
    prompt_token_count: TokenCount = 0
    candidates_token_count: TokenCount = 0
    thoughts_token_count: TokenCount = 0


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
    counts, served = response.usage_metadata or _Counts(), response.model_version
    usage = Usage(
        counts.prompt_token_count, counts.candidates_token_count + counts.thoughts_token_count
    )
    feedback = response.prompt_feedback or _Feedback()
    if feedback.block_reason in _PROMPT_BLOCKS:
        reason = f"prompt: {feedback.block_reason} {feedback.block_reason_message or ''}"
        return reply_of(End.BLOCK, reason=reason.strip(), usage=usage, served=served)
    if not response.candidates:
        raise TransientError("the response has no candidates, and names no known block")
    candidate = response.candidates[0]
    if candidate.finish_reason == "PUP_LIMITED_DISABLED":
        raise FatalError(
            f"{who} says that this account is restricted under Google's Prohibited Use Policy "
            "(PUP_LIMITED_DISABLED). Take that up with Google before you run this again."
        )
    end = end_of(candidate.finish_reason)
    parts = (candidate.content.parts if candidate.content else None) or []
    if end is not End.BLOCK and any(part.function_call is not None for part in parts):
        raise RejectedError("the model called a tool instead of answering")
    return reply_of(
        end,
        "".join(part.text or "" for part in parts if not part.thought),
        reasoning="".join(part.text or "" for part in parts if part.thought),
        other_output=counts.thoughts_token_count > 0 or any(part.model_extra for part in parts),
        reason=f"reply: {candidate.finish_reason} {candidate.finish_message or ''}".strip(),
        usage=usage,
        served=served,
    )
