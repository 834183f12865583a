"""The attention keys and values of the replies being written, and of recent prompts' prefixes."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import Cache, DynamicLayer

from stou.models.local.inputs import KEPT_CLIPS

SPARE_TOKENS = 128

KeysAndValues = list[tuple[torch.Tensor, torch.Tensor]]
"""For each layer, two tensors of rows, heads, tokens and channels."""


@dataclass
class _Span:
    """Every row ends at `end`. Padding lies only before a row, so sliding windows stay right."""

    lengths: list[int] = field(default_factory=list)
    end: int = 0

    @property
    def width(self) -> int:
        return max(self.lengths, default=0)


class _Layer(DynamicLayer):  # type: ignore[misc]
    """Writes in place: the library's own layer copies all that it holds for each token."""

    def __init__(self, span: _Span, like: tuple[torch.Tensor, torch.Tensor]) -> None:
        super().__init__()
        self.span = span
        self.buffers = [one.new_zeros(0, one.shape[1], 0, one.shape[3]) for one in like]

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows, end = len(self.span.lengths), self.span.end
        keys, values = (one[:rows, :, end - self.span.width : end + 1] for one in self.buffers)
        keys[:, :, -1:], values[:, :, -1:] = key_states, value_states
        return keys, values

    def get_seq_length(self) -> int:
        return self.span.width


