"""Models from transformers, run in this process."""

import gc
import re
import threading
from pathlib import Path
from typing import Any

from stou import extras, hub
from stou.errors import StouError
from stou.media.frames import Video
from stou.models import local_speech
from stou.models.device import loading, on_device, pick_device, pick_dtype, release_memory
from stou.models.encoder_cache import reuse_encodings
from stou.models.interface import (
    CallError,
    FatalError,
    Model,
    ModelInfo,
    ModelOptions,
    Part,
    RejectedError,
    Reply,
    Request,
    Usage,
)
from stou.models.local_families import family_of
from stou.models.local_inputs import AUDIO_RATE_HZ, Preparer
from stou.models.replies import finished, spoken

# Gemma 4 reasons in a channel of its own.
_OPENS_THOUGHT = re.compile(r"<\|channel>(?:thought)?")
_CLOSES_THOUGHT = "<channel|>"
_THOUGHT_MARK = re.compile(r"</?think|<\|channel>|<channel\|>")


class LocalModel(Model):
    def __init__(self, name: str, options: ModelOptions) -> None:
        if options.base_url:
            raise StouError(
                f"hf/{name} runs in this process and takes no {options.flag('base-url')}. "
                f"For a server, write openai/{name}."
            )
        extras.require("local", f"hf/{name}")
        self._weights, self._options = hub.locate(name), options
        with loading(name):
            self._family = family_of(self._weights.file("config.json"))
        self._max_tokens = options.max_tokens or self._family.default_max_tokens
        self.takes = self._family.takes
        self.speaks = options.speak and self._family.has_voice
        self._extra: dict[str, Any] = {}
        self._voice: dict[str, Any] = {"speaker": local_speech.DEFAULT_SPEAKER}
        for key, value in options.extra.items():
            if self._family.has_voice and local_speech.is_voice_argument(key):
                self._voice[key] = value
            else:
                self._extra[key.removeprefix("thinker_")] = value
        if limits := self._extra.keys() & {"max_new_tokens", "max_length"}:
            raise StouError(
                f"hf/{name} takes its token limit from {options.flag('max-tokens')}. Remove "
                f"{min(limits)} from the preset."
            )
        self.info = ModelInfo(
            f"hf/{self._weights.name}",
            {
                **self._weights.identity(),
                "temperature": options.temperature,
                "max_tokens": self._max_tokens,
                **({"speaker": self._voice["speaker"]} if self.speaks else {}),
                **({"extra": options.extra} if options.extra else {}),
            },
            self._family.notes,
        )
        self._device = "cpu"
        self._model: Any = None
        self._preparer: Any = None

    def load(self) -> None:
        if self._model is not None:
            return
        import transformers

        hub.quiet_transformers()
        name = self.info.name
        self._device = pick_device(self._options.device)
        # `generate` lets some misspelt arguments pass without effect.
        if unknown := self._extra.keys() - vars(transformers.GenerationConfig()).keys():
            raise FatalError(
                f"{name} has no generation argument {min(unknown)!r}. Correct the preset."
            )
        folder = self._weights.fetch()
        reader = transformers.AutoProcessor if self.takes else transformers.AutoTokenizer
        with loading(name):
            processor = reader.from_pretrained(folder, trust_remote_code=False)
            if not processor.chat_template:
                raise FatalError(f"{name} has no chat template. Use its instruct version.")
            model, report = self._read_weights(folder)
        # transformers fills missing weights with noise and only warns.
        if missing := sorted(report["missing_keys"]):
            raise FatalError(
                f"The checkpoint of {name} lacks {len(missing)} of its weights, such as "
                f"{missing[0]}. Fetch or save it again."
            )
        self._model, self._preparer = model, Preparer(processor, self._family, name)
        self._writer.generation_config.eos_token_id = self._end_tokens()
        reuse_encodings(self._writer)

    def preview(self, request: Request) -> dict[str, Any]:
        return {
            "system": request.system,
            "user": [_summary(part) for part in request.parts],
            **self._decoding(request),
            **(self._voice if request.speak else {}),
        }

    async def ask(self, request: Request) -> Reply:
        if request.speak and not self.speaks:
            raise FatalError(f"{self.info.name} cannot speak. Use --setting audio-text.")
        abandoned = threading.Event()
        try:
            return await on_device(self._device, lambda: self._answer(request, abandoned))
        finally:
            abandoned.set()

    async def close(self) -> None:
        if self._model is not None:
            self._model = self._preparer = None
            gc.collect()  # the encoder cache and the model refer to each other
            release_memory(self._device)

    @property
    def _writer(self) -> Any:
        """The part of the model that writes text."""
        return self._model.thinker if self.speaks else self._model

    def _read_weights(self, folder: Path) -> tuple[Any, Any]:
        import transformers

        arguments = {
            "dtype": pick_dtype(self._device),
            "device_map": self._device,
            "trust_remote_code": False,
            "output_loading_info": True,
        }
        if self.speaks:
            speaker = self._voice["speaker"]
            return local_speech.load_speaking(folder, self.info.name, speaker, **arguments)
        model_class = getattr(transformers, self._family.model_class())
        model, report = model_class.from_pretrained(folder, **arguments)
        return model, report

    def _end_tokens(self) -> list[int] | None:
        tokenizer = self._preparer.tokenizer
        listed = self._extra.get("eos_token_id", self._writer.generation_config.eos_token_id)
        if listed is None:
            listed = tokenizer.eos_token_id
        added = tokenizer.get_added_vocab()
        ends = [
            *(listed if isinstance(listed, list) else [listed]),
            *(added.get(token) for token in self._family.end_tokens),
        ]
        return [end for end in dict.fromkeys(ends) if end is not None] or None

    def _decoding(self, request: Request) -> dict[str, Any]:
        limit = min(request.max_tokens or self._max_tokens, self._max_tokens)
        decoding = {**self._extra, "max_new_tokens": limit}
        if self._options.temperature is not None:
            decoding["do_sample"] = self._options.temperature > 0
        if self._options.temperature:
            decoding["temperature"] = self._options.temperature
        return decoding

    def _answer(self, request: Request, abandoned: threading.Event) -> Reply:
        try:
            return self._generate(request, abandoned)
        except (StouError, CallError):
            raise
        except Exception as error:  # out of memory, a prompt too long
            raise RejectedError(f"{type(error).__name__}: {str(error)[:400]}") from None

    def _generate(self, request: Request, abandoned: threading.Event) -> Reply:
        import torch

        def stop_if_abandoned(tokens: Any, scores: Any, **_: Any) -> Any:
            # Raising also skips the talker and the vocoder, which would otherwise follow.
            if abandoned.is_set():
                raise CallError("nobody waits for this reply any more")
            return torch.zeros(tokens.shape[:1], dtype=torch.bool, device=tokens.device)

        writer, decoding = self._writer, self._decoding(request)
        prompt, inputs = self._preparer.prepare(request)
        inputs = {key: _placed(key, value, writer) for key, value in inputs.items()}
        speech = None
        with torch.inference_mode():
            if request.speak:
                speech = local_speech.speak(
                    self._model, inputs, decoding, self._voice, stop_if_abandoned
                )
                output = speech.tokens
            else:
                stopping = [stop_if_abandoned]
                output = writer.generate(**inputs, **decoding, stopping_criteria=stopping)
                output = output[0].tolist()
        prompt_tokens = inputs["input_ids"].shape[1]
        tokens = output[0 if writer.config.is_encoder_decoder else prompt_tokens :]
        ended = bool(tokens) and tokens[-1] in (writer.generation_config.eos_token_id or ())
        cut_off = len(tokens) >= decoding["max_new_tokens"] and not ended
        dtype = str(writer.dtype).removeprefix("torch.")
        reply = finished(
            _decode(self._preparer.tokenizer, prompt, tokens),
            cut_off=cut_off or bool(speech and speech.cut_off),
            usage=Usage(prompt_tokens, len(tokens)),
            served=f"{self._weights.revision[:12]} in {dtype}",
        )
        return spoken(reply, speech.audio) if speech else reply


def _placed(key: str, value: Any, model: Any) -> Any:
    import torch

    if not isinstance(value, torch.Tensor):
        return value
    # Half precision would shift the times of Qwen's frames.
    rounds = value.is_floating_point() and key != "video_second_per_grid"
    return value.to(model.device, model.dtype if rounds else None)


def _decode(tokenizer: Any, prompt: str, tokens: list[int]) -> str:
    """Special tokens go, but for those that mark reasoning: it must not pass for the answer."""
    special = {
        token_id
        for token_id, token in tokenizer.added_tokens_decoder.items()
        if token.special and not _THOUGHT_MARK.match(token.content)
    }
    text = str(tokenizer.decode([token for token in tokens if token not in special]))
    opened = "<think>" if _tagged(prompt).rstrip().endswith("<think>") else ""
    return opened + _tagged(text)


def _tagged(text: str) -> str:
    return _OPENS_THOUGHT.sub("<think>", text).replace(_CLOSES_THOUGHT, "</think>")


def _summary(part: Part) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, Video):
        return f"<{len(part.jpegs)} frames>"
    return f"<{part.duration_s:.1f} s of audio at {AUDIO_RATE_HZ} Hz>"
