"""Gemini Live, through the official SDK: one connection and one turn for each request."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from google.genai import errors, types
from google.genai.live import AsyncSession
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from stou.errors import StouError
from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.gemini_errors import Failure, close_failure, http_failure, typed
from stou.models.gemini_live_turn import Turn
from stou.models.gemini_service import GeminiService
from stou.models.http import transport_failure
from stou.models.interface import ModelOptions, RejectedError, Reply, Request, TransientError

MAX_FPS = 1
MAX_VIDEO_CONNECTION_S = 120
INPUT_RATE_HZ = 16_000
LINGER_S = 1.0

_CHUNK_BYTES = 2 * INPUT_RATE_HZ
_ABNORMAL_CLOSURE = 1006
# The SDK lets these out both for a field that it cannot send and for a garbled message.
_SDK_SLIPS = (ValueError, TypeError, AttributeError, LookupError, RecursionError)

_Step = tuple[dict[str, Any], float]
"""One message of realtime input, and the seconds to wait after it."""


class GeminiLive(GeminiService):
    speaks = True

    provider = "gemini-live"
    notes = (
        "The frames were streamed to the model in real time, then the whole query at once, as one "
        "turn. The provider does not promise to keep that order, and may sample the frames again.",
    )
    config_type = types.LiveConnectConfig
    reserved_fields = frozenset(
        {
            "generation_config",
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
            raise StouError(f"{name} only speaks. Run it with --setting audio-audio.")
        if options.fps > MAX_FPS:
            raise StouError(f"{name} takes at most {MAX_FPS} frame a second. Lower --fps.")
        if not self._server.url.startswith("https:") or self._server.query:
            raise StouError(
                f"For {name}, {self._url_source} must start with https:// and have no query: "
                "the SDK connects in no other way. Put the key in GEMINI_API_KEY."
            )

    def preview(self, request: Request) -> dict[str, Any]:
        steps = _steps(request, lambda data: f"<{len(data):,} bytes>")
        return {
            "model": self._model,
            "config": self._config(request),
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
        failure = await self._converse(request, steps, turn, streaming_s)
        if failure is None:
            return turn.reply()
        if turn.told_to_leave:
            failure = close_failure(failure.code, f"{failure.message} (after a GoAway warning)")
        raise typed(failure, self._who, self._key_variable)

    def _config(self, request: Request) -> dict[str, Any]:
        # `request.max_tokens` is not applied: so few tokens of speech may hold no sound at all.
        return {
            **super()._config(request),
            "response_modalities": ["AUDIO"],
            "output_audio_transcription": {},
            "realtime_input_config": {
                "automatic_activity_detection": {"disabled": _marks_turn(request)},
                "turn_coverage": "TURN_INCLUDES_ALL_INPUT",
            },
        }

    async def _converse(
        self, request: Request, steps: list[_Step], turn: Turn, streaming_s: float
    ) -> Failure | None:
        live = self._client().live
        config = types.LiveConnectConfig.model_validate(self._config(request))
        connected = False
        try:
            async with (
                asyncio.timeout(self._options.timeout_s + streaming_s) as limit,
                live.connect(model=self._model, config=config) as session,
            ):
                connected = True
                if session.setup_complete is None:
                    raise TransientError("the server did not confirm the connection's set-up")
                await _exchange(session, steps, turn)
                limit.reschedule(None)  # a slow goodbye must not cost the reply
                await _linger(session, turn)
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
        except _SDK_SLIPS as error:
            if isinstance(error, ValueError) and "only supported in" in str(error):
                raise self._unsendable(error) from None
            raise TransientError("the server sent a message that cannot be read") from None
        return None


def _marks_turn(request: Request) -> bool:
    """Left to itself, the server ends the turn at a pause in the speech, or at any text.

    That is right only where frames lead up to one text, as in the check before a run. There the
    marks are left out, since the service is reported to refuse them around text alone.
    """
    *before, last = request.parts
    return not (isinstance(last, str) and all(isinstance(part, Video) for part in before))


def _steps(request: Request, encode: Callable[[bytes], bytes | str]) -> list[_Step]:
    steps: list[_Step] = []
    for part in request.parts:
        if isinstance(part, Video):
            if part.id.fps > MAX_FPS:
                raise RejectedError(f"Live takes at most {MAX_FPS} frame a second")
            # The last frame gets its time too, or the query could overtake it.
            frames = ({"mime_type": "image/jpeg", "data": encode(jpeg)} for jpeg in part.jpegs)
            steps += [({"video": frame}, 1 / part.id.fps) for frame in frames]
        elif isinstance(part, Audio):
            pcm, mime_type = part.resampled(INPUT_RATE_HZ).pcm, f"audio/pcm;rate={INPUT_RATE_HZ}"
            for start in range(0, len(pcm), _CHUNK_BYTES):
                data = encode(pcm[start : start + _CHUNK_BYTES])
                steps.append(({"audio": {"mime_type": mime_type, "data": data}}, 0))
        else:
            steps.append(({"text": part}, 0))
    if _marks_turn(request):
        return [({"activity_start": {}}, 0), *steps, ({"activity_end": {}}, 0)]
    return steps


async def _exchange(session: AsyncSession, steps: list[_Step], turn: Turn) -> None:
    """Listens while it sends, so that an answer to half of the request is known as one."""
    listening = asyncio.create_task(_listen(session, turn, lambda: turn.complete))
    try:
        for number, (message, pause_s) in enumerate(steps, 1):
            turn.request_sent = number == len(steps)
            try:
                await session.send_realtime_input(**message)
            except ConnectionClosed:
                break  # what the server said before it left is still to be read
            if pause_s:
                await asyncio.wait([listening], timeout=pause_s)
            if listening.done():
                break
        await listening
    finally:
        listening.cancel()
        await asyncio.gather(listening, return_exceptions=True)


async def _linger(session: AsyncSession, turn: Turn) -> None:
    """The turn is whole by now, so nothing that goes wrong here counts against it."""
    with suppress(TimeoutError, errors.APIError, *_SDK_SLIPS):
        async with asyncio.timeout(LINGER_S):
            await _listen(session, turn, lambda: not turn.wants_more)


async def _listen(session: AsyncSession, turn: Turn, enough: Callable[[], bool]) -> None:
    while not enough():
        async for message in session.receive():
            turn.add(message)
            if enough():
                return
