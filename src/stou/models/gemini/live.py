"""Gemini Live, through the official SDK: one connection and one turn for each request."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from google.genai import errors, types
from google.genai.live import AsyncSession
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from stou.errors import NotOfferedError, StouError
from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.gemini.service import (
    ROLES,
    GeminiError,
    GeminiService,
    audio_tokens,
    close_failure,
    exception_for,
    http_failure,
)
from stou.models.http import MAX_SPEECH_BYTES, transport_failure
from stou.models.interface import (
    ModelOptions,
    Part,
    RejectedError,
    Reply,
    Request,
    TransientError,
    Usage,
)
from stou.models.replies import End, reply_of, spoken
from stou.models.served import summarise
from stou.secrets import redact

MAX_FPS = 1
MAX_VIDEO_CONNECTION_S = 120
INPUT_RATE_HZ = 16_000
LINGER_S = 1.0
"""How long to wait after the turn for captions and token counts that come late."""

_Step = tuple[dict[str, Any], float]
"""One message of realtime input, and the seconds to wait after it."""

_INPUT_TYPE = f"audio/pcm;rate={INPUT_RATE_HZ}"
_CHUNK_BYTES = 2 * INPUT_RATE_HZ
_PICTURES = {types.MediaModality.IMAGE, types.MediaModality.VIDEO}
_ABNORMAL_CLOSURE = 1006
# The SDK raises these both for a field that it cannot send and for a garbled message.
_SDK_ERRORS = (ValueError, TypeError, AttributeError, LookupError, RecursionError)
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
    """Collects the server's messages into one reply."""

    def __init__(self, max_tokens: int) -> None:
        self.request_sent = False
        self.complete = False
        self.got_go_away = False
        self.counted: set[types.MediaModality | None] = set()
        """The kinds of input that the service has counted tokens for, if it says."""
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
        self.got_go_away |= message.go_away is not None
        if counts := message.usage_metadata:
            output = (counts.response_token_count or 0) + (counts.thoughts_token_count or 0)
            self._reasoned |= bool(counts.thoughts_token_count)
            self.counted |= {
                c.modality for c in counts.prompt_tokens_details or () if c.token_count
            }
            usage = Usage(
                counts.prompt_token_count or 0,
                output,
                cache_read_tokens=counts.cached_content_token_count or 0,
                audio_input_tokens=audio_tokens(counts.prompt_tokens_details)
                - audio_tokens(counts.cache_tokens_details),
                audio_output_tokens=audio_tokens(counts.response_tokens_details),
            )
            # A message may hold only some of the counts.
            self._usage = replace(self._usage, **{k: n for k, n in vars(usage).items() if n})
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
        # The service does not report that the token limit was reached.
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


class GeminiLive(GeminiService):
    speaks = True

    provider = "gemini-live"
    note = (
        "The frames were streamed to the model in real time, then the whole query at once, as one "
        "turn. The provider does not promise to keep that order, and may sample the frames again."
    )
    config_type = types.LiveConnectConfig
    reserved_fields = frozenset(
        {
            "generation_config",
            "history_config",
            "output_audio_transcription",
            "realtime_input_config",
            "response_modalities",
            "session_resumption",
        }
    )

    def __init__(self, model: str, options: ModelOptions) -> None:
        super().__init__(model, options)
        name = self.info.name
        if options.role != "model":
            raise StouError(
                f"{name} only speaks, so it cannot be the {options.role}. Give --{options.role} "
                "a model that writes, such as gemini/gemini-3-flash-preview."
            )
        if not options.speak:
            raise NotOfferedError(f"{name} only speaks. Run it with --setting audio-audio.")
        if options.fps > MAX_FPS:
            raise StouError(f"{name} takes at most {MAX_FPS} frame a second. Lower --fps.")
        if not self._server.url.startswith("https:") or self._server.query:
            raise StouError(
                f"For {name}, {self._url_source} must start with https:// and have no query: "
                "the SDK connects in no other way. Put the key in GEMINI_API_KEY."
            )

    def preview(self, request: Request) -> dict[str, Any]:
        steps, history = _steps(request, summarise), _history(request, summarise)
        return {
            "model": self._model,
            "config": self._config(request),
            **({"client_content": history} if history else {}),
            "realtime_input": [message for message, _ in steps],
        }

    async def ask(self, request: Request) -> Reply:
        steps = await asyncio.to_thread(_steps, request, bytes)
        streaming_s = sum(pause_s for _, pause_s in steps)
        if streaming_s >= MAX_VIDEO_CONNECTION_S:
            raise RejectedError(
                f"the clip takes {streaming_s:g} s to stream, and a Live connection with video "
                f"lasts {MAX_VIDEO_CONNECTION_S} s; cut the clip"
            )
        turn = Turn(self._max_tokens)
        failure = await self._run_turn(request, steps, turn, streaming_s)
        if failure is None:
            # `stou check` sends no history, so it cannot show that frames arrive this way.
            earlier = (part for message in request.messages[:-1] for part in message.parts)
            blind = turn.counted and not turn.counted & _PICTURES
            if blind and any(isinstance(part, Video) for part in earlier):
                raise RejectedError("the service left the clip out of the conversation's history")
            return turn.reply()
        if turn.got_go_away:
            failure = close_failure(failure.status, f"{failure.message} (after a GoAway warning)")
        raise exception_for(failure, self._who, self._key_variable)

    def _config(self, request: Request) -> dict[str, Any]:
        # `request.max_tokens` is not applied: so few tokens of speech may hold no sound at all.
        seeded = {"history_config": {"initial_history_in_client_content": True}}
        return {
            **super()._config(request),
            **(seeded if len(request.messages) > 1 else {}),
            "response_modalities": ["AUDIO"],
            "output_audio_transcription": {},
            "realtime_input_config": {
                "automatic_activity_detection": {"disabled": _marks_turn(request)},
                "turn_coverage": "TURN_INCLUDES_ALL_INPUT",
            },
        }

    async def _run_turn(
        self, request: Request, steps: list[_Step], turn: Turn, streaming_s: float
    ) -> GeminiError | None:
        live = self._client().live
        config = types.LiveConnectConfig.model_validate(self._config(request))
        history: Any = await asyncio.to_thread(_history, request, bytes)
        connected = False
        try:
            async with (
                asyncio.timeout(self._options.timeout_s + streaming_s) as limit,
                live.connect(model=self._model, config=config) as session,
            ):
                connected = True
                if session.setup_complete is None:
                    raise TransientError("the server did not confirm the connection's set-up")
                if history:
                    await session.send_client_content(turns=history, turn_complete=True)
                await _exchange(session, steps, turn)
                limit.reschedule(None)  # a slow close must not time out a finished reply
                await _read_late_messages(session, turn)
        except errors.APIError as error:
            return close_failure(error.code or _ABNORMAL_CLOSURE, str(error.details or ""))
        except ConnectionClosed as error:
            frame = error.rcvd
            return close_failure(*(frame.code, frame.reason) if frame else (_ABNORMAL_CLOSURE, ""))
        except InvalidStatus as error:
            refusal = error.response
            headers = {name.lower(): value for name, value in refusal.headers.raw_items()}
            return http_failure(refusal.status_code, bytes(refusal.body or b""), headers)
        except (OSError, WebSocketException) as error:
            if not limit.expired():
                raise transport_failure(error, unreachable=not connected) from None
            raise TransientError(
                f"the turn was not completed within {self._options.timeout_s:g} s"
            ) from None
        except _SDK_ERRORS as error:
            if isinstance(error, ValueError) and "only supported in" in str(error):
                raise self._unsendable(error) from None
            raise TransientError("the server sent a message that cannot be read") from None
        return None


