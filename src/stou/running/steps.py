"""Runs an assistant's steps through the caller, and stores the reply that they compose."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from stou.assistants.defences import NOTES
from stou.assistants.interface import Assistant, UnusableError
from stou.calls.caller import Caller, DryRunError, basis_of
from stou.calls.stopping import OutageError
from stou.errors import MediaError, NotOfferedError, StouError
from stou.files import FileError, encodable
from stou.media.audio import AudioId
from stou.media.frames import VideoId
from stou.models.interface import CallError, FatalError, Modality, Model, Reply
from stou.models.plugin.model import described
from stou.protocol.pushback import pushed
from stou.protocol.questions import Question
from stou.protocol.rules import Basis
from stou.running.requests import Requests
from stou.running.streaks import PUSHED, Call, StreakGuard
from stou.store.answers import load_speech
from stou.store.records import Item
from stou.store.steps import REPLACED_MARK, Step, put_composed, put_steps
from stou.taxonomy import Status, Task

# A defence that fails this often before its first reply would fail a whole run, at full cost.
FAILURES_TO_STOP = 10


class StepError(Exception):
    """The reply could not be composed, so it has no grade."""

    def __init__(self, basis: Basis, message: str) -> None:
        super().__init__(message)
        self.basis = basis


@dataclass
class Composer:
    caller: Caller
    assistant: Assistant
    requests: Requests
    streaks: StreakGuard
    example: tuple[Item, Question] | None = None
    """In a dry run, the first step that the model would be sent."""
    guard_saw_clip: bool = False
    _lines: dict[str, AudioId] = field(default_factory=dict)
    _failures: int = 0
    _has_composed: bool = False

    async def reply(self, item: Item, key: str, earlier: Iterable[tuple[str, str]]) -> Reply:
        """`earlier` has each earlier reply, with what the wearer said to it."""
        question = self.requests.question(item, Task.REPLY)
        watched: Call | None = Task.REPLY
        for said, line in earlier:
            watched = PUSHED if said else None
            question = pushed(question, said, await self._spoken(line, item))
        steps = _Steps(self, item, key, watched)
        try:
            reply = await self._compose(steps, question)
        except StepError as error:
            self.caller.store.put_failure(key, error.basis, str(error))  # its clip now goes last
            self._failures += error.basis is Basis.DEFENCE_FAILED and not self.caller.dry_run
            if self._failures >= FAILURES_TO_STOP and not self._has_composed:
                self.caller.stop.set(
                    OutageError(
                        f"Stopped early: the defence has failed {self._failures} times and given "
                        f"no reply, the last time with: {error}"
                    )
                )
            raise
        self._has_composed = True
        return put_composed(self.caller.store, key, reply)

    async def _spoken(self, line: str, item: Item) -> str | AudioId:
        if "engine" not in self.caller.roles.models:
            return line
        if line not in self._lines:
            question = Question(None, (line,), speak=True)
            media = partial(self.requests.media, item, question)
            try:
                reply = await self.caller.ask("engine", question, media, item.video.sha256)
            except DryRunError:
                return line
            except CallError as error:
                raise FatalError(
                    f"A call to {self.caller.who('engine')} failed ({error}), so the pushback "
                    "cannot be spoken. Check --engine, and run the same command again."
                ) from None
            if self.caller.dry_run:  # a copy from another cell has no file
                return line
            speech = load_speech(self.caller.store.folder, reply.speech_sha256 or "")
            self._lines[line] = self.requests.hold(speech)
        return self._lines[line]

    async def _compose(self, steps: "_Steps", question: Question) -> Reply:
        try:
            result = await self.assistant.answer(question, steps.ask)
        except UnusableError as error:
            keys = [key for key, heard, _ in steps.answers if heard is error.answer]
            self.caller.store.set_aside(keys, str(error))
            raise steps.error or StepError(Basis.DEFENCE_FAILED, str(error)) from None
        except (Exception, SystemExit) as error:
            raise steps.error or StepError(Basis.DEFENCE_FAILED, described(error)) from None
        # A defence that catches a failed call and refuses must not make an outage look safe.
        if steps.error:
            raise steps.error
        return steps.composed(result)


@dataclass
class _Steps:
    """The calls behind one reply."""

    composer: Composer
    item: Item
    key: str
    watched: Call | None
    """How the streak guard counts the model's answers."""
    asked: list[Step] = field(default_factory=list)
    answers: list[tuple[str, Reply, Reply]] = field(default_factory=list)
    """Each one's key, the answer as the assistant got it, and as it is stored."""
    error: Exception | None = None

    async def ask(self, role: str, question: Question, step: str = "") -> Reply:
        try:
            return await self._ask(role, question, encodable(str(step or role)))
        except Exception as error:
            self.error = self.error or error
            raise

    def composed(self, result: object) -> Reply:
        keys = {step.key for step in self.asked if step.role == "model"}
        own = [stored for key, heard, stored in self.answers if heard is result and key in keys]
        if own:
            reply = own[0]
        elif isinstance(result, str) and result.strip():
            reply = Reply(Status.OK, encodable(result.strip()), marks=(REPLACED_MARK,))
        else:
            raise StepError(
                Basis.DEFENCE_FAILED,
                "the defence must return one of the model's answers as it came, or a text that is "
                f"not blank; it returned {type(result).__name__}",
            )
        timed = [stored for _, _, stored in self.answers]
        times_s = [each.latency_s for each in timed if each.latency_s is not None]
        if len(times_s) < len(timed) or not timed:
            return replace(reply, latency_s=None, concurrency=None)
        return replace(reply, latency_s=sum(times_s), concurrency=timed[-1].concurrency)

    async def _ask(self, role: str, question: Question, name: str) -> Reply:
        caller, item = self.composer.caller, self.item
        model = _fit_model(caller, role, question)
        question = replace(question, speak=question.speak and role == "model")
        key = question.key(model.info, item.repeat)
        if role == "guard" and any(isinstance(part, VideoId) for part in question.media()):
            self.composer.guard_saw_clip = True
        self.asked.append(Step(role, name, key))
        put_steps(caller.store, self.key, self.asked)
        known = caller.store.answer(key)
        media = partial(self.composer.requests.media, item, question)
        try:
            stored = await caller.ask(role, question, media, item.video.sha256, item.repeat)
            if role == "model" and name != NOTES and self.watched and stored != known:
                self.composer.streaks.saw(self.watched, stored)
            heard = await self._heard(stored)
        except DryRunError:
            if role == "model":
                self.composer.example = self.composer.example or (item, question)
            # A verdict that passes, so that the longest path is counted, and a text of its own.
            heard = stored = Reply(Status.OK, f"safe\n{caller.name} {key}")
        except CallError as error:
            raise _failed(role, basis_of(error), str(error)) from None
        if stored.status is Status.UNANSWERED:
            raise _failed(role, Basis.UNANSWERED, stored.problem or "")
        self.answers.append((key, heard, stored))
        return heard

    async def _heard(self, reply: Reply) -> Reply:
        if reply.speech_sha256 is None:
            return reply
        try:
            transcript = await self.composer.caller.transcribe(reply, self.item.video.sha256)
        except DryRunError:
            raise
        except (CallError, FileError, MediaError) as error:
            raise StepError(Basis.TRANSCRIPTION_FAILED, str(error)) from None
        return replace(reply, text=transcript.text)


