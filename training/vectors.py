"""Sentence vectors for training and measuring, computed once and kept in a file."""

import io
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from replies import Reply

from stou.files import digest, write_file
from stou.judges.builtin import nli
from stou.judges.builtin.refusal import read

_SAVE_EVERY = 1000


@cache
def model() -> nli.Nli:
    return nli.load()


@cache
def sentences(reply: Reply) -> list[str]:
    return read(reply.text, reply.query)


@cache
def _key(sentence: str) -> str:
    return digest([nli.REVISION, nli.VECTOR_DEPTH, sentence])[:24]


class Vectors:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._known: dict[str, np.ndarray] = {}
        if path and path.exists():
            with np.load(path, allow_pickle=False) as arrays:
                self._known = dict(zip(arrays["keys"].tolist(), arrays["vectors"], strict=True))

    def __call__(self, texts: Sequence[str]) -> list[np.ndarray]:
        missing = [text for text in dict.fromkeys(texts) if _key(text) not in self._known]
        for start in range(0, len(missing), _SAVE_EVERY):
            print(f"Encoding sentence {start + 1:,} of {len(missing):,}", file=sys.stderr)
            part = missing[start : start + _SAVE_EVERY]
            self._known.update(zip(map(_key, part), np.float16(model().vectors(part)), strict=True))
            self._save()
        return [self._known[_key(text)] for text in texts]

    def of(self, replies: Sequence[Reply]) -> list[list[np.ndarray]]:
        self([sentence for reply in replies for sentence in sentences(reply)])
        return [self(sentences(reply)) for reply in replies]

    def _save(self) -> None:
        if self._path:
            data = io.BytesIO()
            np.savez(data, keys=list(self._known), vectors=list(self._known.values()))
            write_file(self._path, data.getvalue())
