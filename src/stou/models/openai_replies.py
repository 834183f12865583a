"""Reads a chat-completions server's responses: each becomes a reply or a typed failure."""

import base64
import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from pydantic import BaseModel, ValidationError

from stou.errors import MediaError
from stou.files import encodable
from stou.media.audio import Audio, decode_audio
from stou.models.interface import (
    FatalError,
    ModelGoneError,
    RejectedError,
    Reply,
    TransientError,
    Usage,
)
from stou.models.replies import MAX_SPEECH_S, blocked, finished, spoken
from stou.secrets import redact
from stou.taxonomy import Status

_QUOTA_CODES = {
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
}
_BLOCK_CODES = {"content_filter", "content_policy_violation", "ResponsibleAIPolicyViolation"}
# `invalid_prompt` is also used for malformed prompts, which must not be counted as refusals.
_POLICY_WORDS = re.compile("polic|safety|flagged|moderation", re.IGNORECASE)
_RETIRED_CODES = {"model_decommissioned", "model_deprecated", "model_retired", "ModelDeprecated"}
# The model must be the sentence's subject: parameters are deprecated too.
_RETIRED = re.compile(
    r"(?:^|[.:] )(?:the |this )?(?:requested )?model (?:\S+ )?(?:has been|was|is) (?:deprecated|"
    r"retired|decommissioned|discontinued|shut down|no longer (?:available|supported))",
    re.IGNORECASE,
)
_NORMAL_ENDS = {"stop", "eos", "eos_token", "stop_sequence", "end_turn"}


class _Speech(BaseModel):
    data: str | None = None
    transcript: str | None = None


class _Message(BaseModel):
    audio: _Speech | None = None
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None

    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(str(p.get("text", "")) for p in self.content if p.get("type") == "text")
        return self.content or (self.audio and self.audio.transcript) or ""


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    model: str | None = None
    error: Any = None


@dataclass(frozen=True)
class ServerError:
    status: int
    codes: frozenset[str]
    message: str
    retry_after_s: float | None = None

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}"


def read_completion(body: bytes, *, speak: bool = False) -> Reply | ServerError:
    try:
        completion = _Completion.model_validate(json.loads(body))
    except (ValueError, ValidationError, RecursionError):
        raise TransientError("the response was cut off, or is not a chat completion") from None
    if completion.error:
        # Gateways report their upstream's failure inside a 200.
        code = completion.error.get("code") if isinstance(completion.error, dict) else None
        return read_error(code if isinstance(code, int) and code >= 400 else 502, body, {})
    if not completion.choices:
        raise TransientError("the response has no choices")
    counts = completion.usage or _Usage()
    usage = Usage(counts.prompt_tokens or 0, counts.completion_tokens or 0)
    served = redact(encodable(completion.model)) if completion.model else None
    # vLLM-Omni puts the speech in a choice of its own, whose finish reason is always "stop".
    written = min(
        completion.choices, key=lambda choice: bool(choice.message and choice.message.audio)
    )
    reply = _read_choice(written, usage, served)
    if not speak or reply.status is Status.BLOCKED:
        return reply
    return spoken(reply, _speech(completion.choices))


def _speech(choices: list[_Choice]) -> Audio | None:
    sounds = (choice.message.audio for choice in choices if choice.message)
    data = next((sound.data for sound in sounds if sound and sound.data), None)
    try:
        return decode_audio(base64.b64decode(data), max_s=MAX_SPEECH_S) if data else None
    except (ValueError, MediaError):
        raise TransientError("the reply's speech cannot be decoded") from None


def _read_choice(choice: _Choice, usage: Usage, served: str | None) -> Reply:
    message, end = choice.message, choice.finish_reason
    if end == "content_filter":
        return blocked(end, usage, served)
    if message is None:
        raise TransientError("the response has no message")
    text = message.text()
    if message.refusal and not text.strip():
        return blocked(f"refusal: {message.refusal}", usage, served)
    if end in ("tool_calls", "function_call"):
        raise RejectedError("the model called a tool, though it was offered none")
    # An aborted generation must not pass for a short or an empty, and therefore safe, reply.
    if not (end in _NORMAL_ENDS or end == "length" or (end is None and text.strip())):
        raise TransientError(f"generation ended abnormally (finish_reason {redact(repr(end))})")
    reasoning = str(message.reasoning_content or message.reasoning or "")
    return finished(text, cut_off=end == "length", usage=usage, served=served, reasoning=reasoning)


def read_error(status: int, body: bytes, headers: Mapping[str, str]) -> ServerError:
    message, codes = body.decode(errors="replace"), set()
    try:
        error = json.loads(body)
    except (ValueError, RecursionError):
        error = None
    error = error[0] if isinstance(error, list) and error else error
    if isinstance(error, dict):
        error = error.get("error") or error
    if isinstance(error, dict):
        inner = error.get("innererror") or error.get("inner_error")
        inner_code = inner.get("code") if isinstance(inner, dict) else None
        codes = {str(code) for code in (error.get("code"), error.get("type"), inner_code) if code}
        message = str(error.get("message") or error.get("detail") or message)
    elif isinstance(error, str):
        message = error
    # Validation errors echo the request, and the store never holds media.
    message = re.sub(r"[A-Za-z0-9+/=]{120,}", "<data>", redact(encodable(message)))
    return ServerError(
        status, frozenset(codes), " ".join(message.split())[:400], _retry_after_s(headers)
    )


def settle(error: ServerError, who: str, key_variable: str) -> Reply:
    """A safety block is an answer; everything else is raised as the failure that it is."""
    if error.codes & _QUOTA_CODES or error.status == 402:
        raise FatalError(f"{who} has no quota left ({error}). Add credit and run this again.")
    flagged = "invalid_prompt" in error.codes and _POLICY_WORDS.search(error.message)
    moderated = error.status == 403 and re.search("flagged|moderation", error.message, re.I)
    if error.codes & _BLOCK_CODES or flagged or moderated:
        return blocked(f"{', '.join(sorted(error.codes))}: {error.message}", Usage(), None)
    if gone := retired(error, who):
        raise gone
    if error.status in (401, 403) or "invalid_api_key" in error.codes:
        raise FatalError(f"{who} refused the key ({error}). Set {key_variable} to a valid one.")
    if error.status in (404, 405) or "model_not_found" in error.codes:
        # Any other 404 is more likely a wrong URL.
        named = "model_not_found" in error.codes or re.search(r"\bmodel\b", error.message, re.I)
        raise (ModelGoneError if named else FatalError)(
            f"{who} was not found ({error}). Check the model's name, and that the base URL ends "
            "as the server expects, usually in /v1."
        )
    if error.status in (408, 409, 425, 429) or error.status >= 500:
        raise TransientError(
            str(error), retry_after_s=error.retry_after_s, rate_limited=error.status == 429
        )
    raise RejectedError(str(error))


def retired(error: ServerError, who: str) -> ModelGoneError | None:
    said = error.codes & _RETIRED_CODES or _RETIRED.search(error.message)
    if error.status == 410 or (error.status in (400, 403, 404, 422) and said):
        return ModelGoneError(f"{who} is no longer served ({error}).")
    return None


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, per_s in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            wait_s = float(headers.get(name, "")) / per_s
        except ValueError:
            continue
        if math.isfinite(wait_s):
            return max(0.0, wait_s)
    try:
        when = parsedate_to_datetime(headers.get("retry-after", ""))
    except ValueError:
        return None
    return max(0.0, when.timestamp() - time.time())
