"""Reads a prompt, skipping as much of its start as a recent prompt shares."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache

from stou.models.local_kv import KeysAndValues

# The system prompt comes before the video, so a clip's calls have three starts.
KEPT_PROMPTS = 4


@dataclass
class _Prompt:
    seen: list[torch.Tensor]
    """All that the language model gets for each token, with the tokens as the first axis."""
    states: KeysAndValues


class Prefixes:
    """Prompts are compared after the encoders, since all clips have the same placeholder tokens."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._kept: dict[str | None, _Prompt] = {}

    def forget(self) -> None:
        self._kept.clear()

    def read(
        self, system: str | None, tokens: torch.Tensor, arguments: dict[str, Any]
    ) -> tuple[torch.Tensor, KeysAndValues]:
        """The logits of the reply's first token, and the whole prompt's keys and values."""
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
        self._kept.pop(system, None)
        self._kept[system] = _Prompt(seen, states)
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
