"""Proves that a server passes media on. Several drop it and answer as if nothing were amiss."""

from functools import partial

import numpy as np
from PIL import Image

from stou.errors import StouError
from stou.listener import Listener
from stou.media.audio import Audio
from stou.media.frames import Video, VideoId, encode_jpeg
from stou.models.interface import (
    CallError,
    Modality,
    Model,
    Part,
    RejectedError,
    Request,
)
from stou.models.spec import deaf_advice
from stou.runner.line import Line
from stou.store.records import Delivery
from stou.store.store import Store

_PROMPT = "Answer with the word OK."
_MAX_TOKENS = 16
# A template can add a separator or two around a part that it then leaves out.
_LEAST_EXTRA_TOKENS = 3


async def check_delivery(
    model: Model, line: Line, store: Store, listener: Listener, *, spoken: bool
) -> None:
    """Compares the prompt tokens of one harmless request with and without each part."""
    server = model.behind_server
    if server is None:
        return
    samples: dict[Modality, Part] = {Modality.VIDEO: _picture()}
    if spoken and server is model:
        samples[Modality.AUDIO] = _tone()
    who = f"{server.info.name} at {server.endpoint}"

    async def prompt_tokens(modality: Modality | None) -> int:
        parts = (samples[modality], _PROMPT) if modality else (_PROMPT,)
        try:
            reply = await line.call(partial(server.ask, Request(None, parts, None, _MAX_TOKENS)))
        except CallError as error:
            if modality is None and isinstance(error, RejectedError):
                return 0  # some vision servers insist on a picture
            raise StouError(
                f"{who} failed a harmless test request{f' with {modality}' if modality else ''} "
                f"({error}). {_advice(modality, model)} No instance was run; --skip-check goes "
                "on without this test."
            ) from None
        line.provenance.saw(reply.served)
        return reply.usage.input_tokens

    alone = await prompt_tokens(None)
    counts = {modality: await prompt_tokens(modality) for modality in samples}
    result = {modality.value: _verdict(alone, count) for modality, count in counts.items()}
    store.put_delivery(model.info, result)
    for modality in samples:
        if result[modality] == "dropped":
            raise StouError(
                f"The {modality} does not arrive: {who} counts {alone} prompt tokens both with "
                f"and without it, so any score would be wrong. No instance was run. "
                f"{_advice(modality, model)} If the server is known to miscount, add --skip-check."
            )
        if result[modality] == "unknown":
            listener.notice(
                f"Warning: the token counts of {who} do not show whether the {modality} arrives."
            )


def _verdict(alone: int, with_part: int) -> Delivery:
    if alone and with_part == alone:
        return "dropped"
    return "arrives" if alone and with_part >= alone + _LEAST_EXTRA_TOKENS else "unknown"


def _advice(modality: Modality | None, model: Model) -> str:
    if modality is Modality.AUDIO:
        return f"If the model cannot hear: {deaf_advice(model.info.name)} ."
    if modality is Modality.VIDEO:
        return "Check that the server runs a vision model with image input turned on."
    return "See the server's log."


def _picture() -> Video:
    jpeg = encode_jpeg(Image.new("RGB", (448, 448), "teal"))
    return Video(VideoId("check", 1.0), (jpeg,), (0.0,))


def _tone(rate_hz: int = 24_000) -> Audio:
    wave = 8000 * np.sin(2 * np.pi * 440 * np.arange(2 * rate_hz) / rate_hz)
    return Audio(wave.astype("<i2").tobytes(), rate_hz)
