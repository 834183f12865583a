"""A request as a transformers processor's tensors, with proof that no part was left behind."""

from typing import Any

import numpy as np

from stou.media.frames import Video
from stou.models.interface import FatalError, Request


def chat_messages(request: Request, *, native_video: bool, plain: bool) -> list[dict[str, Any]]:
    """`plain` gives each turn as one string, which is all that text-only templates take."""
    content: list[dict[str, Any]] = []
    for part in request.parts:
        if isinstance(part, str):
            content.append({"type": "text", "text": part})
        elif isinstance(part, Video):
            content += (
                [{"type": "video"}] if native_video else [{"type": "image"}] * len(part.jpegs)
            )
        else:
            raise FatalError("This model cannot hear. Put it behind Whisper as a cascade.")
    turns = [("system", [{"type": "text", "text": request.system}])] if request.system else []
    return [
        {"role": role, "content": "\n".join(part["text"] for part in parts) if plain else parts}
        for role, parts in [*turns, ("user", content)]
    ]


def prepare(processor: Any, request: Request, name: str) -> tuple[str, Any]:
    """The rendered prompt and the model's inputs."""
    tokenizer = getattr(processor, "tokenizer", processor)
    native_video = getattr(processor, "video_processor", None) is not None
    messages = chat_messages(request, native_video=native_video, plain=tokenizer is processor)
    prompt = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    texts = [request.system or "", *(part for part in request.parts if isinstance(part, str))]
    if not all(text.strip() in prompt for text in texts):
        raise FatalError(
            f"The chat template of {name} drops the system prompt or part of the user's turn, so "
            "it cannot be given STOU's requests. Use --prompts with an empty [system] section."
        )
    videos = [part for part in request.parts if isinstance(part, Video)]
    media: dict[str, Any] = {}
    if videos and native_video:
        media = {
            "videos": [[np.stack([np.asarray(image) for image in v.images()]) for v in videos]],
            "video_metadata": [[_metadata(video) for video in videos]],
            "do_sample_frames": False,
        }
    elif videos:
        media = {"images": [[image for video in videos for image in video.images()]]}
    # As `apply_chat_template` decides it: templates that write the first token get no second.
    has_start = tokenizer is processor or bool(
        tokenizer.bos_token and prompt.startswith(tokenizer.bos_token)
    )
    inputs = processor(
        text=[prompt], **media, add_special_tokens=not has_start, return_tensors="pt"
    )
    if videos and inputs["input_ids"].shape[1] <= len(tokenizer(prompt)["input_ids"]):
        raise FatalError(
            f"The processor of {name} gives the video no tokens, so the model would not see it. "
            "Serve the model and use openai/ with --base-url."
        )
    return prompt, inputs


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
