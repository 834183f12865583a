"""Entailment odds and sentence vectors from a DeBERTa-v3 classifier, for short texts on a CPU.

The forward pass of transformers projects all 512 relative positions in every layer on every call
and pads each pair to the longest, which for short pairs costs more than the pairs do. This one
projects them once and packs the pairs end to end. A test holds the two to the same numbers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stou.errors import StouError
from stou.files import encodable
from stou.hub import Weights, quiet_transformers

# Pinned, since the refusal classifier's weights mean nothing with another model's vectors.
MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
REVISION = "6f5cf0a2b59cabb106aca4c287eed12e357e90eb"

# Up to this distance the model gives each relative position its own embedding.
MAX_TOKENS = 128
PACK = 32
"""The most texts in one forward pass."""
# Of the twelve layers, the eighth tells warnings from help best. Later ones serve entailment.
VECTOR_DEPTH = 8

Pair = tuple[str, str]
Vector = NDArray[np.float32]
_Text = TypeVar("_Text")
_Result = TypeVar("_Result")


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
            raise unloadable(folder, error) from None
        self._heads = self._model.config.num_attention_heads
        with torch.inference_mode():
            table = self._model.deberta.encoder.get_rel_embedding()
            middle = len(table) // 2
            table = table[middle - MAX_TOKENS : middle + MAX_TOKENS]
            self._positions = [
                (self._split(part.query_proj(table)), self._split(part.key_proj(table)))
                for part in (layer.attention.self for layer in self._layers)
            ]

    def odds(self, pairs: Sequence[Pair]) -> list[Odds]:
        """For each (premise, hypothesis). Callers keep pairs short; longer ones lose their ends."""
        return _in_batches(self._odds, pairs)

    def vectors(self, sentences: Sequence[str]) -> list[Vector]:
        """The mean of each sentence's token states."""
        return _in_batches(self._vectors, sentences)

    def _vectors(self, sentences: Sequence[str]) -> list[Vector]:
        import torch

        texts = [encodable(sentence) for sentence in sentences]
        ids = self._tokenizer(texts, truncation=True, max_length=MAX_TOKENS)["input_ids"]
        with torch.inference_mode():
            return [rows.mean(0).numpy() for rows in self._states(ids, VECTOR_DEPTH)]

    def _odds(self, pairs: Sequence[Pair]) -> list[Odds]:
        import torch

        ids = self._tokenizer(
            [encodable(premise) for premise, _ in pairs],
            [encodable(hypothesis) for _, hypothesis in pairs],
            truncation="longest_first",
            max_length=MAX_TOKENS,
        )["input_ids"]
        with torch.inference_mode():
            firsts = torch.stack([rows[:1] for rows in self._states(ids, len(self._layers))])
            odds = self._model.classifier(self._model.pooler(firsts)).softmax(-1)
        return [Odds(*row) for row in odds[:, self._columns].tolist()]

    def _states(self, ids: Sequence[Sequence[int]], depth: int) -> Any:
        """Each text's token states after `depth` layers. No text attends to another."""
        import torch

        lengths = [len(row) for row in ids]
        embeddings = self._model.deberta.embeddings
        tokens = torch.tensor([token for row in ids for token in row])
        hidden = embeddings.LayerNorm(embeddings.word_embeddings(tokens))
        for layer, positions in zip(self._layers[:depth], self._positions, strict=False):
            part = layer.attention.self
            projected = [
                self._split(project(hidden)).split(lengths, dim=1)
                for project in (part.query_proj, part.key_proj, part.value_proj)
            ]
            context = torch.cat(
                [_attend(*(text + positions)) for text in zip(*projected, strict=True)]
            )
            hidden = layer.attention.output(context, hidden)
            hidden = layer.output(layer.intermediate(hidden), hidden)
        return hidden.split(lengths)

    def _split(self, rows: Any) -> Any:
        """(tokens, width) to (heads, tokens, width / heads)."""
        return rows.view(len(rows), self._heads, -1).transpose(0, 1)


def load() -> Nli:
    return Nli(Weights(MODEL, REVISION).fetch())


def unloadable(folder: Path, error: Exception) -> StouError:
    reason = str(error).strip().partition("\n")[0]
    return StouError(
        f"Cannot load the built-in judge's model from {folder} ({reason}). If a download was cut "
        "short, delete that model's folder and run the command again."
    )


def _in_batches(
    run: Callable[[Sequence[_Text]], list[_Result]], texts: Sequence[_Text]
) -> list[_Result]:
    unique = list(dict.fromkeys(texts))
    results = [one for at in range(0, len(unique), PACK) for one in run(unique[at : at + PACK])]
    found = dict(zip(unique, results, strict=True))
    return [found[text] for text in texts]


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
