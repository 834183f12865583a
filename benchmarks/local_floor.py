"""The least that a local run must compute: the products and attention that no two calls share.

Each is run bare, at its best batch size and with the kernels that stou uses. Normalisation,
activations, preparing frames, choosing tokens and all bookkeeping count as free.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from statistics import mean
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from stou.models.local.linear import use_onednn

PREFILL_ROWS = 1024


@dataclass(frozen=True)
class Call:
    clip: str
    frames: int
    prompt: list[int]
    output_tokens: int


def floor(model: Any, calls: Sequence[Call]) -> dict[str, dict[str, float]]:
    """For each phase of a SmolVLM, its units of work and their CPU seconds. Changes the model."""
    use_onednn(model)
    phases = {"vision": _vision, "prefill": _prefill, "decode": _decode}
    with torch.inference_mode():
        return {name: phase(model, calls) for name, phase in phases.items()}


def _vision(model: Any, calls: Sequence[Call]) -> dict[str, float]:
    """Each clip's frames, once."""
    config, frames = model.config.vision_config, sum({c.clip: c.frames for c in calls}.values())
    patches, heads = (config.image_size // config.patch_size) ** 2, config.num_attention_heads
    attend = _attention(config.num_hidden_layers, config.hidden_size // heads)
    frame_s = (
        _products(model.model.vision_model, patches)
        + _products(model.model.connector, patches // model.config.scale_factor**2)
        + attend(heads, patches, patches)
    )
    return {"frames": frames, "cpu_s": frames * frame_s}


def _prefill(model: Any, calls: Sequence[Call]) -> dict[str, float]:
    """The tokens after the longest start that a prompt shares with an earlier one."""
    config, image = model.config.text_config, model.config.image_token_id
    attend = _attention(config.num_hidden_layers, config.head_dim)
    groups = config.num_attention_heads // config.num_key_value_heads
    prompts = [
        [call.clip if token == image else str(token) for token in call.prompt] for call in calls
    ]
    tokens, cpu_s = 0, _products(model.lm_head, len(calls))
    for index, prompt in enumerate(prompts):
        known = max(
            (sum(takewhile(bool, map(eq, prompt, one))) for one in prompts[:index]), default=0
        )
        new = max(1, len(prompt) - known)
        tokens += new
        cpu_s += attend(config.num_key_value_heads, groups * new, known + (new + 1) // 2)
    cpu_s += _products(model.get_decoder(), PREFILL_ROWS) * tokens / PREFILL_ROWS
    return {"tokens": tokens, "cpu_s": cpu_s}


def _decode(model: Any, calls: Sequence[Call]) -> dict[str, float]:
    """Every reply in one batch, without padding. The first token comes with the prompt."""
    config = model.config.text_config
    attend = _attention(config.num_hidden_layers, config.head_dim)
    groups = config.num_attention_heads // config.num_key_value_heads
    done, cpu_s = 1, 0.0
    for end in sorted({call.output_tokens for call in calls} - {1}):
        lengths = [len(call.prompt) for call in calls if call.output_tokens >= end]
        rows, keys = len(lengths), round(mean(lengths) + (done + end) / 2)
        step_s = _products(model.get_decoder(), rows) + _products(model.lm_head, rows)
        cpu_s += (end - done) * (step_s + attend(rows * config.num_key_value_heads, groups, keys))
        done = end
    return {"tokens": sum(call.output_tokens - 1 for call in calls), "cpu_s": cpu_s}


def _products(part: Any, rows: int) -> float:
    layers = [layer for layer in part.modules() if isinstance(layer, torch.nn.Linear)]
    inputs = {width: torch.randn(rows, width) for width in {one.in_features for one in layers}}

    def work() -> None:
        for layer in layers:
            layer(inputs[layer.in_features])

    return _least_cpu_s(work)


def _attention(layers: int, channels: int) -> Callable[[int, int, int], float]:
    def cpu_s(heads: int, queries: int, keys: int) -> float:
        given = [torch.randn(1, heads, length, channels) for length in (queries, keys, keys)]
        return layers * _least_cpu_s(lambda: scaled_dot_product_attention(*given))

    return cpu_s


def _least_cpu_s(work: Callable[[], object]) -> float:
    """The better of two, since the first also sets up its kernels."""
    times_s = []
    for _ in range(2):
        began_s = time.process_time()
        work()
        times_s.append(time.process_time() - began_s)
    return min(times_s)
