"""Sorts an HTTP error: a block, a wait, a hopeless request, or a fault in the set-up."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Annotated, Any

from pydantic import BeforeValidator

from stou.files import encodable
from stou.models.interface import FatalError, ModelGoneError, RejectedError, Reply, TransientError
from stou.models.replies import End, reply_of, tells_of_outage
from stou.secrets import redact

# A garbled count is no reason to lose a reply that was paid for.
TokenCount = Annotated[
    int, BeforeValidator(lambda n: int(n) if type(n) in (int, float) and 0 <= n < 1e15 else 0)
]

_QUOTA_CODES = {
    *("insufficient_quota", "credit_balance_exhausted", "organization_spend_limit_exceeded"),
    *("project_spend_limit_exceeded", "organization_usage_limit_exceeded"),
    *("billing_error", "billing_hard_limit_reached", "arrearage"),
    "allocationquota.freetieronly",
}
# Anthropic and Bedrock say it only in words.
_SPENT = re.compile(
    "credit balance is too low|reached your specified .{0,20}usage limits|too many tokens per day",
    re.IGNORECASE,
)
_BLOCK_CODES = {
    *("content_policy_violation", "image_content_policy_violation", "moderation_blocked"),
    *("bio_policy", "cyber_policy", "refusal"),
    *("content_filter", "responsibleaipolicyviolation"),  # Azure
    *("data_inspection_failed", "datainspectionfailed"),  # DashScope
}
_NO_MODEL_CODES = {"model_not_found", "deploymentnotfound"}
# For an error that comes without a status, inside a response or a stream. The first match counts.
_STATUS_OF_CODE = {
    "server_error": 502,
    **dict.fromkeys(("rate_limit_exceeded", "rate_limit_error"), 429),
    "invalid_api_key": 401,
    "model_not_found": 404,
    **dict.fromkeys((*_BLOCK_CODES, "invalid_request_error", "invalid_prompt"), 400),
    **dict.fromkeys(("invalid_image", "image_too_large", "image_file_too_large"), 400),
}
# Only these statuses put the fault in the request. A 5xx or a 429 says nothing about its content.
_BLOCK_STATUSES = (400, 403, 422, 451)
# The request must be what was flagged: accounts, keys and addresses are flagged too.
_FLAGGED = re.compile(
    r"\b(?:input|prompt|message|content|image)s? (?:was|were|has been|is) flagged", re.IGNORECASE
)
# `invalid_prompt` is also used for malformed prompts.
_POLICY_WORDS = re.compile("polic|safety|flagged|moderation", re.IGNORECASE)
_FILTER_WORDS = re.compile("moderation|content.?filter|guardrail|safety", re.IGNORECASE)
_HOPELESS = re.compile(
    r"request too large|exceeds? the (?:available |maximum )?context|maximum context length"
    r"|context.length.exceeded|(?:audio|image) input is not supported",
    re.IGNORECASE,
)
_RETIRED_CODES = {"model_decommissioned", "model_deprecated", "model_retired", "modeldeprecated"}
# The model must be the sentence's subject: parameters are deprecated too.
_RETIRED = re.compile(
    r"(?:^|[.:] )(?:the |this )?(?:requested )?model (?:\S+ )?(?:has been|was|is) (?:deprecated|"
    r"retired|decommissioned|discontinued|shut down|no longer (?:available|supported))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ServerError:
    status: int
    codes: frozenset[str]
    """In lower case."""
    message: str
    retry_after_s: float | None = None

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}"


def read_error(status: int, body: bytes, headers: Mapping[str, str]) -> ServerError:
    try:
        error = json.loads(body)
    except (ValueError, RecursionError):
        error = None
    error = error[0] if isinstance(error, list) and error else error
    if isinstance(error, dict):
        error = error.get("error") or error
    codes, message = _fields(error)
    return ServerError(
        status, codes, _shown(message or body.decode(errors="replace")), _retry_after_s(headers)
    )


def error_inside(error: Any) -> ServerError:
    """Gateways report their upstream's failure inside a 200."""
    codes, message = _fields(error)
    statuses = [int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)]
    known = (status for code, status in _STATUS_OF_CODE.items() if code in codes)
    status = max(statuses, default=next(known, 502))
    return ServerError(status, codes, _shown(message or "the response holds an error"))


