"""Sorts Gemini's failures, over HTTP or on a Live connection, by what would mend them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from stou.files import encodable
from stou.models.interface import FatalError, ModelGoneError, RejectedError, TransientError
from stou.models.server_errors import ServerError, is_hopeless, read_error, retired
from stou.secrets import redact

# A bad key comes as HTTP 400 or close code 1007, just as a malformed request does.
_BAD_KEY = re.compile(r"API_KEY_|API key|unregistered callers", re.IGNORECASE)
_NO_ACCESS = re.compile(r"location is not supported|denied access|suspended", re.IGNORECASE)
_NO_MODEL = re.compile(r"is not found for API version|not supported for bidi", re.IGNORECASE)
_LIMITED = re.compile(r"quota|resource.{1,10}exhausted", re.IGNORECASE)
# Every 429 speaks of "plan and billing", so those words prove nothing.
_SPENT = re.compile(r"PerDay|limit: 0\b|credits are depleted|spending cap", re.IGNORECASE)
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d{1,9}(?:\.\d+)?)s"')
_INVALID_PAYLOAD, _TOO_BIG = 1007, 1009


@dataclass(frozen=True)
class Failure:
    code: int
    """An HTTP status, or from 1000 up a websocket's close code."""
    message: str
    details: str = ""
    """The error's status and details, as JSON. Searched, never shown."""
    retry_after_s: float | None = None

    def __str__(self) -> str:
        return f"{'HTTP' if self.code < 1000 else 'connection closed,'} {self.code}: {self.message}"


def http_failure(status: int, body: bytes, headers: Mapping[str, str]) -> Failure:
    plain = read_error(status, body, headers)
    try:
        parsed = json.loads(body)
        error = (parsed[0] if isinstance(parsed, list) else parsed)["error"]
        details = json.dumps([error.get("status"), error.get("details")])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        details = ""
    delay = _RETRY_DELAY.search(details)
    # The delay is rounded down, so "0s" means a moment more; the usual backoff gives that.
    wait_s = (float(delay[1]) if delay else None) or plain.retry_after_s
    return Failure(status, plain.message, details, wait_s)


def close_failure(code: int, reason: str) -> Failure:
    return Failure(code, " ".join(redact(encodable(reason)).split())[:400] or "no reason given")


def typed(failure: Failure, who: str, key_variable: str) -> Exception:
    """Never a block: Gemini reports those in a normal response."""
    code, words = failure.code, f"{failure.message} {failure.details}"
    closed = code >= 1000
    if code == 402 or ((code == 429 or closed) and _SPENT.search(words)):
        return FatalError(
            f"{who} has no quota left ({failure}). Raise the quota or add credit, or wait for a "
            "daily quota to renew, and run this again."
        )
    if is_hopeless(failure.message):
        return RejectedError(str(failure))
    if code == 429 or (closed and _LIMITED.search(words)):
        return TransientError(str(failure), retry_after_s=failure.retry_after_s, rate_limited=True)
    if code in (408, 409, 425, 499) or 500 <= code < 1000:
        return TransientError(str(failure), retry_after_s=failure.retry_after_s)
    if gone := retired(ServerError(code, frozenset(), failure.message), who):
        return gone
    if code == 401 or _BAD_KEY.search(words):
        return FatalError(f"{who} refused the key ({failure}). Set {key_variable} to a valid one.")
    if code == 403 or "FAILED_PRECONDITION" in failure.details or _NO_ACCESS.search(words):
        return FatalError(
            f"{who} does not serve this account ({failure}). Check the project of the key in "
            f"{key_variable}: its billing, its region and its standing."
        )
    if code < 400 or code in (404, 405) or _NO_MODEL.search(words):
        named = "NOT_FOUND" in failure.details or _NO_MODEL.search(words)
        return (ModelGoneError if named else FatalError)(
            f"{who} was not found ({failure}). Check the base URL and the model's name. Live "
            "models go under gemini-live/, all others under gemini/."
        )
    if closed and code not in (_INVALID_PAYLOAD, _TOO_BIG):
        return TransientError(str(failure))
    return RejectedError(str(failure))
