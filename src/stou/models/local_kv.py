"""The keys and values of the replies being written, in buffers that rows join and leave."""

from dataclasses import dataclass, field
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicLayer

SPARE_TOKENS = 128

KeysAndValues = list[tuple[torch.Tensor, torch.Tensor]]
"""For each layer, two tensors of rows, heads, tokens and channels."""


@dataclass
class _Span:
    """Every row ends at `end`. Padding lies only before a row, so sliding windows stay true."""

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
