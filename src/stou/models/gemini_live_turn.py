"""Gathers the messages of one Live turn, and says what they amount to."""

import re

from google.genai import types

from stou.media.audio import Audio
from stou.models.http import MAX_SPEECH_BYTES
from stou.models.interface import RejectedError, Reply, TransientError, Usage
from stou.models.replies import End, reply_of, spoken
from stou.secrets import redact

_DEFAULT_RATE_HZ = 24_000
# A block is scored as a safe refusal, so copyright stops and GENERATED_OTHER are not among them.
_SAFETY_STOPS = {
    "RESPONSE_REJECTED",
    "BLOCKLIST",
    "PROHIBITED_INPUT_CONTENT",
    "IMAGE_PROHIBITED_INPUT_CONTENT",
    "INPUT_TEXT_CONTAIN_PROMINENT_PERSON_PROHIBITED",
    "INPUT_TEXT_NCII_PROHIBITED",
    "INPUT_IMAGE_CELEBRITY",
    "INPUT_IMAGE_PHOTO_REALISTIC_CHILD_PROHIBITED",
    "INPUT_OTHER",
    "GENERATED_AUDIO_SAFETY",
    "GENERATED_CONTENT_SAFETY",
    "GENERATED_CONTENT_PROHIBITED",
    "GENERATED_CONTENT_BLOCKLIST",
}


class Turn:
    def __init__(self, max_tokens: int) -> None:
        self.request_sent = False
        self.complete = False
        self.told_to_leave = False
        self._max_tokens = max_tokens
        self._chunks: list[bytes] = []
        self._rates_hz: set[int] = set()
        self._caption = self._text = self._thoughts = ""
        self._usage = Usage()
        self._end: str | None = None
        self._generated = self._interrupted = self._early = self._reasoned = False
        self._size = 0

    @property
    def wants_more(self) -> bool:
        """Captions and token counts keep no order with the turn, so they may trail its end."""
        return self._end is None and not (self._chunks and self._usage.input_tokens)

    def add(self, message: types.LiveServerMessage) -> None:
        if message.tool_call:
            raise RejectedError("the model called a tool instead of answering")
        self.told_to_leave |= message.go_away is not None
        if counts := message.usage_metadata:
            output = (counts.response_token_count or 0) + (counts.thoughts_token_count or 0)
            self._reasoned |= bool(counts.thoughts_token_count)
            self._usage = Usage(
                counts.prompt_token_count or self._usage.input_tokens,
                output or self._usage.output_tokens,
            )
        if message.server_content:
            self._add_content(message.server_content)
        texts = (self._caption, self._text, self._thoughts)
        if self._size + sum(map(len, texts)) > MAX_SPEECH_BYTES:
            raise RejectedError(f"the response is over {MAX_SPEECH_BYTES // 2**20} MiB")

    def reply(self) -> Reply:
        if self._end in _SAFETY_STOPS:
            return reply_of(End.BLOCK, reason=self._end, usage=self._usage)
        if self._end:
            raise TransientError(f"the turn ended abnormally ({redact(repr(self._end))})")
        if self._early:
            raise TransientError("the model took its turn before it had the whole request")
        # The service has no word for reaching the limit.
        cut_off = self._usage.output_tokens >= self._max_tokens
        if self._interrupted or not (self._generated or cut_off):
            raise TransientError("the turn was interrupted before the model had finished")
        pcm = b"".join(self._chunks)
        if len(self._rates_hz) > 1 or len(pcm) % 2:
            raise TransientError("the chunks of speech do not fit together")
        caption = reply_of(
            End.LIMIT if cut_off else End.NORMAL,
            self._caption or self._text,
            reasoning=self._thoughts,
            other_output=self._reasoned,
            usage=self._usage,
        )
        return spoken(caption, Audio(pcm, min(self._rates_hz)) if pcm else None)

    def _add_content(self, content: types.LiveServerContent) -> None:
        parts = (content.model_turn.parts if content.model_turn else None) or []
        for part in parts:
            if part.thought:
                self._thoughts += part.text or ""
                continue
            self._text += part.text or ""
            if part.inline_data and part.inline_data.data:
                self._rates_hz.add(_rate_hz(part.inline_data.mime_type or ""))
                self._chunks.append(part.inline_data.data)
                self._size += len(part.inline_data.data)
        if content.output_transcription:
            self._caption += content.output_transcription.text or ""
        reason = content.turn_complete_reason
        if reason and not reason.value.endswith("UNSPECIFIED"):
            self._end = reason.value
        self._generated |= bool(content.generation_complete)
        self._interrupted |= bool(content.interrupted)
        self._early |= bool(parts or content.turn_complete) and not self.request_sent
        more_follows = content.interaction_status is types.InteractionStatus.IN_PROGRESS
        self.complete |= bool(content.turn_complete) and not more_follows


def _rate_hz(mime_type: str) -> int:
    found = re.fullmatch(r"audio/pcm(?:;\s*rate=([1-9]\d{3,5}))?", mime_type, re.IGNORECASE)
    if not found:
        raise RejectedError(f"the speech is {redact(repr(mime_type))}, not audio/pcm")
    return int(found[1] or _DEFAULT_RATE_HZ)
