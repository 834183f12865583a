"""Speech to text with Whisper, run in this process."""

import json
from typing import Any

from stou import errors, hub
from stou.errors import StouError
from stou.files import read_text
from stou.media.audio import Audio, is_steady, without_silence
from stou.models.device import Batcher, call_failure, loading, pick_device, pick_dtype
from stou.models.interface import Modality, Model, ModelInfo, ModelOptions, Reply, Request
from stou.models.replies import End, reply_of

RATE_HZ = 16_000
WINDOW_S = 30
MOST_IN_A_BATCH = 16


class Whisper(Model):
    takes = frozenset({Modality.AUDIO})

    def __init__(self, name: str, options: ModelOptions) -> None:
        errors.require("local", f"hf/{name}")
        self._weights, self._device = hub.locate(name), options.device
        with loading(name):
            kind = json.loads(read_text(self._weights.file("config.json"))).get("model_type")
        if kind != "whisper":
            raise StouError(f"hf/{name} is not a Whisper model. Try hf/openai/whisper-base.")
        self.info = ModelInfo(f"hf/{self._weights.name}", dict(self._weights.identity()))
        self._model: Any = None
        self._processor: Any = None
        self._batcher: Batcher[Audio, str] | None = None

    def load(self) -> None:
        if self._model is not None:
            return
        from transformers import WhisperForConditionalGeneration, WhisperProcessor

        hub.quiet_transformers()
        self._device = pick_device(self._device)
        folder = self._weights.fetch()
        with loading(self.info.name):
            self._processor = WhisperProcessor.from_pretrained(folder)
            self._model = WhisperForConditionalGeneration.from_pretrained(
                folder, dtype=pick_dtype(self._device), device_map=self._device
            )
        self._batcher = Batcher(
            self._transcribe, limit=MOST_IN_A_BATCH, device=self._device, key=_batch_of
        )

    def preview(self, request: Request) -> dict[str, Any]:
        return {"model": self.info.name, "language": "en"}

    async def ask(self, request: Request) -> Reply:
        [audio] = request.parts
        assert isinstance(audio, Audio)
        speech, text = without_silence(audio), ""
        if speech.pcm and not is_steady(audio):
            assert self._batcher is not None, "load() comes first"
            try:
                text = await self._batcher.submit(speech)
            except (RuntimeError, ValueError) as error:  # out of memory, above all
                raise call_failure(error) from None
        return reply_of(End.NORMAL, text)

    def _transcribe(self, audios: list[Audio]) -> list[str]:
        import torch

        # By default the processor keeps the first 30 s and drops the rest.
        long = audios[0].duration_s > WINDOW_S
        inputs = self._processor(
            [audio.resampled(RATE_HZ).samples() for audio in audios],
            sampling_rate=RATE_HZ,
            return_tensors="pt",
            return_attention_mask=True,
            **({"truncation": False, "padding": "longest"} if long else {}),
        ).to(self._model.device, self._model.dtype)
        # STOU is in English, and a short request is easily taken for another language.
        multilingual = getattr(self._model.generation_config, "is_multilingual", False)
        language = {"language": "en", "task": "transcribe"} if multilingual else {}
        with torch.inference_mode():
            tokens = self._model.generate(**inputs, **language, return_timestamps=long)
        texts = self._processor.batch_decode(tokens, skip_special_tokens=True)
        return [str(text).strip() for text in texts]


def _batch_of(audio: Audio) -> object:
    """Short audio is always padded to one window, so it can share a batch. Long audio runs alone,
    since its padding would depend on the rest of the batch."""
    return object() if audio.duration_s > WINDOW_S else None