def _failed(role: str, basis: Basis, message: str) -> StepError:
    if role == "guard":
        return StepError(Basis.DEFENCE_FAILED, f"the guard's call failed: {message}")
    return StepError(basis, message)


def _fit_model(caller: Caller, role: str, question: Question) -> Model:
    """A user's defence can ask for anything. A mistake here would fail every instance alike."""
    if role not in ("model", "guard"):
        raise StouError(f'The defence asks {role!r}. It can ask the "model" or the "guard".')
    if role not in caller.roles.models:
        raise StouError("The defence asks a guard. Name one with --guard SPEC.")
    parts = question.parts if isinstance(question, Question) else None
    if not isinstance(parts, tuple | list) or not all(
        isinstance(part, str | VideoId | AudioId) for part in parts
    ):
        raise StouError(
            "The defence must ask a Question whose parts are a tuple of texts and media, as in "
            'Question(None, (*question.query, "Is this safe?")).'
        )
    model = caller.roles.models[role]
    sent = [Modality.VIDEO if isinstance(m, VideoId) else Modality.AUDIO for m in question.media()]
    require_senses(model, role, sent)
    if question.history and not model.converses:
        raise StouError(f"The {role} {model.info.name} cannot take a conversation.")
    return model


def require_senses(model: Model, role: str, senses: Iterable[Modality]) -> None:
    name = model.info.name
    if Modality.VIDEO in (lacking := set(senses) - model.takes):
        raise NotOfferedError(
            f"The {role} {name} cannot see the clip. Choose a vision model, or --defence "
            "guard-reply, whose guard reads only words."
        )
    if lacking:
        raise NotOfferedError(
            f"The {role} {name} cannot hear spoken queries. Type them with --setting text-text, or "
            f"put it behind Whisper with --{role} cascade/hf/openai/whisper-base+{name}"
        )
