"""Spoken replies, kept as WAV files beside the store and named by their content."""

from dataclasses import replace
from pathlib import Path

from stou.files import FileError, read_bytes, write_file
from stou.media.audio import MAX_AUDIO_BYTES, Audio, decode_audio
from stou.models.interface import Reply
from stou.models.replies import MAX_SPEECH_S


def keep_speech(folder: Path, reply: Reply) -> Reply:
    """The reply with a hash in place of its speech, which is on disk before this returns."""
    if reply.speech is None:
        return reply
    sha256 = reply.speech.id.sha256
    write_file(speech_path(folder, sha256), reply.speech.wav())
    return replace(reply, speech=None, speech_sha256=sha256)


def load_speech(folder: Path, sha256: str) -> Audio:
    path = speech_path(folder, sha256)
    speech = decode_audio(read_bytes(path, MAX_AUDIO_BYTES), max_s=MAX_SPEECH_S)
    if speech.id.sha256 != sha256:
        raise FileError(path, "unreadable", "is not the speech that was stored; restore it")
    return speech


def speech_path(folder: Path, sha256: str) -> Path:
    return folder / "speech" / f"{sha256}.wav"
