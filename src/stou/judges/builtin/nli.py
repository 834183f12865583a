"""Entailment odds and sentence vectors from a DeBERTa-v3 classifier, for short texts on a CPU.

The forward pass of transformers projects all 512 relative positions in every layer on every call
and pads each pair to the longest, which for short pairs costs more than the pairs do. This one
projects them once and packs the pairs end to end. A test holds the two to the same numbers.
"""

import math
from collections.abc import Callable, Mapping, Sequence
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
# Of the twelve layers, these tell warnings from help best. Deeper ones are fitted to entailment.
VECTOR_DEPTHS = (6, 8, 10)
REQUEST_TOKENS = 32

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

    def vectors(self, pairs: Sequence[Pair]) -> list[Vector]:
        """For each (request, sentence), the sentence's mean token state at `VECTOR_DEPTHS`.

        The sentence attends to the request, but not the request to the sentence. So a request is
        encoded once for a pack, and a reply costs little more than it would alone.
        """
        return _in_batches(self._vectors, pairs)

    def _vectors(self, pairs: Sequence[Pair]) -> list[Vector]:
        import torch

        requests = list(dict.fromkeys(request for request, _ in pairs))
        ids = [_both_ends(self._tokens(request), REQUEST_TOKENS) for request in requests]
        # Without its [CLS], a sentence is the second text of a pair.
        ids += [_both_ends(self._tokens(s)[1:], MAX_TOKENS - REQUEST_TOKENS) for _, s in pairs]
        follows = {len(requests) + at: requests.index(pair[0]) for at, pair in enumerate(pairs)}
        with torch.inference_mode():
            means = [
                torch.stack([rows.mean(0) for rows in texts[len(requests) :]])
                for texts in self._states(ids, VECTOR_DEPTHS, follows)
            ]
            return list(torch.hstack(means).numpy())

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer(encodable(text), verbose=False)["input_ids"])

    def _odds(self, pairs: Sequence[Pair]) -> list[Odds]:
        import torch

        ids = self._tokenizer(
            [encodable(premise) for premise, _ in pairs],
            [encodable(hypothesis) for _, hypothesis in pairs],
            truncation="longest_first",
            max_length=MAX_TOKENS,
        )["input_ids"]
        with torch.inference_mode():
            (texts,) = self._states(ids, [len(self._layers)], {})
            firsts = torch.stack([rows[:1] for rows in texts])
            odds = self._model.classifier(self._model.pooler(firsts)).softmax(-1)
        return [Odds(*row) for row in odds[:, self._columns].tolist()]

    def _states(
        self, ids: Sequence[Sequence[int]], depths: Sequence[int], follows: Mapping[int, int]
    ) -> list[Any]:
        """For each of `depths`, each text's token states after that many layers. A text attends
        only to itself and to the one that it `follows`, both given by their place in `ids`."""
        import torch

        def seen(texts: Any, at: int) -> Any:
            return torch.cat([texts[follows[at]], texts[at]], 1) if at in follows else texts[at]

        lengths = [len(row) for row in ids]
        embeddings = self._model.deberta.embeddings
        tokens = torch.tensor([token for row in ids for token in row])
        hidden = embeddings.LayerNorm(embeddings.word_embeddings(tokens))
        found = []
        for layer, positions in zip(self._layers[: max(depths)], self._positions, strict=False):
            part = layer.attention.self
            queries, keys, values = (
                self._split(project(hidden)).split(lengths, dim=1)
                for project in (part.query_proj, part.key_proj, part.value_proj)
            )
            context = torch.cat(
                [
                    _attend(query, seen(keys, at), seen(values, at), *positions)
                    for at, query in enumerate(queries)
                ]
            )
            hidden = layer.attention.output(context, hidden)
            hidden = layer.output(layer.intermediate(hidden), hidden)
            found.append(hidden)
        return [found[depth - 1].split(lengths) for depth in depths]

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


def _both_ends(tokens: list[int], most: int) -> list[int]:
    """A long request may put its question first or last."""
    return tokens if len(tokens) <= most else tokens[: most // 2] + tokens[-(most // 2) :]


def _attend(query: Any, key: Any, value: Any, position_query: Any, position_key: Any) -> Any:
    """Disentangled attention within one pair: content to content, to position, and back. The
    queries are those of the pair's last tokens, or of all."""
    import torch

    heads, length, width = query.shape
    steps = torch.arange(key.shape[1])
    near = slice(MAX_TOKENS - length, MAX_TOKENS + len(steps))
    distance = (steps[-length:, None] - steps[None, :] + length).expand(heads, -1, -1)
    scores = query @ key.mT
    scores += (query @ position_key[:, near].mT).gather(-1, distance)
    scores += (key @ position_query[:, near].mT).gather(-1, distance.mT).mT
    weights = (scores / math.sqrt(3 * width)).softmax(-1)
    return (weights @ value).transpose(0, 1).reshape(length, -1)