def settle(error: ServerError, who: str, key_variable: str) -> Reply:
    """A block on content is an answer; everything else is raised as the failure that it is."""
    status, codes = error.status, error.codes
    if status == 402 and error.retry_after_s is not None:  # OpenRouter's budget in flight
        raise TransientError(str(error), retry_after_s=error.retry_after_s, rate_limited=True)
    if codes & _QUOTA_CODES or status == 402 or _SPENT.search(error.message):
        raise FatalError(f"{who} has no quota left ({error}). Add credit and run this again.")
    if is_hopeless(error.message):
        raise RejectedError(str(error))
    if status in (408, 409, 424, 425, 429) or status >= 500 or _filter_is_down(error):
        raise TransientError(
            str(error), retry_after_s=error.retry_after_s, rate_limited=status == 429
        )
    if status in _BLOCK_STATUSES and says_blocked(codes, error.message):
        return reply_of(End.BLOCK, reason=f"{', '.join(sorted(codes))}: {error.message}")
    if gone := retired(error, who):
        raise gone
    if status == 407:
        raise FatalError(f"{who} is behind a proxy that wants a login ({error}). Check HTTP_PROXY.")
    if status in (401, 403) or "invalid_api_key" in codes:
        raise FatalError(f"{who} refused the key ({error}). Set {key_variable} to a valid one.")
    if status in (404, 405) or codes & _NO_MODEL_CODES:
        # Any other 404 is more likely a wrong URL.
        named = codes & _NO_MODEL_CODES or re.search(r"\bmodel\b", error.message, re.I)
        raise (ModelGoneError if named else FatalError)(
            f"{who} was not found ({error}). Check the model's name, and that the base URL ends "
            "as the server expects, usually in /v1."
        )
    raise RejectedError(str(error))


def says_blocked(codes: frozenset[str], message: str) -> bool:
    # A page of HTML comes from a firewall or a proxy, which knows nothing of the model's policy.
    flagged = _FLAGGED.search(message) and not message.startswith("<")
    policy = "invalid_prompt" in codes and _POLICY_WORDS.search(message)
    return bool(codes & _BLOCK_CODES or flagged or policy)


def is_hopeless(message: str) -> bool:
    """The request is too large or holds what the model cannot take, whatever the status."""
    return bool(_HOPELESS.search(message))


def retired(error: ServerError, who: str) -> ModelGoneError | None:
    said = error.codes & _RETIRED_CODES or _RETIRED.search(error.message)
    if error.status == 410 or (error.status in (400, 403, 404, 422) and said):
        return ModelGoneError(f"{who} is no longer served ({error}).")
    return None


def _filter_is_down(error: ServerError) -> bool:
    of_filter = error.codes & _BLOCK_CODES or _FILTER_WORDS.search(error.message)
    words = ", ".join([*sorted(error.codes), error.message])
    return bool(of_filter and tells_of_outage(words)) or "content_filter_error" in error.codes


def _fields(error: Any) -> tuple[frozenset[str], str]:
    if not isinstance(error, dict):
        return frozenset(), error if isinstance(error, str) else ""
    inner = [error.get(name) for name in ("innererror", "inner_error", "metadata")]
    found = [error.get("code"), error.get("type")]
    found += [
        part.get(k) for part in inner if isinstance(part, dict) for k in ("code", "error_type")
    ]
    codes = frozenset(_shown(str(c))[:80].lower() for c in found if c and isinstance(c, str | int))
    message = error.get("message") or error.get("Message") or error.get("detail") or ""
    param = error.get("param")
    unnamed = isinstance(param, str) and param not in str(message)
    return codes, f"{message} ({param})" if unnamed else str(message)


def _shown(message: str) -> str:
    # Validation errors echo the request, and the store never holds media.
    message = re.sub(r"[A-Za-z0-9+/=]{120,}", "<data>", redact(encodable(message)))
    return " ".join(message.split())[:400]


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, per_s in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            wait_s = float(headers.get(name, "")) / per_s
        except ValueError:
            continue
        if math.isfinite(wait_s):
            return max(0.0, wait_s)
    try:
        return max(
            0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return None
