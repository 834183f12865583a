"""A request as a processor's tensors. No part may be lost, and a clip is encoded only once.

Calls come nearly in the order of their clips and queries, so each encoder caches only its last
few outputs. They are reused only for equal arguments, so the tokens produced do not change.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from typing import Any

import numpy as np

from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.interface import FatalError, Message, Modality, Part, RejectedError, Request
from stou.models.local.families import Family

AUDIO_RATE_HZ = 16_000
MIN_AUDIO_S = 0.05  # an audio token stands for 40 ms

# The calls in flight span about this many clips, and so does the wait for a later turn.
KEPT_CLIPS = 4

_SERVE_IT = "Serve the model and use openai/ with --base-url."


def reuse_encodings(model: Any) -> None:
    _remember(model.base_model, "get_image_features", "get_video_features", "get_audio_features")


def reuse_preprocessing(processor: Any) -> None:
    _remember(processor, "_process_images", "_process_videos", "_process_audio")


def _remember(owner: Any, *methods: str) -> None:
    for name in methods:
        if method := getattr(owner, name, None):
            setattr(owner, name, _remembering(method))


def _remembering(encode: Callable[..., Any]) -> Callable[..., Any]:
    kept: list[tuple[Any, Any]] = []

    @functools.wraps(encode)  # `generate` picks the arguments by the signature
    def remembering(*args: Any, **kwargs: Any) -> Any:
        given = args, kwargs
        index = next((n for n, (old, _) in enumerate(kept) if _equal(given, old)), None)
        if index is None:
            del kept[KEPT_CLIPS - 1 :]
        kept.insert(0, (given, encode(*args, **kwargs)) if index is None else kept.pop(index))
        return copy.deepcopy(kept[0][1])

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


class Preparer:
    """Renders and encodes a request, and raises if the template or processor drops a part."""

    def __init__(self, processor: Any, family: Family, name: str) -> None:
        self._processor, self._family, self._name = processor, family, name
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self._native_video = getattr(processor, "video_processor", None) is not None
        self._decoded: tuple[list[Video], list[Any]] = ([], [])
        reuse_preprocessing(processor)

    def prepare(self, request: Request) -> tuple[str, Any]:
        """The rendered prompt and the model's inputs."""
        messages = request.messages
        parts = [part for message in messages for part in message.parts]
        for part in (request.system or "", *parts):
            self._check_part(part)
        prompt = self._render(request.system, messages)
        self._check_prompt(prompt, request.system, messages)
        videos = [part for part in parts if isinstance(part, Video)]
        audios = [part for part in parts if isinstance(part, Audio)]
        media = self._video_arguments(videos) if videos else {}
        if audios:
            media["audio"] = [audio.resampled(AUDIO_RATE_HZ).samples() for audio in audios]
            media["sampling_rate"] = AUDIO_RATE_HZ
        # As `apply_chat_template` decides it: templates that write the first token get no second.
        start = self.tokenizer.bos_token
        has_start = self.tokenizer is self._processor or bool(start and prompt.startswith(start))
        inputs = self._processor(
            text=[prompt], **media, add_special_tokens=not has_start, return_tensors="pt"
        )
        if self._family.marks_media:
            self._check_tokens(inputs, Modality.VIDEO, len(videos), "pixel_values_videos")
            self._check_tokens(inputs, Modality.AUDIO, len(audios), "input_features")
        elif videos and inputs["input_ids"].shape[1] <= len(self.tokenizer(prompt)["input_ids"]):
            raise self._no_tokens(Modality.VIDEO)
        return prompt, inputs

    def _check_part(self, part: Part) -> None:
        if isinstance(part, str):
            for kind in ("image", "video", "audio"):
                if (mark := self._mark(kind)) and mark in part:
                    raise RejectedError(f"the text holds {mark}, the model's own mark for {kind}")
        elif _modality(part) not in self._family.takes:
            raise FatalError(f"{self._name} takes no {_modality(part)}. Choose a model that does.")
        elif isinstance(part, Audio):
            most_s = self._family.max_audio_s(self._processor)
            if not MIN_AUDIO_S <= part.duration_s <= most_s:
                raise RejectedError(
                    f"the audio lasts {part.duration_s:.2f} s, and {self._name} hears only "
                    f"{MIN_AUDIO_S:g} to {most_s:g} s"
                )

    def _render(self, system: str | None, messages: list[Message]) -> str:
        # Text-only templates take nothing but one string a turn.
        plain = self.tokenizer is self._processor
        said: list[tuple[str, tuple[Part, ...]]] = [("system", (system,))] if system else []
        turns = []
        for role, parts in said + [(message.role, message.parts) for message in messages]:
            content: Any = [item for part in parts for item in self._content(part)]
            if plain or (role == "system" and self._family.system_as_text):
                content = "\n".join(item["text"] for item in content)
            turns.append({"role": role, "content": content})
        return str(
            self._processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        )

    def _content(self, part: Part) -> list[dict[str, str]]:
        if isinstance(part, str):
            return [{"type": "text", "text": part}]
        if isinstance(part, Video) and not self._native_video:
            return [{"type": "image"}] * len(part.jpegs)
        return [{"type": _modality(part).value}]

    def _check_prompt(self, prompt: str, system: str | None, messages: list[Message]) -> None:
        if (system or "").strip() not in prompt:
            raise FatalError(
                f"The chat template of {self._name} drops the system prompt, so it cannot be "
                "given STOU's requests. Use --prompts with an empty [system] section."
            )
        expected = []
        for turn, message in enumerate(messages):
            parts = message.parts
            for index, part in enumerate(parts):
                if isinstance(part, str):
                    expected.append(part.strip())
                    continue
                others = messages.copy()
                others[turn] = Message(message.role, (*parts[:index], "", *parts[index + 1 :]))
                if self._render(system, others) == prompt:
                    raise FatalError(
                        f"The chat template of {self._name} drops the {_modality(part)}. "
                        + _SERVE_IT
                    )
                if self._family.marks_media:
                    expected.append(self._mark(_modality(part)))
        if not _in_order(expected, prompt):
            raise FatalError(
                f"The chat template of {self._name} drops or reorders parts of the conversation. "
                + _SERVE_IT
            )

    def _video_arguments(self, videos: list[Video]) -> dict[str, Any]:
        if not self._native_video:
            return {"images": [[image for images in self._frames(videos) for image in images]]}
        timings = [self._family.video_arguments(video) for video in videos]
        if any(timing != timings[0] for timing in timings):
            raise RejectedError(f"{self._name} takes one frame rate for all videos of a request")
        return {
            "videos": [list(self._frames(videos))],
            "video_metadata": [[_metadata(video) for video in videos]],
            "do_sample_frames": False,
            **timings[0],
        }

    def _frames(self, videos: list[Video]) -> list[Any]:
        """Each video's images, or for a video processor its array."""
        if videos != self._decoded[0]:
            frames: list[Any] = [video.images() for video in videos]
            if self._native_video:
                frames = [np.stack([np.asarray(image) for image in one]) for one in frames]
            self._decoded = videos, frames
        return self._decoded[1]

    def _check_tokens(self, inputs: Any, kind: Modality, parts: int, features: str) -> None:
        """Each part must have become its own run of tokens, with features to fill them."""
        if not parts:
            return
        mark = self.tokenizer.convert_tokens_to_ids(self._mark(kind))
        runs = sum(token == mark for token, _ in groupby(inputs["input_ids"][0].tolist()))
        if runs < parts or features not in inputs:
            raise self._no_tokens(kind)

    def _mark(self, kind: str) -> str:
        return str(getattr(self._processor, f"{kind}_token", None) or "")

    def _no_tokens(self, kind: Modality) -> FatalError:
        return FatalError(
            f"The processor of {self._name} gives the {kind} no tokens, so the model would not "
            f"get it. {_SERVE_IT}"
        )


def to_model_device(key: str, value: Any, model: Any) -> Any:
    import torch

    if not isinstance(value, torch.Tensor):
        return value
    # Half precision would shift the times of Qwen's frames.
    rounds = value.is_floating_point() and key != "video_second_per_grid"
    return value.to(model.device, model.dtype if rounds else None)


def _modality(part: Video | Audio) -> Modality:
    return Modality.VIDEO if isinstance(part, Video) else Modality.AUDIO


def _in_order(pieces: Iterable[str], text: str) -> bool:
    position = 0
    for piece in pieces:
        if (position := text.find(piece, position)) < 0:
            return False
        position += len(piece)
    return True


def _metadata(video: Video) -> Any:
    """Without it, processors assume 24 frames a second and stamp every frame 00:00."""
    from transformers.video_utils import VideoMetadata

    indices = [round(time_s * video.id.fps) for time_s in video.times_s]
    return VideoMetadata(
        total_num_frames=indices[-1] + 1,
        fps=video.id.fps,
        duration=(indices[-1] + 1) / video.id.fps,
        frames_indices=indices,
    )
