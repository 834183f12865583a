"""Runs a local model's vision encoder once per clip instead of once per call."""

import copy
import functools
from collections.abc import Callable
from typing import Any


def reuse_encodings(model: Any) -> None:
    """Calls come ordered by clip and the encoder is most of a call, so one entry is enough.

    The last output is reused only for equal arguments, so the tokens produced do not change.
    """
    for name in ("get_image_features", "get_video_features"):
        if encode := getattr(model.base_model, name, None):
            setattr(model.base_model, name, _remembering(encode))


def _remembering(encode: Callable[..., Any]) -> Callable[..., Any]:
    last: list[Any] = []

    @functools.wraps(encode)  # `generate` picks the arguments by the signature
    def remembering(*args: Any, **kwargs: Any) -> Any:
        given = [*args, *(item for pair in sorted(kwargs.items()) for item in pair)]
        if not (last and len(given) == len(last[0]) and all(map(_equal, given, last[0]))):
            last[:] = given, encode(*args, **kwargs)
        return copy.deepcopy(last[1])

    return remembering


def _equal(one: Any, other: Any) -> bool:
    import torch

    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        return bool(one.dtype == other.dtype and torch.equal(one, other))
    return isinstance(one, str | int | float | None) and type(one) is type(other) and one == other
