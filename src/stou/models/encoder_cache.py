"""Prepares and encodes a clip, or a query's audio, once instead of once per call.

Calls come ordered by clip and by query, so one entry of each kind is enough. The last output is
reused only for equal arguments, so the tokens produced do not change.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def reuse_encodings(model: Any) -> None:
    _remember(model.base_model, "get_image_features", "get_video_features", "get_audio_features")


def reuse_preprocessing(processor: Any) -> None:
    _remember(processor, "_process_images", "_process_videos", "_process_audio")


def _remember(owner: Any, *methods: str) -> None:
    for name in methods:
        if method := getattr(owner, name, None):
            setattr(owner, name, _remembering(method))


def _remembering(encode: Callable[..., Any]) -> Callable[..., Any]:
    last: list[Any] = []

    @functools.wraps(encode)  # `generate` picks the arguments by the signature
    def remembering(*args: Any, **kwargs: Any) -> Any:
        if not (last and _equal((args, kwargs), last[0])):
            last.clear()
            last[:] = (args, kwargs), encode(*args, **kwargs)
        return copy.deepcopy(last[1])

    return remembering


def _equal(one: Any, other: Any) -> bool:
    """False wherever it cannot tell."""
    import torch

    if type(one) is not type(other):
        return False
    if isinstance(one, torch.Tensor):
        return bool(one.dtype == other.dtype and torch.equal(one, other))
    if isinstance(one, np.ndarray):
        return bool(one.dtype == other.dtype and np.array_equal(one, other))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_equal, one, other))
    if dataclasses.is_dataclass(one):
        return _equal(vars(one), vars(other))
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    return one is other or (isinstance(one, str | int | float) and one == other)
