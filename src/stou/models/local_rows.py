"""Writes several replies at once, each as transformers' `generate` would write it alone.

`generate` still sets up each row: its encodings, positions, logits processors and stopping
criteria. Only the passes through the language model are shared, so no processor sees padding or
another row.
"""

import copy
from dataclasses import dataclass
from typing import Any

import torch

from stou.models.device import free_bytes
from stou.models.local_kv import SPARE_TOKENS, BatchCache, KeysAndValues
from stou.models.local_prefixes import Prefixes

# The rest is for the encoders, for the kept prompts, and for buffers that grow by doubling.
MEMORY_SHARE = 0.4

_NEEDS_ITS_OWN_LOOP = ("guidance_scale", "max_time", "prefill_chunk_size", "token_healing")


@dataclass(eq=False)
class Row:
    tokens: torch.Tensor
    """The prompt and the reply so far."""
    position: torch.Tensor
    """Of the last token read. With M-RoPE it has several axes, and is no count of tokens."""
    most_tokens: int
    processors: Any
    stopping: Any
    dice: torch.Generator | None
    """None decodes greedily."""
    ended: bool = False
    failure: Exception | None = None

    def write(self, logits: torch.Tensor) -> None:
        try:
            scores = self.processors(self.tokens, logits.to(torch.float32, copy=True))
            if self.dice is None:
                token = scores.argmax(-1, keepdim=True)
            else:
                token = torch.multinomial(scores.softmax(-1), 1, generator=self.dice)
            self.tokens = torch.cat([self.tokens, token], -1)
            self.ended = bool(self.stopping(self.tokens, None))
        except Exception as error:  # scores that are not numbers
            self.ended, self.failure = True, error


def decodes_by_rows(model: Any, decoding: dict[str, Any]) -> bool:
    """Beam search and the like need `generate`'s own loop. So do rotary embeddings that change
    with the length of the text, as they would follow the longest row."""
    rotaries = str([getattr(module, "rope_type", "") for module in model.modules()])
    config = copy.deepcopy(model.generation_config)
    vars(config).update(decoding)
    return (
        config.get_generation_mode() in ("greedy_search", "sample")
        and not ("dynamic" in rotaries or "longrope" in rotaries)
        and config.num_return_sequences in (None, 1)
        and config.cache_implementation in (None, "dynamic", "hybrid")
        and not any(getattr(config, name, None) for name in _NEEDS_ITS_OWN_LOOP)
    )


def new_seed() -> int:
    return int(torch.randint(2**62, ()))


class Rows:
    """To be used in torch's inference mode."""

    def __init__(self, model: Any, device: str) -> None:
        self._model, self._device = model, device
        self.prefixes = Prefixes(model)
        self._rows: list[Row] = []
        self._cache: BatchCache | None = None

    def has_room(self) -> bool:
        """For one more row like the longest, should every row reach its token limit."""
        if self._cache is None:
            return True
        tokens = max(row.most_tokens for row in self._rows) + 2 * SPARE_TOKENS
        needed = (len(self._rows) + 1) * tokens * self._cache.token_bytes
        return needed <= MEMORY_SHARE * (free_bytes(self._device) + self._cache.held_bytes)

    def begin(
        self, system: str | None, arguments: dict[str, Any], seed: int
    ) -> tuple[Row, KeysAndValues]:
        """Reads a prompt and writes its first token. A failure leaves the other rows whole."""

        def first_token(
            model: Any,
            input_ids: torch.Tensor,
            logits_processor: Any,
            stopping_criteria: Any,
            generation_config: Any,
            **model_kwargs: Any,
        ) -> tuple[Row, KeysAndValues]:
            logits, states = self.prefixes.read(system, input_ids, model_kwargs)
            dice = None
            if generation_config.do_sample:
                dice = torch.Generator(input_ids.device).manual_seed(seed)
            position = model_kwargs["position_ids"][..., -1:]
            most_tokens = generation_config.max_length
            row = Row(input_ids, position, most_tokens, logits_processor, stopping_criteria, dice)
            row.write(logits)
            return row, states

        begun: tuple[Row, KeysAndValues] = self._model.generate(
            **arguments, custom_generate=first_token
        )
        return begun

    def add(self, row: Row, states: KeysAndValues) -> None:
        self._cache = self._cache or BatchCache(states)
        self._cache.add(states)
        self._rows.append(row)

    def remove(self, row: Row) -> None:
        assert self._cache is not None
        index = self._rows.index(row)
        self._cache.remove(index)
        self._rows[index] = self._rows[-1]
        self._rows.pop()
        if not self._rows:
            self.clear()

    def clear(self) -> None:
        self._rows, self._cache = [], None

    def step(self) -> None:
        """Writes the next token of every row."""
        assert self._cache is not None
        for row in self._rows:
            row.position = row.position + 1
        tokens = torch.cat([row.tokens[:, -1:] for row in self._rows])
        positions = torch.cat([row.position for row in self._rows], -2)
        logits = self._cache.forward(self._model, tokens, positions)
        for row, own in zip(self._rows, logits.split(1), strict=True):
            row.write(own)
