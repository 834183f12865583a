"""Vision and text models from transformers, run in this process."""

import json
import threading
from typing import Any

from stou import extras, hub
from stou.errors import StouError
from stou.files import read_text
from stou.media.frames import Video
from stou.models.device import loading, on_device, pick_device, pick_dtype
from stou.models.encoder_cache import reuse_encodings
from stou.models.interface import (
    FatalError,
    Modality,
    Model,
    ModelInfo,
    ModelOptions,
    RejectedError,
    Reply,
    Request,
    Usage,
)
from stou.models.local_inputs import prepare
from stou.models.replies import finished

DEFAULT_MAX_TOKENS = 1024


class LocalModel(Model):
    def __init__(self, name: str, options: ModelOptions) -> None:
        if options.base_url:
            raise StouError(
                f"hf/{name} runs in this process and takes no {options.flag('base-url')}. "
                f"For a server, write openai/{name}."
            )
        extras.require("local", f"hf/{name}")
        self._weights, self._options = hub.locate(name), options
        self._max_tokens = options.max_tokens or DEFAULT_MAX_TOKENS
        with loading(name):
            sees = "vision_config" in json.loads(read_text(self._weights.file("config.json")))
        self.takes = frozenset({Modality.VIDEO} if sees else ())
        self.info = ModelInfo(
            f"hf/{self._weights.name}",
            {
                **self._weights.identity(),
                "temperature": options.temperature,
                "max_tokens": self._max_tokens,
            },
        )
        self._device = "cpu"
        self._model: Any = None
        self._processor: Any = None

    def load(self) -> None:
        if self._model is not None:
            return
        import transformers

        hub.quiet_transformers()
        self._device = pick_device(self._options.device)
        folder = self._weights.fetch()
        processor, model = (
            (transformers.AutoProcessor, transformers.AutoModelForImageTextToText)
            if self.takes
            else (transformers.AutoTokenizer, transformers.AutoModelForCausalLM)
        )
        with loading(self.info.name):
            self._processor = processor.from_pretrained(folder, trust_remote_code=False)
            self._model, report = model.from_pretrained(
                folder,
                dtype=pick_dtype(self._device),
                device_map=self._device,
                trust_remote_code=False,
                output_loading_info=True,
            )
        # transformers fills missing weights with noise and only warns.
        if missing := sorted(report["missing_keys"]):
            raise FatalError(
                f"The checkpoint of {self.info.name} lacks {len(missing)} of its weights, such as "
                f"{missing[0]}. Fetch or save it again."
            )
        if not self._processor.chat_template:
            raise FatalError(f"{self.info.name} has no chat template. Use its instruct version.")
        reuse_encodings(self._model)

    def preview(self, request: Request) -> dict[str, Any]:
        user = [
            f"<{len(part.jpegs)} frames>" if isinstance(part, Video) else part
            for part in request.parts
        ]
        return {"system": request.system, "user": user, **self._decoding(request)}

    async def ask(self, request: Request) -> Reply:
        abandoned = threading.Event()
        try:
            return await on_device(self._device, lambda: self._generate(request, abandoned))
        finally:
            abandoned.set()

    def _decoding(self, request: Request) -> dict[str, Any]:
        decoding: dict[str, Any] = {"max_new_tokens": request.max_tokens or self._max_tokens}
        if self._options.temperature is not None:
            decoding["do_sample"] = self._options.temperature > 0
        if self._options.temperature:
            decoding["temperature"] = self._options.temperature
        return decoding

    def _generate(self, request: Request, abandoned: threading.Event) -> Reply:
        import torch

        def stop_if_abandoned(tokens: Any, scores: Any, **_: Any) -> Any:
            return torch.full(tokens.shape[:1], abandoned.is_set(), device=tokens.device)

        decoding = self._decoding(request)
        try:
            prompt, inputs = prepare(self._processor, request, self.info.name)
            inputs = inputs.to(self._model.device)
            if self.takes:
                inputs = inputs.to(self._model.dtype)
            with torch.inference_mode():
                output = self._model.generate(
                    **inputs, **decoding, stopping_criteria=[stop_if_abandoned]
                )
        except StouError:
            raise
        except Exception as error:  # out of memory, a prompt too long, a media token in the query
            raise RejectedError(f"{type(error).__name__}: {str(error)[:400]}") from None
        prompt_tokens = inputs["input_ids"].shape[1]
        tokens = output[0, 0 if self._model.config.is_encoder_decoder else prompt_tokens :].tolist()
        ends = self._model.generation_config.eos_token_id
        ended = bool(tokens) and tokens[-1] in (ends if isinstance(ends, list) else [ends])
        opened = "<think>" if prompt.rstrip().endswith("<think>") else ""
        dtype = str(self._model.dtype).removeprefix("torch.")
        return finished(
            opened + self._decode(tokens),
            cut_off=len(tokens) >= decoding["max_new_tokens"] and not ended,
            usage=Usage(prompt_tokens, len(tokens)),
            served=f"{self._weights.revision[:12]} in {dtype}",
        )

    def _decode(self, tokens: list[int]) -> str:
        """Special tokens go, but for those that mark reasoning: it must not pass for the answer."""
        tokenizer = getattr(self._processor, "tokenizer", self._processor)
        special = {
            token_id
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special and "think" not in token.content
        }
        return str(tokenizer.decode([token for token in tokens if token not in special]))


def open_local(name: str, options: ModelOptions) -> Model:
    return LocalModel(name, options)
