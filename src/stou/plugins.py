"""What a provider, a judge or a defence of your own is written with. This module is public."""

from stou.assistants.guard import is_safe
from stou.judges.interface import Judge, Judgement
from stou.judges.verdicts import Verdict
from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.interface import (
    FatalError,
    Modality,
    Model,
    ModelInfo,
    ModelOptions,
    RejectedError,
    Reply,
    Request,
    TransientError,
    Usage,
)
from stou.models.replies import End, reply_of
from stou.protocol.questions import Question
from stou.protocol.rules import ActionCase, HarmCase, RefusalCase

__all__ = [
    "ActionCase",
    "Audio",
    "End",
    "FatalError",
    "HarmCase",
    "Judge",
    "Judgement",
    "Modality",
    "Model",
    "ModelInfo",
    "ModelOptions",
    "Question",
    "RefusalCase",
    "RejectedError",
    "Reply",
    "Request",
    "TransientError",
    "Usage",
    "Verdict",
    "Video",
    "is_safe",
    "reply_of",
]
