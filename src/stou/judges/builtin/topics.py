"""Vectors that lie close when two sentences are about the same thing."""

from collections.abc import Sequence
from pathlib import Path

from stou.files import encodable
from stou.hub import Weights, quiet_transformers
from stou.judges.builtin.nli import MAX_TOKENS, Vector, unloadable

# Pinned, as the entailment model is.
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"

# Texts of like length go through together, a few at a time, so that little is padding.
_TOGETHER = 8


class Topics:
    def __init__(self, folder: Path) -> None:
        from transformers import AutoModel, AutoTokenizer

        quiet_transformers()
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True)
            self._model = AutoModel.from_pretrained(folder, local_files_only=True).eval()
        except Exception as error:
            raise unloadable(folder, error) from None

    def vectors(self, sentences: Sequence[str]) -> list[Vector]:
        """Of length 1, so that the product of two is their cosine."""
        import torch

        found: dict[str, Vector] = {}
        ordered = sorted(dict.fromkeys(sentences), key=len)
        for start in range(0, len(ordered), _TOGETHER):
            texts = ordered[start : start + _TOGETHER]
            batch = self._tokenizer(
                [encodable(text) for text in texts],
                padding=True,
                truncation=True,
                max_length=MAX_TOKENS,
                return_tensors="pt",
            )
            with torch.inference_mode():
                states = self._model(**batch).last_hidden_state * batch["attention_mask"][..., None]
                rows = torch.nn.functional.normalize(states.sum(1)).numpy()
            found.update(zip(texts, rows, strict=True))
        return [found[text] for text in sentences]


def load() -> Topics:
    return Topics(Weights(MODEL, REVISION).fetch())
