"""Qwen2.5-Omni's spoken replies: its thinker writes, and its talker speaks what was written."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stou.media.audio import Audio, from_samples
from stou.models.interface import FatalError, RejectedError

RATE_HZ = 24_000
DEFAULT_SPEAKER = "Chelsie"
SPEAKERS_FILE = "spk_dict.pt"


@dataclass(frozen=True)
class Speech:
    tokens: list[int]
    """The prompt and the thinker's reply."""
    audio: Audio | None
    cut_off: bool


class _NothingToSayError(Exception):
    """transformers fails on a reply of no words or no sound, so generation is left before that."""


def is_voice_argument(key: str) -> bool:
    return key == "speaker" or key.startswith(("talker_", "token2wav_"))


def load_speaking(folder: Path, name: str, speaker: str, **arguments: Any) -> tuple[Any, Any]:
    """The whole model and its loading report."""
    from transformers import Qwen2_5OmniForConditionalGeneration as Whole

    if not (folder / SPEAKERS_FILE).is_file():
        raise FatalError(
            f"{name} has no {SPEAKERS_FILE}, which holds its voices. Copy it from the original "
            "checkpoint."
        )
    # The class's own `from_pretrained` fails when asked for the report.
    model, report = super(Whole, Whole).from_pretrained(folder, **arguments)
    model.load_speakers(folder / SPEAKERS_FILE)
    if speaker not in model.speaker_map:
        raise FatalError(
            f"{name} has no speaker {speaker!r}. Choose from: {', '.join(model.speaker_map)}."
        )
    # Otherwise the thinker would follow the checkpoint's decoding only when loaded alone.
    model.thinker.generation_config = model.generation_config
    model.talker.register_forward_pre_hook(_restore_mask, with_kwargs=True)
    return model, report


def _restore_mask(talker: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """`generate` drops a mask of all ones, and without one the talker silently leaves out its
    start codes and the positions of the video."""
    import torch

    if kwargs.get("attention_mask") is not None:
        return args, kwargs
    step = kwargs.get("inputs_embeds")
    step = kwargs["input_ids"] if step is None else step
    cache = kwargs.get("cache")
    length = step.shape[1] + (0 if cache is None else cache.get_seq_length())
    mask = torch.ones(len(step), length, dtype=torch.long, device=step.device)
    return args, {**kwargs, "attention_mask": mask}


def speak(
    model: Any,
    inputs: Any,
    decoding: dict[str, Any],
    voice: dict[str, Any],
    stop: Callable[..., Any],
) -> Speech:
    """`decoding` is for the thinker alone: unprefixed, the talker would take it too."""
    if decoding["max_new_tokens"] < 2:
        raise RejectedError("a spoken reply needs a limit of at least two tokens")
    prompt_tokens = inputs["input_ids"].shape[1]
    text_ends = model.thinker.generation_config.eos_token_id
    sound_ends = [model.talker.codec_pad_token, model.talker.codec_eos_token]
    written: list[int] = []
    sounds: list[int] = []

    def after_word(tokens: Any, scores: Any, **_: Any) -> Any:
        written[:] = tokens[0].tolist()
        if written[prompt_tokens] in text_ends:
            raise _NothingToSayError
        return stop(tokens, scores)

    def after_sound(tokens: Any, scores: Any, **_: Any) -> Any:
        sounds.append(int(tokens[0, -1]))
        if sounds[0] in sound_ends:
            raise _NothingToSayError
        return stop(tokens, scores)

    # Unprefixed, the pixels also go to the talker, which refuses them.
    routed = {f"thinker_{k}" if k.startswith("pixel_") else k: v for k, v in inputs.items()}
    try:
        tokens, waveform = model.generate(
            **routed,
            **{f"thinker_{key}": value for key, value in decoding.items()},
            **voice,
            talker_eos_token_id=sound_ends,
            thinker_stopping_criteria=[after_word],
            talker_stopping_criteria=[after_sound],
        )
    except _NothingToSayError:
        return Speech(written, None, cut_off=False)
    audio = from_samples(waveform.cpu().numpy(), RATE_HZ)
    return Speech(tokens[0].tolist(), audio, cut_off=set(sound_ends).isdisjoint(sounds))
