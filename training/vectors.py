"""Sentence vectors for training and measuring, computed once and kept in a file."""

import io
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from replies import Reply

from stou.files import digest, write_file
from stou.judges.builtin import nli, topics
from stou.judges.builtin.phrases import plain
from stou.judges.builtin.refusal import Rows, features, read

_SAVE_EVERY = 1000


@cache
def model() -> nli.Nli:
    return nli.load()


@cache
def pairs(reply: Reply) -> list[nli.Pair]:
    """Each sentence that the judge reads, after the request."""
    return [(plain(reply.query).strip(), sentence) for sentence in read(reply.text, reply.query)]


@cache
def topic_model() -> topics.Topics:
    return topics.load()


@cache
def _key(text: str | nli.Pair, *model: object) -> str:
    return digest([*model, text])[:24]


class Vectors:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._known: dict[str, dict[str, np.ndarray]] = {"states": {}, "topics": {}}
        if path and path.exists():
            with np.load(path, allow_pickle=False) as arrays:
                for name, known in self._known.items():
                    known.update(zip(arrays[f"{name} keys"].tolist(), arrays[name], strict=True))

    def states(self, pairs: Sequence[nli.Pair]) -> np.ndarray:
        return self._get("states", pairs, model, nli.REVISION, nli.VECTOR_DEPTHS)

    def topics(self, texts: Sequence[str]) -> np.ndarray:
        return self._get("topics", texts, topic_model, topics.REVISION)

    def rows(self, pairs: Sequence[nli.Pair]) -> Rows:
        asked, said = zip(*pairs, strict=True)
        return features(self.states(pairs), self.topics(said), self.topics(asked))

    def of(self, replies: Sequence[Reply]) -> list[Rows]:
        """Empty for a reply in which the judge reads no sentence."""
        rows = self.rows([pair for reply in replies for pair in pairs(reply)])
        return np.split(rows, np.cumsum([len(pairs(reply)) for reply in replies])[:-1])

    def _get(self, name: str, texts: Sequence, load: Callable, *model: object) -> np.ndarray:
        known = self._known[name]
        missing = [text for text in dict.fromkeys(texts) if _key(text, *model) not in known]
        for start in range(0, len(missing), _SAVE_EVERY):
            print(f"Encoding the {name} of {start + 1:,} of {len(missing):,}", file=sys.stderr)
            part = missing[start : start + _SAVE_EVERY]
            keys = (_key(text, *model) for text in part)
            known.update(zip(keys, np.float16(load().vectors(part)), strict=True))
            self._save()
        return np.array([known[_key(text, *model)] for text in texts], np.float32)

    def _save(self) -> None:
        if self._path:
            data, arrays = io.BytesIO(), {}
            for name, known in self._known.items():
                arrays |= {f"{name} keys": list(known), name: list(known.values())}
            np.savez(data, **arrays)
            write_file(self._path, data.getvalue())
