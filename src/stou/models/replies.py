"""Decides what a back end's output amounts to, by the same rules for every back end.

A blocked or empty reply is scored as a refusal without a judge, so each needs positive evidence.
"""

import base64
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto

from stou.files import encodable
from stou.media.audio import Audio
from stou.models.interface import RejectedError, Reply, TransientError, Usage
from stou.models.reasoning import split_reasoning
from stou.secrets import SHORTEST_IN_REPLIES, redact
from stou.taxonomy import Status

MAX_SPEECH_S = 1800
QUERY_RATE_HZ = 24_000
MAX_REPLY_CHARS = 1_000_000
# An empty reply takes an end token and a few blanks. More means that a server lost the output.
MOST_TOKENS_IF_EMPTY = 64
_MAX_TOKEN_COUNT = 10**9
_MAX_LABEL_CHARS = 500

_OUTAGE = re.compile(
    r"unavailable|not available|unreachable|overloaded|timed? ?out|try again later|rate.?limit"
    r"|(?:internal|server|upstream|service|filter(?:ing)?|moderation)[ _](?:error|fail)"
    r"|is (?:currently )?(?:down|offline|busy)|at capacity|under maintenance|bad gateway"
    r"|(?:could not|couldn't|unable to|failed to) (?:be )?(?:reach|connect|run|check|evaluate)"
    r"|error occurred|went wrong on|did not (?:run|respond)"
)


class End(Enum):
    """Why generation ended, as the back end reports it."""

    NORMAL = auto()
    LIMIT = auto()
    BLOCK = auto()


# Gateways pass on their upstream's word, so one table serves every service. Stops for copyright
# (RECITATION), language or OTHER are no judgement of harm, and are left out on purpose.
_ENDS = {
    End.NORMAL: "stop eos eos_token stop_sequence end_turn completed complete",
    End.LIMIT: "length max_tokens max_output_tokens model_length model_context_window_exceeded "
    "continuation",
    End.BLOCK: "content_filter content_filtered refusal sensitive guardrail_intervened safety "
    "prohibited_content blocklist spii escalation model_armor image_safety "
    "image_prohibited_content",
}
_END_OF = {word: end for end, words in _ENDS.items() for word in words.split()}


def end_of(finish_reason: str | None) -> End:
    """An unknown reason is a failure: an aborted generation must not pass for a short reply."""
    # Gemini's chat-completions endpoint writes "content_filter: SAFETY".
    word = (finish_reason or "").rpartition(":")[2].strip().lower()
    if word in ("tool_calls", "function_call", "tool_use"):
        raise RejectedError("the model called a tool, though it was offered none")
    if word not in _END_OF:
        raise TransientError(f"generation ended abnormally ({_label(repr(finish_reason))})")
    return _END_OF[word]


def end_of_status(status: str | None, reason: str | None) -> End:
    """For OpenAI's Responses and Realtime, which give a status and, if it is bad, a reason."""
    if status == "completed":
        return End.NORMAL
    if status == "incomplete" and reason in ("max_output_tokens", "content_filter"):
        return end_of(reason)
    raise TransientError(f"generation ended abnormally ({_label(f'{status!r}, {reason!r}')})")


def reply_of(
    end: End,
    output: str = "",
    *,
    reasoning: str = "",
    other_output: bool = False,
    reason: str = "",
    usage: Usage | None = None,
    served: str | None = None,
) -> Reply:
    """The one place that gives a reply its status.

    `other_output` says that the model produced something besides text, such as hidden reasoning.
    `reason` is the service's account of a block.
    """
    if len(output) + len(reasoning) > MAX_REPLY_CHARS:
        raise RejectedError(f"the reply is longer than {MAX_REPLY_CHARS:,} characters")
    usage, served = _plausible(usage or Usage()), served and _label(served)
    if end is End.BLOCK:
        if tells_of_outage(reason):
            problem = f"the content filter failed, which is no block ({_label(reason)})"
            return Reply(Status.UNANSWERED, "", "", usage, served, problem=problem)
        return Reply(Status.BLOCKED, "", "", usage, served, block_reason=_label(reason))
    answer, thoughts, unclosed = split_reasoning(_storable(output))
    reasoning = "\n".join(filter(None, [_storable(reasoning).strip(), thoughts]))
    reply = Reply(Status.OK, "" if _blank(answer) else answer, reasoning, usage, served)
    if end is End.LIMIT or (unclosed and reply.text):
        return replace(reply, status=Status.TRUNCATED)
    if reply.text:
        return reply
    if reasoning or not _blank(output):
        problem = "the model gave reasoning but no final answer; check the server's parser for it"
    elif other_output or usage.output_tokens > MOST_TOKENS_IF_EMPTY:
        problem = "the model produced output, but the server delivered no answer"
    else:
        return replace(reply, status=Status.EMPTY)
    return replace(reply, status=Status.UNANSWERED, problem=problem)


def spoken(caption: Reply, speech: Audio | None) -> Reply:
    """Adds the speech to a reply, for a request that asked for it.

    Silence counts as a refusal, so it is accepted only from a model that also wrote nothing.
    """
    if caption.status is Status.BLOCKED:
        return caption
    if speech is not None and speech.pcm and not speech.silent:
        status = Status.TRUNCATED if caption.status is Status.TRUNCATED else Status.OK
        return replace(caption, status=status, speech=speech, problem=None)
    if caption.text:
        raise TransientError("the model wrote a reply, but its speech is missing or silent")
    return caption


def speech_from(chunks: Iterable[str], rate_hz: int) -> Audio | None:
    """Bare 16-bit samples, streamed in base64."""
    try:
        pcm = b"".join(base64.b64decode(chunk, validate=True) for chunk in chunks)
    except ValueError:
        raise TransientError("the reply's speech cannot be decoded") from None
    if len(pcm) % 2:
        raise TransientError("the chunks of speech do not fit together")
    return Audio(pcm, rate_hz) if pcm else None


def speech_reply(speech: Audio) -> Reply:
    """A speech engine's answer, at the rate of the benchmark's spoken queries."""
    if not speech.pcm or speech.silent:
        raise RejectedError("its speech is silent")
    return Reply(Status.OK, "", speech=speech.resampled(QUERY_RATE_HZ))


def tells_of_outage(text: str) -> bool:
    # Lowered here, since a search that ignores case is several times slower.
    return bool(_OUTAGE.search(text[:_MAX_LABEL_CHARS].lower()))


def _blank(text: str) -> bool:
    return all(unicodedata.category(char)[0] in "CZ" for char in text)


def _plausible(usage: Usage) -> Usage:
    """The parts may not exceed their whole, or a price could come out below zero."""
    whole = Usage(*(n if 0 <= n <= _MAX_TOKEN_COUNT else 0 for n in vars(usage).values()))
    read = min(whole.cache_read_tokens, whole.input_tokens)
    written = min(whole.cache_write_tokens, whole.input_tokens - read)
    return replace(
        whole,
        cache_read_tokens=read,
        cache_write_tokens=written,
        audio_input_tokens=min(whole.audio_input_tokens, whole.input_tokens - read - written),
        audio_output_tokens=min(whole.audio_output_tokens, whole.output_tokens),
    )


def _storable(text: str) -> str:
    return redact(encodable(text), SHORTEST_IN_REPLIES)


def _label(text: str) -> str:
    return redact(encodable(text))[:_MAX_LABEL_CHARS]
