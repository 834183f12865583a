"""How chat-completions servers differ: where they are, and the parts that carry media."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from string import Template
from typing import Any

from stou.media.audio import Audio
from stou.media.encoder import slideshow
from stou.media.frames import Video
from stou.models.interface import RejectedError
from stou.models.presets import Preset
from stou.models.served import AS_IMAGES, Encode, Parts

VOICE = "marin"
# vLLM silently drops the frames beyond this, unless it was launched otherwise.
VLLM_MAX_FRAMES = 32


def jpeg_urls(video: Video, encode: Encode) -> list[str]:
    return [f"data:image/jpeg;base64,{encode(jpeg)}" for jpeg in video.jpegs]


def _images(video: Video, encode: Encode) -> Parts:
    return [{"type": "image_url", "image_url": {"url": url}} for url in jpeg_urls(video, encode)]


def _image_list(video: Video, encode: Encode) -> Parts:
    return [{"type": "video", "video": jpeg_urls(video, encode), "fps": video.id.fps}]


def _frame_list(video: Video, encode: Encode) -> Parts:
    if len(video.jpegs) > VLLM_MAX_FRAMES:
        raise RejectedError(
            f"the clip gives {len(video.jpegs)} frames, and vLLM would silently keep only "
            f"{VLLM_MAX_FRAMES}; lower --fps"
        )
    url = f"data:video/jpeg;base64,{','.join(map(encode, video.jpegs))}"
    return [{"type": "video_url", "video_url": {"url": url}}]


def _mp4_url(video: Video, encode: Encode) -> Parts:
    url = f"data:video/mp4;base64,{encode(slideshow(video))}"
    return [{"type": "video_url", "video_url": {"url": url}}]


def _mp4_file(video: Video, encode: Encode) -> Parts:
    return _file("clip.mp4", f"data:video/mp4;base64,{encode(slideshow(video))}")


def _input_audio(audio: Audio, encode: Encode) -> Parts:
    return [{"type": "input_audio", "input_audio": {"data": encode(audio.wav()), "format": "wav"}}]


def _audio_uri(audio: Audio, encode: Encode) -> Parts:
    return _input_audio(audio, lambda wav: f"data:;base64,{encode(wav)}")


def _wav_file(audio: Audio, encode: Encode) -> Parts:
    return _file("query.wav", f"data:audio/wav;base64,{encode(audio.wav())}")


def _file(name: str, data: str) -> Parts:
    return [{"type": "file", "file": {"filename": name, "file_data": data}}]


@dataclass(frozen=True)
class Dialect:
    url: str | None
    """Where the server is without --base-url. One that is not local needs a key."""
    key_variable: str
    video: Callable[[Video, Encode], Parts]
    audio: Callable[[Audio, Encode], Parts] = _input_audio
    text_fields: dict[str, Any] = field(default_factory=dict)
    speech_fields: dict[str, Any] | None = None
    """What asks for a spoken reply; None where the server gives none."""
    note: str | None = None
    launch: str | None = None
    """The server's command, with $model, $fps and $video to fill in."""
    url_variable: str = ""
    root: str = ""
    """Where the API is on the host, if users cannot be expected to give that."""

    @property
    def sends_images(self) -> bool:
        return self.video is _images

    @property
    def sends_mp4(self) -> bool:
        return self.video in (_mp4_url, _mp4_file)


_OPENAI_SPEECH = {"modalities": ["text", "audio"], "audio": {"voice": VOICE, "format": "wav"}}
_AS_MP4 = "Video went as a silent MP4 of the sampled frames, which the provider samples again."
# Without the interleaving flag, some templates move the spoken query out of its tags.
_VLLM_FLAGS = "--host 127.0.0.1 --port 8000 --interleave-mm-strings --media-io-kwargs $video"

DIALECTS = {
    "openai": Dialect(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        _images,
        speech_fields=_OPENAI_SPEECH,
        note=AS_IMAGES,
        url_variable="OPENAI_BASE_URL",
    ),
    "azure": Dialect(
        None,
        "AZURE_OPENAI_API_KEY",
        _images,
        speech_fields=_OPENAI_SPEECH,
        note=AS_IMAGES,
        url_variable="AZURE_OPENAI_ENDPOINT",
        root="/openai/v1",
    ),
    "openrouter": Dialect(
        "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", _images, note=AS_IMAGES
    ),
    "dashscope": Dialect(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "DASHSCOPE_API_KEY",
        _image_list,
        _audio_uri,
        speech_fields={
            "modalities": ["text", "audio"],
            "audio": {"voice": "Ethan", "format": "wav"},
        },
    ),
    "vllm": Dialect(
        "http://127.0.0.1:8000/v1",
        "VLLM_API_KEY",
        _frame_list,
        launch=f"vllm serve $model {_VLLM_FLAGS}",
    ),
    "vllm-omni": Dialect(
        "http://127.0.0.1:8000/v1",
        "VLLM_API_KEY",
        _frame_list,
        text_fields={"modalities": ["text"]},
        speech_fields={"modalities": ["text", "audio"]},
        note="vLLM-Omni's deployment file sets the decoding, which may not be the model's own.",
        launch=f"vllm serve $model --omni {_VLLM_FLAGS}",
    ),
    # Its own video input samples again, at 4 frames a second.
    "llamacpp": Dialect(
        "http://127.0.0.1:8080/v1",
        "LLAMA_API_KEY",
        _images,
        note=AS_IMAGES,
        launch="llama-server -hf $model --host 127.0.0.1 --port 8080 --jinja --ctx-size 32768",
    ),
    "meta": Dialect("https://api.meta.ai/v1", "MODEL_API_KEY", _mp4_url, note=_AS_MP4),
    "vercel": Dialect(
        "https://ai-gateway.vercel.sh/v1", "AI_GATEWAY_API_KEY", _mp4_file, _wav_file, note=_AS_MP4
    ),
}


def launch_command(spec: str, preset: Preset | None, fps: float) -> str | None:
    """The command that starts a server for `spec`, so that it takes our frames as they are."""
    provider, _, model = spec.partition("/")
    launch = DIALECTS[provider].launch if provider in DIALECTS else None
    if launch is None:
        return None
    words = launch.split()
    if preset and provider.startswith("vllm"):
        words += preset.serve_flags + (preset.speech_serve_flags if provider == "vllm-omni" else [])
    rate = int(fps) if fps == int(fps) else fps
    values = {"model": model, "fps": rate, "video": json.dumps({"video": {"fps": rate}})}
    return shlex.join(Template(word).safe_substitute(values) for word in words)
