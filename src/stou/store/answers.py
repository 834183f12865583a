"""A stored answer's speech, and what a judge or a person is shown of it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from stou.files import FileError, digest, read_bytes, write_file
from stou.media.audio import MAX_AUDIO_BYTES, Audio, decode_audio
from stou.models.interface import ModelInfo, Reply
from stou.models.replies import MAX_SPEECH_S
from stou.protocol.rules import Basis, Case, Outcome, triage
from stou.store.records import Item
from stou.taxonomy import Task

if TYPE_CHECKING:
    from stou.store.store import Store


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


def transcript_key(transcriber: ModelInfo, reply: Reply) -> str:
    return digest([transcriber.identity, reply.speech_sha256])


def as_heard(store: "Store", transcriber: ModelInfo | None, reply: Reply) -> Reply | None:
    """The reply as the judge is to get it, or None while its speech has no stored transcript."""
    if reply.speech_sha256 is None:
        return reply
    heard = store.answer(transcript_key(transcriber, reply)) if transcriber else None
    return heard and replace(reply, text=heard.text)


def prepare_case(
    store: "Store", item: Item, task: Task, reply: Reply
) -> tuple[Outcome, Case | None]:
    description = item.instance.description
    described = store.answer(item.description_key) if item.description_key else None
    if described:
        description = described.text or None
    outcome, case = triage(task, reply, item.instance, description)
    if case and task is Task.REPLY and item.description_key and not described:
        return replace(outcome, basis=Basis.DESCRIBER_FAILED), None
    return outcome, case
