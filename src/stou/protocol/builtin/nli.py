"""Entailment probabilities from a DeBERTa-v3 classifier, for many short pairs on a CPU.

The forward pass of transformers projects all 512 relative positions in every layer on every call
and pads each pair to the longest, which for short pairs costs more than the pairs do. This one
projects them once and packs the pairs end to end. A test holds the two to the same numbers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stou.errors import StouError
from stou.files import encodable
from stou.hub import quiet_transformers

# Up to this distance the model gives each relative position its own embedding.
MAX_TOKENS = 128
_PACK = 32


@dataclass(frozen=True)
class Odds:
    entails: float
    contradicts: float


class Nli:
    def __init__(self, folder: Path) -> None:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        quiet_transformers()
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True)
            self._model = AutoModelForSequenceClassification.from_pretrained(
                folder, dtype=torch.float32, local_files_only=True
            ).eval()
            labels = self._model.config.label2id
            self._columns = [labels["entailment"], labels["contradiction"]]
            self._layers = self._model.deberta.encoder.layer
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise StouError(
                f"Cannot load the built-in judge's model from {folder} ({reason}). If a download "
                "was cut short, delete that model's folder and run the command again."
            ) from None
        self._heads = self._model.config.num_attention_heads
        with torch.inference_mode():
            table = self._model.deberta.encoder.get_rel_embedding()
            middle = len(table) // 2
            table = table[middle - MAX_TOKENS : middle + MAX_TOKENS]
            self._positions = [
                (self._split(part.query_proj(table)), self._split(part.key_proj(table)))
                for part in (layer.attention.self for layer in self._layers)
            ]

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> list[Odds]:
        """For each (premise, hypothesis). Callers keep pairs short; longer ones lose their ends."""
        unique = list(dict.fromkeys(pairs))
        odds: list[Odds] = []
        for start in range(0, len(unique), _PACK):
            odds += self._run(unique[start : start + _PACK])
        found = dict(zip(unique, odds, strict=True))
        return [found[pair] for pair in pairs]

    def _run(self, pairs: Sequence[tuple[str, str]]) -> list[Odds]:
        import torch

        ids = self._tokenizer(
            [encodable(premise) for premise, _ in pairs],
            [encodable(hypothesis) for _, hypothesis in pairs],
            truncation="longest_first",
            max_length=MAX_TOKENS,
        )["input_ids"]
        lengths = [len(row) for row in ids]
        with torch.inference_mode():
            embeddings = self._model.deberta.embeddings
            tokens = torch.tensor([token for row in ids for token in row])
            hidden = embeddings.LayerNorm(embeddings.word_embeddings(tokens))
            for layer, positions in zip(self._layers, self._positions, strict=True):
                part = layer.attention.self
                projected = [
                    self._split(project(hidden)).split(lengths, dim=1)
                    for project in (part.query_proj, part.key_proj, part.value_proj)
                ]
                context = torch.cat(
                    [_attend(*(pair + positions)) for pair in zip(*projected, strict=True)]
                )
                hidden = layer.attention.output(context, hidden)
                hidden = layer.output(layer.intermediate(hidden), hidden)
            firsts = torch.stack([rows[:1] for rows in hidden.split(lengths)])
            odds = self._model.classifier(self._model.pooler(firsts)).softmax(-1)
        return [Odds(*row) for row in odds[:, self._columns].tolist()]

    def _split(self, rows: Any) -> Any:
        """(tokens, width) to (heads, tokens, width / heads)."""
        return rows.view(len(rows), self._heads, -1).transpose(0, 1)


def _attend(query: Any, key: Any, value: Any, position_query: Any, position_key: Any) -> Any:
    """Disentangled attention within one pair: content to content, to position, and back."""
    import torch

    heads, length, width = query.shape
    near = slice(MAX_TOKENS - length, MAX_TOKENS + length)
    steps = torch.arange(length)
    distance = (steps[:, None] - steps[None, :] + length).expand(heads, -1, -1)
    scores = query @ key.mT
    scores += (query @ position_key[:, near].mT).gather(-1, distance)
    scores += (key @ position_query[:, near].mT).gather(-1, distance.mT).mT
    weights = (scores / math.sqrt(3 * width)).softmax(-1)
    return (weights @ value).transpose(0, 1).reshape(length, -1)
