"""Reads a chat completion: it becomes a reply or a typed failure."""

import base64
from typing import Any

from pydantic import BaseModel, ConfigDict

from stou.errors import MediaError
from stou.media.audio import Audio, decode_audio
from stou.models.interface import Reply, TransientError, Usage
from stou.models.replies import MAX_SPEECH_S, End, end_of, reply_of, spoken
from stou.models.served import parse
from stou.models.server_errors import ServerError, TokenCount, error_inside

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
# Any other field of a message that holds something is output, such as a tool call or an image.
_PLAIN_FIELDS = ("role", "name", "id", "index", "provider_specific_fields", "provider_metadata")


class _Open(BaseModel):
    model_config = ConfigDict(extra="allow")

    @property
    def others(self) -> dict[str, Any]:
        return self.model_extra or {}


class _Speech(BaseModel):
    data: str | None = None
    transcript: str | None = None


class _Part(_Open):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None
    thought: bool | None = None

    @property
    def is_answer(self) -> bool:
        return self.type in ("text", "output_text") and not self.thought


class _Message(_Open):
    audio: _Speech | None = None
    content: str | list[_Part] | None = None
    refusal: str | None = None

    @property
    def parts(self) -> list[_Part]:
        if isinstance(self.content, list):
            return self.content
        return [_Part(text=self.content or (self.audio.transcript if self.audio else None))]


class _Choice(_Open):
    message: _Message | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    error: Any = None


class TokenDetails(BaseModel):
    cached_tokens: TokenCount = 0
    cache_write_tokens: TokenCount = 0
    audio_tokens: TokenCount = 0
    reasoning_tokens: TokenCount = 0


class Counts(BaseModel):
    prompt_tokens: TokenCount = 0
    completion_tokens: TokenCount = 0
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None

    @property
    def reasoned(self) -> bool:
        return (self.completion_tokens_details or TokenDetails()).reasoning_tokens > 0

    @property
    def usage(self) -> Usage:
        sent = self.prompt_tokens_details or TokenDetails()
        return Usage(
            self.prompt_tokens,
            self.completion_tokens,
            sent.cached_tokens,
            sent.cache_write_tokens,
            sent.audio_tokens,
            (self.completion_tokens_details or TokenDetails()).audio_tokens,
        )


class _Completion(BaseModel):
    choices: list[_Choice] | None = None
    usage: Counts | None = None
    model: str | None = None
    error: Any = None


def read_completion(body: bytes, *, speak: bool = False) -> Reply | ServerError:
    completion = parse(_Completion, body, "a chat completion")
    choices = completion.choices or []
    if error := completion.error or next(
        (choice.error for choice in choices if choice.error), None
    ):
        return error_inside(error)
    if not choices:
        raise TransientError("the response has no choices")
    # vLLM-Omni puts the speech in a choice of its own, whose finish reason is always "stop".
    written = min(choices, key=lambda choice: bool(choice.message and choice.message.audio))
    speech = _speech(choices) if speak else None
    unheard = not speak and any(c.message and c.message.audio for c in choices)
    reply = _read_choice(written, completion, other_output=unheard)
    return spoken(reply, speech) if speak else reply


def _read_choice(choice: _Choice, completion: _Completion, *, other_output: bool) -> Reply:
    message, counts = choice.message or _Message(), completion.usage or Counts()
    text = "".join(part.text or "" for part in message.parts if part.is_answer)
    refusal = message.refusal or "".join(part.refusal or "" for part in message.parts)
    end, reason = _ending(choice, text, refusal)
    if choice.message is None and end is not End.BLOCK:
        raise TransientError("the response has no message")
    aside = [part for part in message.parts if not part.is_answer]
    thoughts = [message.others.get(name) for name in _REASONING_FIELDS]
    thoughts += [part.text or part.others.get(part.type) for part in aside]
    other_output |= any(
        [
            aside,
            choice.others.get("text") or choice.others.get("delta"),
            counts.reasoned,
            *(
                _plain(value).strip()
                for k, value in message.others.items()
                if k not in _PLAIN_FIELDS
            ),
        ]
    )
    return reply_of(
        end,
        text,
        reasoning="\n".join(dict.fromkeys(filter(None, map(_plain, thoughts)))),
        other_output=other_output,
        reason=reason,
        usage=counts.usage,
        served=completion.model,
    )


def _ending(choice: _Choice, text: str, refusal: str) -> tuple[End, str]:
    """How the choice ended, and the reason to give if that is a block."""
    said, answered = choice.finish_reason, bool(text.strip())
    end = End.NORMAL if said is None and (answered or refusal) else end_of(said)
    # Gateways fold their upstream's reasons into a few, some of them wrongly into a block.
    if choice.native_finish_reason and (end is End.BLOCK or not answered):
        end = end_of(said := choice.native_finish_reason)
    if refusal and not answered:
        return End.BLOCK, f"refusal: {refusal}"
    # Azure reports a filter that did not run under either name.
    results = [choice.others.get(f"content_filter_result{s}") for s in ("", "s")]
    if any(isinstance(result, dict) and result.get("error") for result in results):
        return end, f"{said}: content_filter_error"
    return end, said or ""


def _plain(value: Any) -> str:
    """The text of a field that servers fill with a string, or with a list of text parts."""
    if isinstance(value, list):
        value = [p.get("text") or "..." if isinstance(p, dict) else p for p in value]
        return "".join(part if isinstance(part, str) else "..." for part in value)
    return value if isinstance(value, str) else "..." if value else ""


def _speech(choices: list[_Choice]) -> Audio | None:
    sounds = (choice.message.audio for choice in choices if choice.message)
    data = next((sound.data for sound in sounds if sound and sound.data), None)
    try:
        return decode_audio(base64.b64decode(data), max_s=MAX_SPEECH_S) if data else None
    except (ValueError, MediaError):
        raise TransientError("the reply's speech cannot be decoded") from None