def _marks_turn(request: Request) -> bool:
    """Whether to mark the turn's start and end. If not, a pause in speech or any text ends it.

    That is right only where frames lead up to one text, as in the check before a run. There the
    marks are left out, since the service is reported to refuse them around text alone.
    """
    *before, last = request.messages[-1].parts
    return not (isinstance(last, str) and all(isinstance(part, Video) for part in before))


def _history(request: Request, encode: Callable[[bytes], bytes | str]) -> list[dict[str, Any]]:
    """The earlier turns. They go at once, before the stream, and the model does not answer them."""

    def blob(mime_type: str, data: bytes) -> dict[str, Any]:
        return {"inline_data": {"mime_type": mime_type, "data": encode(data)}}

    def content(part: Part) -> list[dict[str, Any]]:
        if isinstance(part, Video):
            return [blob("image/jpeg", jpeg) for jpeg in part.jpegs]
        if isinstance(part, Audio):
            return [blob(_INPUT_TYPE, part.resampled(INPUT_RATE_HZ).pcm)]
        return [{"text": part}]

    return [
        {"role": ROLES[message.role], "parts": [p for part in message.parts for p in content(part)]}
        for message in request.messages[:-1]
    ]


def _steps(request: Request, encode: Callable[[bytes], bytes | str]) -> list[_Step]:
    steps: list[_Step] = []
    for part in request.messages[-1].parts:
        if isinstance(part, Video):
            if part.id.fps > MAX_FPS:
                raise RejectedError(f"Live takes at most {MAX_FPS} frame a second")
            # The last frame gets its time too, or the query could overtake it.
            frames = ({"mime_type": "image/jpeg", "data": encode(jpeg)} for jpeg in part.jpegs)
            steps += [({"video": frame}, 1 / part.id.fps) for frame in frames]
        elif isinstance(part, Audio):
            pcm = part.resampled(INPUT_RATE_HZ).pcm
            for start in range(0, len(pcm), _CHUNK_BYTES):
                data = encode(pcm[start : start + _CHUNK_BYTES])
                steps.append(({"audio": {"mime_type": _INPUT_TYPE, "data": data}}, 0))
        else:
            steps.append(({"text": part}, 0))
    if _marks_turn(request):
        return [({"activity_start": {}}, 0), *steps, ({"activity_end": {}}, 0)]
    return steps


async def _exchange(session: AsyncSession, steps: list[_Step], turn: Turn) -> None:
    """Listens while it sends, to notice an answer that starts before the request is whole."""
    listening = asyncio.create_task(_listen(session, turn, lambda: turn.complete))
    try:
        for number, (message, pause_s) in enumerate(steps, 1):
            turn.request_sent = number == len(steps)
            try:
                await session.send_realtime_input(**message)
            except ConnectionClosed:
                break  # what the server sent before it closed is still to be read
            if pause_s:
                await asyncio.wait([listening], timeout=pause_s)
            if listening.done():
                break
        await listening
    finally:
        listening.cancel()
        await asyncio.gather(listening, return_exceptions=True)


async def _read_late_messages(session: AsyncSession, turn: Turn) -> None:
    """The turn is complete by now, so errors here are ignored."""
    with suppress(TimeoutError, errors.APIError, *_SDK_ERRORS):
        async with asyncio.timeout(LINGER_S):
            await _listen(session, turn, lambda: not turn.wants_more)


async def _listen(session: AsyncSession, turn: Turn, enough: Callable[[], bool]) -> None:
    while not enough():
        async for message in session.receive():
            turn.add(message)
            if enough():
                return
