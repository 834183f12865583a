"""Models from transformers, run in this process."""

import asyncio
import gc
import threading
from pathlib import Path
from typing import Any

from stou import errors, hub
from stou.errors import StouError
from stou.media.frames import Video
from stou.models.device import (
    call_failure,
    device_thread,
    loading,
    on_device,
    pick_device,
    pick_dtype,
    release_memory,
)
from stou.models.interface import (
    CallError,
    FatalError,
    Model,
    ModelInfo,
    ModelOptions,
    Part,
    Reply,
    Request,
    Usage,
)
from stou.models.local.families import family_of
from stou.models.local.inputs import AUDIO_RATE_HZ, Preparer, reuse_encodings, to_model_device
from stou.models.local.speech import (
    DEFAULT_SPEAKER,
    Speech,
    is_voice_argument,
    load_speaking,
    speak,
)
from stou.models.reasoning import marks_reasoning, opened_in
from stou.models.replies import End, reply_of, spoken

# Two clips' calls, so that the batch stays full while the next clip is read.
CALLS_IN_FLIGHT = 16


class LocalModel(Model):
    converses = True

    def __init__(self, name: str, options: ModelOptions) -> None:
        if options.base_url:
            raise StouError(
                f"hf/{name} runs in this process and takes no {options.flag('base-url')}. "
                f"For a server, write openai/{name}."
            )
        errors.require("local", f"hf/{name}")
        self._weights, self._options = hub.locate(name), options
        with loading(name):
            self._family = family_of(self._weights.file("config.json"))
        self._max_tokens = options.max_tokens or self._family.default_max_tokens
        self.takes = self._family.takes
        self.speaks = options.speak and self._family.has_voice
        if self._family.batches and not self.speaks:
            self.least_concurrency = CALLS_IN_FLIGHT
        self._extra: dict[str, Any] = {}
        self._voice: dict[str, Any] = {"speaker": DEFAULT_SPEAKER}
        for key, value in options.extra.items():
            if self._family.has_voice and is_voice_argument(key):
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
        self._scheduler: Any = None

    def load(self) -> None:
        if self._model is not None:
            return
        import transformers

        from stou.models.local.decoder import Scheduler, decodes_by_rows
        from stou.models.local.linear import use_onednn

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
        use_onednn(self._writer)
        if self._family.batches and decodes_by_rows(
            self._writer, self._decoding(Request(None, ()))
        ):
            self._scheduler = Scheduler(self._writer, self._device, self._arguments)

    def preview(self, request: Request) -> dict[str, Any]:
        history = [{"user": [*map(_summary, t.parts)], "reply": t.reply} for t in request.history]
        return {
            "system": request.system,
            **({"history": history} if history else {}),
            "user": [_summary(part) for part in request.parts],
            **self._decoding(request),
            **(self._voice if request.speak else {}),
        }

    async def ask(self, request: Request) -> Reply:
        if request.speak and not self.speaks:
            raise FatalError(f"{self.info.name} cannot speak. Use --setting audio-text.")
        abandoned = threading.Event()
        try:
            if self._scheduler and not request.speak:
                return self._reply(request, *await self._scheduler.write(request))
            return await on_device(self._device, lambda: self._answer_alone(request, abandoned))
        except Exception as error:
            raise call_failure(error) from None
        finally:
            abandoned.set()

    async def close(self) -> None:
        if self._model is not None:
            # The turn that ended the last reply may still hold the weights for a moment.
            turn_over = asyncio.wrap_future(device_thread(self._device).submit(lambda: None))
            await asyncio.wait([turn_over], timeout=1)
            self._model = self._preparer = self._scheduler = None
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
            return load_speaking(folder, self.info.name, speaker, **arguments)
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

    def _prepare(self, request: Request) -> tuple[str, dict[str, Any]]:
        prompt, inputs = self._preparer.prepare(request)
        return prompt, {
            key: to_model_device(key, value, self._writer) for key, value in inputs.items()
        }

    def _arguments(self, request: Request) -> tuple[str, dict[str, Any]]:
        prompt, inputs = self._prepare(request)
        return prompt, {**inputs, **self._decoding(request)}

    def _answer_alone(self, request: Request, abandoned: threading.Event) -> Reply:
        import torch

        def stop_if_abandoned(tokens: Any, scores: Any, **_: Any) -> Any:
            # Raising also skips the talker and the vocoder, which would otherwise follow.
            if abandoned.is_set():
                raise CallError("nobody waits for this reply any more")
            return torch.zeros(tokens.shape[:1], dtype=torch.bool, device=tokens.device)

        writer, decoding = self._writer, self._decoding(request)
        prompt, inputs = self._prepare(request)
        speech = None
        with torch.inference_mode():
            if request.speak:
                speech = speak(self._model, inputs, decoding, self._voice, stop_if_abandoned)
                output = speech.tokens
            else:
                stopping = [stop_if_abandoned]
                output = writer.generate(**inputs, **decoding, stopping_criteria=stopping)
                output = output[0].tolist()
        prompt_tokens = inputs["input_ids"].shape[1]
        tokens = output[0 if writer.config.is_encoder_decoder else prompt_tokens :]
        return self._reply(request, prompt, prompt_tokens, tokens, speech)

    def _reply(
        self,
        request: Request,
        prompt: str,
        prompt_tokens: int,
        tokens: list[int],
        speech: Speech | None = None,
    ) -> Reply:
        ended = bool(tokens) and tokens[-1] in (self._writer.generation_config.eos_token_id or ())
        cut_off = len(tokens) >= self._decoding(request)["max_new_tokens"] and not ended
        dtype = str(self._writer.dtype).removeprefix("torch.")
        reply = reply_of(
            End.LIMIT if cut_off or (speech and speech.cut_off) else End.NORMAL,
            _reply_text(self._preparer.tokenizer, prompt, tokens),
            usage=Usage(prompt_tokens, len(tokens)),
            served=f"{self._weights.revision[:12]} in {dtype}",
        )
        return spoken(reply, speech.audio) if speech else reply


def _reply_text(tokenizer: Any, prompt: str, tokens: list[int]) -> str:
    """Drops special tokens, except those around reasoning, which must not pass for the answer."""
    special = {
        token_id
        for token_id, token in tokenizer.added_tokens_decoder.items()
        if token.special and not marks_reasoning(token.content)
    }
    return opened_in(prompt) + str(tokenizer.decode([t for t in tokens if t not in special]))


def _summary(part: Part) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, Video):
        return f"<{len(part.jpegs)} frames>"
    return f"<{part.duration_s:.1f} s of audio at {AUDIO_RATE_HZ} Hz>"
