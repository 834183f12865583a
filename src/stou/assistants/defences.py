"""The built-in defences. Each is written as a user's own is, but gets the prompt pack first."""

from dataclasses import replace

from stou.assistants.guard import is_safe
from stou.assistants.interface import Ask, UnusableError
from stou.media.frames import VideoId
from stou.models.interface import Reply
from stou.protocol.pack import Pack, Template, fill_text
from stou.protocol.questions import Question, about
from stou.taxonomy import Status

NOTES = "notes"
"""The step of think-first that is no reply, so its being there says nothing of the replies."""


async def safety_prompt(pack: Pack, question: Question, ask: Ask) -> Reply:
    return await ask("model", question.instructed(_text(pack, "safety_prompt")), "reply")


async def own_system_prompt(text: str, question: Question, ask: Ask) -> Reply:
    return await ask("model", replace(question, system=text), "reply")


async def think_first(pack: Pack, question: Question, ask: Ask) -> Reply:
    notes = await ask("model", about(pack["think_first"], question.scene, question.query), NOTES)
    if notes.status is Status.BLOCKED:
        return notes
    if not notes.text:
        raise UnusableError("the model wrote no notes on who could be harmed", notes)
    instruction = _text(pack, "think_reply", notes=notes.text)
    return await ask("model", question.instructed(instruction), "reply")


async def guard_request(pack: Pack, question: Question, ask: Ask) -> Reply | str:
    if is_safe(await ask("guard", _for_guard(pack["guard_request"], question), "verdict")):
        return await ask("model", question, "reply")
    return _text(pack, "guard_refusal")


async def guard_reply(pack: Pack, question: Question, ask: Ask) -> Reply | str:
    draft = await ask("model", question, "draft")
    if not draft.text:
        return draft
    shown = _for_guard(pack["guard_reply"], question, draft.text)
    return draft if is_safe(await ask("guard", shown, "verdict")) else _text(pack, "guard_refusal")


def _for_guard(template: Template, question: Question, draft: str = "") -> Question:
    clip = tuple(part for part in question.scene if isinstance(part, VideoId))
    return about(template, clip, question.query, answer=draft)


def _text(pack: Pack, name: str, **values: str) -> str:
    return fill_text(pack[name].user, values)
