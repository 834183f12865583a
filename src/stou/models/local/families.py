"""How each family of transformers checkpoints differs from the common path."""

import json
from pathlib import Path
from typing import Any

from stou.files import read_text
from stou.media.frames import Video
from stou.models.interface import Modality

# Model types whose batched replies a test shows to be the plain loop's, token for token. Add none
# without that test: a model with, say, a recurrent state would be wrong without any error.
BATCHED_TEXT = frozenset(
    {"gemma2", "gemma3_text", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3"}
)
BATCHED_VISION = {
    "gemma4": "gemma4_text",
    "llava": "llama",
    "qwen2_5_omni_thinker": "qwen2_5_omni_text",
    "qwen2_5_vl": "qwen2_5_vl_text",
    "qwen2_vl": "qwen2_vl_text",
    "qwen3_vl": "qwen3_vl_text",
    "smolvlm": "llama",
}
"""Each with the type of its language model."""


class Family:
    """Any vision or text model that the Auto classes load. It is assumed not to take audio."""

    default_max_tokens = 1024
    end_tokens: tuple[str, ...] = ()
    """They end a turn, whether or not the checkpoint's generation config lists them."""
    system_as_text = False
    marks_media = False
    """Whether the chat template writes the processor's own video and audio tokens."""
    notes: tuple[str, ...] = ()

    def __init__(self, config: dict[str, Any]) -> None:
        self.takes = frozenset({Modality.VIDEO} if config.get("vision_config") else ())
        self.has_voice = False
        self.batches = _batches(config)

    def model_class(self) -> str:
        return "AutoModelForImageTextToText" if self.takes else "AutoModelForCausalLM"

    def video_arguments(self, video: Video) -> dict[str, Any]:
        return {}

    def max_audio_s(self, processor: Any) -> float:
        """The processor silently drops audio beyond this length."""
        return 0


class Gemma4(Family):
    default_max_tokens = 4096
    end_tokens = ("<turn|>",)
    system_as_text = True
    marks_media = True

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        if self.takes and config.get("audio_config"):
            self.takes |= {Modality.AUDIO}

    def max_audio_s(self, processor: Any) -> float:
        return 30


class QwenOmni(Family):
    # The published generation config has no end token, so the thinker alone would never stop.
    end_tokens = ("<|im_end|>", "<|endoftext|>")
    system_as_text = True
    marks_media = True
    notes = (
        "Qwen2.5-Omni reads frames in pairs, so the last frame is repeated when their number is "
        "odd.",
    )

    def __init__(self, config: dict[str, Any]) -> None:
        self.takes = frozenset(Modality)
        self.has_voice = "talker_config" in config and config.get("enable_audio_output", True)
        thinker = config.get("thinker_config", config)
        self.batches = _batches({**thinker, "model_type": "qwen2_5_omni_thinker"})

    def model_class(self) -> str:
        return "Qwen2_5OmniThinkerForConditionalGeneration"

    def video_arguments(self, video: Video) -> dict[str, Any]:
        """It ignores the metadata and assumes two frames a second unless given the rate.

        A clip with fewer frames a second than were asked for has its own, lower, rate.
        """
        steps = round(video.times_s[-1] * video.id.fps)
        return {"fps": video.id.fps * (len(video.times_s) - 1) / steps if steps else video.id.fps}

    def max_audio_s(self, processor: Any) -> float:
        extractor = processor.feature_extractor
        return float(extractor.n_samples / extractor.sampling_rate)


def _batches(config: dict[str, Any]) -> bool:
    kind, text = config.get("model_type"), config.get("text_config") or {}
    # Older configs leave out the usual type of the language model, or have its fields at the top.
    usual = BATCHED_VISION.get(str(kind))
    known = kind in BATCHED_TEXT or (usual and text.get("model_type", usual) in (usual, kind))
    fields = {**config, **text}
    # Where tokens attend to later ones, a prefix's cached states cannot be reused.
    looks_ahead = fields.get("use_bidirectional_attention") or fields.get("is_causal") is False
    return bool(known) and not looks_ahead


_BY_MODEL_TYPE = {"gemma4": Gemma4, "qwen2_5_omni": QwenOmni, "qwen2_5_omni_thinker": QwenOmni}


def family_of(config_file: Path) -> Family:
    config = json.loads(read_text(config_file))
    return _BY_MODEL_TYPE.get(config.get("model_type"), Family)(config)