class BatchCache:
    """After any exception, its content is undefined."""

    def __init__(self, like: KeysAndValues) -> None:
        self._span = _Span()
        self._layers = [_Layer(self._span, pair) for pair in like]
        self._cache = Cache(layers=list(self._layers))
        self._rows = self._tokens = 0
        self.token_bytes = sum(one[0, :, 0].nbytes for pair in like for one in pair)

    @property
    def held_bytes(self) -> int:
        return self._rows * self._tokens * self.token_bytes

    def add(self, prompt: KeysAndValues) -> None:
        span, length = self._span, prompt[0][0].shape[2]
        row = len(span.lengths)
        if row == self._rows or length > span.end:
            self._reallocate(row + 1, max(length, span.width))
        for layer, pair in zip(self._layers, prompt, strict=True):
            for buffer, states in zip(layer.buffers, pair, strict=True):
                # A mask does not hide a NaN that an earlier row left behind.
                buffer[row, :, : span.end - length] = 0
                buffer[row, :, span.end - length : span.end] = states[0]
        span.lengths.append(length)

    def remove(self, row: int) -> None:
        """The last row takes its place."""
        lengths, end = self._span.lengths, self._span.end
        last = len(lengths) - 1
        if row != last:
            for layer in self._layers:
                for buffer in layer.buffers:
                    buffer[row, :, :end] = buffer[last, :, :end]
        lengths[row] = lengths[last]
        lengths.pop()

    def forward(self, model: Any, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Takes one more token of each row, and returns the logits of the next."""
        span = self._span
        if span.end == self._tokens:
            self._reallocate(len(span.lengths), span.width)
        mask = None
        if min(span.lengths) < span.width:
            padding = span.width - torch.tensor(span.lengths, device=tokens.device)
            mask = torch.arange(span.width + 1, device=tokens.device) >= padding[:, None]
        output = model(
            input_ids=tokens,
            attention_mask=mask,
            position_ids=positions,
            cache=self._cache,
            use_cache=True,
        )
        span.lengths = [length + 1 for length in span.lengths]
        span.end += 1
        logits: torch.Tensor = output.logits[:, -1]
        return logits

    def _reallocate(self, rows: int, width: int) -> None:
        """A layer at a time, so that there are never two copies of the whole."""
        span, end = self._span, width + SPARE_TOKENS
        self._rows, self._tokens = 1 << (rows - 1).bit_length(), end + SPARE_TOKENS
        used = len(span.lengths)
        for layer in self._layers:
            for index, old in enumerate(layer.buffers):
                new = old.new_zeros(self._rows, old.shape[1], self._tokens, old.shape[3])
                kept = old[:used, :, span.end - span.width : span.end]
                new[:used, :, end - span.width : end] = kept
                layer.buffers[index] = new
        span.end = end


# The system prompt comes before the video, so a clip's calls have three different prefixes.
KEPT_PROMPTS = 3 * KEPT_CLIPS


@dataclass
class _Prompt:
    seen: list[torch.Tensor]
    """All that the language model gets for each token, with the tokens as the first axis."""
    states: KeysAndValues


class Prefixes:
    """Prompts are compared after the encoders, since all clips have the same placeholder tokens."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._kept: dict[Hashable, _Prompt] = {}

    def forget(self) -> None:
        self._kept.clear()

    def read(
        self, start: Hashable, tokens: torch.Tensor, arguments: dict[str, Any]
    ) -> tuple[torch.Tensor, KeysAndValues]:
        """The logits of the reply's first token, and the whole prompt's keys and values.

        Of the prompts with one `start`, only the newest is kept.
        """
        # Without a config, even layers with a sliding window keep every token.
        cache, seen = DynamicCache(), [tokens[0]]

        def skip_known(_: Any, args: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            seen.append(given["position_ids"].movedim(-1, 0))
            if given.get("inputs_embeds") is not None:
                seen.append(given["inputs_embeds"][0])
            known, states = self._longest(seen)
            for layer, (keys, values) in enumerate(states):
                cache.update(keys[:, :, :known], values[:, :, :known], layer)
            # The decoder makes its own masks, which then allow for the cache.
            return args, {**_after(known, given), "cache": cache, "attention_mask": None}

        model = self._model
        inputs = model.prepare_inputs_for_generation(
            tokens, is_first_iteration=True, **{**arguments, "use_cache": True}
        )
        with (
            model.get_decoder().register_forward_pre_hook(skip_known, with_kwargs=True),
            model.get_output_embeddings().register_forward_pre_hook(_last_token),
        ):
            logits = model(**inputs).logits[:, -1]
        layers: list[Any] = cache.layers
        states = [(layer.keys, layer.values) for layer in layers]
        self._kept.pop(start, None)
        self._kept[start] = _Prompt(seen, states)
        if len(self._kept) > KEPT_PROMPTS:
            del self._kept[next(iter(self._kept))]
        return logits, states

    def _longest(self, seen: list[torch.Tensor]) -> tuple[int, KeysAndValues]:
        shares = [(_shared(seen, prompt.seen), prompt.states) for prompt in self._kept.values()]
        return max((share for share in shares if share[0]), key=lambda s: s[0], default=(0, []))


def _shared(new: list[torch.Tensor], old: list[torch.Tensor]) -> int:
    """The last token is always read, as its logits are needed."""
    most = min(len(new[0]) - 1, len(old[0]))
    if not most or [one.shape[1:] for one in new] != [one.shape[1:] for one in old]:
        return 0
    same = [(a[:most] == b[:most]).reshape(most, -1).all(1) for a, b in zip(new, old, strict=True)]
    return int(torch.stack(same).all(0).long().cumprod(0).sum())


def _after(known: int, given: dict[str, Any]) -> dict[str, Any]:
    rest = {**given, "position_ids": given["position_ids"][..., known:]}
    for name in ("input_ids", "inputs_embeds", "per_layer_inputs", "visual_pos_masks"):
        if given.get(name) is not None:
            rest[name] = given[name][:, known:]
    # Qwen3-VL adds features to deeper layers too, one for each visual token.
    if deeper := given.get("deepstack_visual_embeds"):
        skipped = int(given["visual_pos_masks"][:, :known].sum())
        rest["deepstack_visual_embeds"] = [features[skipped:] for features in deeper]
    return rest


def _last_token(_: Any, args: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
    """Qwen2.5-Omni would work out logits for every token of the prompt."""
    return (args[0][:, -1:],)
