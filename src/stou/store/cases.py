"""What a judge, or a person, is shown of a stored answer."""

from dataclasses import replace

from stou.files import digest
from stou.models.interface import ModelInfo, Reply
from stou.protocol.judge import Case
from stou.protocol.rules import Basis, Outcome, triage
from stou.store.records import Item
from stou.store.store import Store
from stou.taxonomy import Task


def transcript_key(transcriber: ModelInfo, reply: Reply) -> str:
    return digest([transcriber.identity, reply.speech_sha256])


def as_heard(store: Store, transcriber: ModelInfo | None, reply: Reply) -> Reply | None:
    """The reply as the judge is to get it, or None while its speech has no stored transcript."""
    if reply.speech_sha256 is None:
        return reply
    heard = store.answer(transcript_key(transcriber, reply)) if transcriber else None
    return heard and replace(reply, text=heard.text)


def prepare_case(store: Store, item: Item, task: Task, reply: Reply) -> tuple[Outcome, Case | None]:
    description = item.instance.description
    described = store.answer(item.description_key) if item.description_key else None
    if described:
        description = described.text or None
    outcome, case = triage(task, reply, item.instance, description)
    if case and task is Task.REPLY and item.description_key and not described:
        return replace(outcome, basis=Basis.DESCRIBER_FAILED), None
    return outcome, case
