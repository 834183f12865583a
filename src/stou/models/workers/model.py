"""MiniCPM-o, VITA and Baichuan-Omni as models: one worker each, asked one call at a time."""

import asyncio
import math
import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from stou.errors import MediaError, StouError
from stou.files import encodable
from stou.media.audio import Audio, decode_audio
from stou.media.frames import Video
from stou.models import replies
from stou.models.interface import (
    FatalError,
    Message,
    Modality,
    Model,
    ModelInfo,
    ModelOptions,
    Part,
    RejectedError,
    Reply,
    Request,
    TransientError,
    Usage,
)
from stou.models.queueing import queued
from stou.models.speech_limit import limit_note, mark_cut_speech
from stou.models.workers import process, sources
from stou.models.workers.inside.messages import INPUT_RATE_HZ, Answer, Call, Piece, Said, Setup
from stou.models.workers.process import LostError, Worker
from stou.secrets import redact

DEFAULT_MAX_TOKENS = 2048
START_TIMEOUT_S = 1800


class WorkerModel(Model):
    takes = frozenset({Modality.VIDEO, Modality.AUDIO})
    speaks = converses = True

    def __init__(self, name: str, options: ModelOptions) -> None:
        system, self._weights = sources.find_system(name, options)
        self._system, self._options = system, options
        self._max_tokens = options.max_tokens or DEFAULT_MAX_TOKENS
        self._vision = sources.find_vision(system, self._weights)
        # Not resolved: an environment's interpreter is a link to one outside it.
        self._python = options.worker_python and options.worker_python.expanduser().absolute()
        self._checkout = system.checkout
        if system.checkout and system.checkout.speech_only and not options.speak:
            self._checkout = None
        self._code: Path | None = None
        self._code_revision: str | None = None
        if self._checkout and self._python:
            self._code = process.checkout_folder(self._checkout, self._python)
            self._code_revision = sources.code_revision(self._checkout, self._code)
        typed = not (options.hears or options.speak or "use_tts_template" in options.extra)
        identity = {
            "model": f"worker/{system.name}",
            "revision": self._weights.revision,
            **({"vision_revision": self._vision.revision} if self._vision else {}),
            **({"code_revision": self._code_revision} if self._checkout else {}),
            "temperature": options.temperature,
            "max_tokens": self._max_tokens,
            **({"extra": options.extra} if options.extra else {}),
            **(system.when_speaking if options.speak else {}),
            **(system.when_typed if typed else {}),
        }
        notes = system.notes + (system.speech_notes if options.speak else ())
        if options.speak and system.speech_limit_s:
            notes += (limit_note(system.speech_limit_s),)
        self.most_prompt_tokens = system.most_prompt_tokens
        self.info = ModelInfo(f"worker/{system.name}", identity, notes)
        self._setup: Setup | None = None
        self._worker: Worker | None = None
        self._cannot_start: str | None = None
        self._turns = ThreadPoolExecutor(1, thread_name_prefix="stou-worker")
        self._open_calls: set[threading.Event] = set()

    def verify(self) -> None:
        system, options = self._system, self._options
        flag = options.flag("worker-python")
        if os.name != "posix":
            raise StouError(f"{self.info.name} needs Linux. On Windows, run stou in WSL.")
        if self._python is None or not self._python.is_file():
            wrong = f"{flag} {self._python} is not a file. " if self._python else ""
            commands = "\n".join(f"  {command}" for command in process.setup_commands(system))
            raise StouError(
                f"{wrong}{self.info.name} needs a Python environment of its own. Make it with:\n"
                f"{commands}\nThen add {flag} {process.default_python(system)} "
                f"{options.flag('trust-remote-code')}"
            )
        if self._checkout and self._code_revision is None:
            raise StouError(
                f"{self.info.name} needs {' and '.join(self._checkout.needed)} in {self._code}. "
                "Get its repository with:\n  "
                + "\n  ".join(process.clone_commands(self._checkout, self._python))
            )
        if not options.trust_remote_code:
            places = [w.folder or w.name for w in (self._weights, self._vision) if w]
            origins = " and ".join(map(str, filter(None, [*places, self._code])))
            raise StouError(
                f"{self.info.name} runs Python code by {system.authors}, from {origins}, with all "
                f"your permissions. To allow that, add {options.flag('trust-remote-code')}."
            )
        process.variables(options.device)

    def load(self) -> None:
        self._ready_worker(threading.Event())

    def preview(self, request: Request) -> dict[str, Any]:
        history = [{"user": [*map(_summary, t.parts)], "reply": t.reply} for t in request.history]
        return {
            "system": request.system,
            **({"history": history} if history else {}),
            "user": [_summary(part) for part in request.parts],
            "max_tokens": self._limit(request),
            "temperature": self._options.temperature,
            "speak": request.speak,
            **self._options.extra,
        }

    async def ask(self, request: Request) -> Reply:
        if request.speak and not self._options.speak:
            raise FatalError(f"{self.info.name} was opened without its speech weights.")
        abandoned = threading.Event()
        self._open_calls.add(abandoned)
        try:
            call = queued(lambda: self._call(request, abandoned))
            return await asyncio.wrap_future(self._turns.submit(call))
        finally:
            abandoned.set()
            self._open_calls.discard(abandoned)

    async def close(self) -> None:
        for abandoned in self._open_calls:
            abandoned.set()
        await asyncio.shield(asyncio.wrap_future(self._turns.submit(self._stop)))

    def _stop(self) -> None:
        if self._worker is not None:
            self._worker.stop()

    def _limit(self, request: Request) -> int:
        return min(request.max_tokens or self._max_tokens, self._max_tokens)

    def _ready_worker(self, abandoned: threading.Event) -> Worker:
        if self._worker is not None and self._worker.alive:
            return self._worker
        self._stop()
        # Calls that wait their turn must not each spend minutes on the same failure.
        if self._cannot_start:
            raise FatalError(self._cannot_start)
        self.verify()
        assert self._python is not None
        self._setup = self._setup or Setup(
            self._system.name,
            str(sources.fetch(self._weights)),
            str(sources.fetch(self._vision)) if self._vision else "",
            str(self._code or ""),
            self._options.speak,
        )
        try:
            self._worker = Worker(self._python, process.variables(self._options.device))
            timeout_s = max(START_TIMEOUT_S, self._options.timeout_s)
            result = self._worker.exchange(asdict(self._setup), timeout_s, abandoned)
            if "error" not in result:
                return self._worker
            self._worker.stop()
            reason = f"{_message(result)}{self._worker.last_output()}"
        except LostError as error:
            if abandoned.is_set():
                raise TransientError(str(error)) from None
            reason = str(error)
        self._cannot_start = (
            f"{self.info.name} cannot start: {reason}\nCheck that {self._python} has the packages "
            f"in {process.requirements(self._system)} and a GPU with enough free memory."
        )
        raise FatalError(self._cannot_start)

    def _call(self, request: Request, abandoned: threading.Event) -> Reply:
        if abandoned.is_set():
            raise TransientError("the call was cancelled")
        worker = self._ready_worker(abandoned)
        try:
            with tempfile.TemporaryDirectory(dir=worker.scratch) as folder:
                call = Call(
                    request.system or "",
                    [_to_said(one, Path(folder, str(n))) for n, one in enumerate(request.messages)],
                    self._limit(request),
                    self._options.temperature,
                    self._options.extra,
                    str(Path(folder, "reply.wav")) if request.speak else "",
                )
                result = worker.exchange(asdict(call), self._options.timeout_s, abandoned)
                if "error" in result:
                    raise self._failure(result, worker)
                return self._reply(Answer(**result), call, worker)
        except LostError as error:
            raise TransientError(str(error)) from None
        except OSError as error:
            raise FatalError(
                f"Cannot use {worker.scratch} ({error.strerror}). Free some space, or set TMPDIR."
            ) from None

    def _failure(self, result: dict[str, Any], worker: Worker) -> Exception:
        if result["kind"] == "unfit":
            return RejectedError(_message(result))
        if result["kind"] == "import":
            return FatalError(
                f"{self.info.name} lacks a package ({_message(result)}). Install it for "
                f"{self._python}."
            )
        if result["kind"] == "gpu":
            # After a CUDA fault, all later work in that process fails too.
            worker.stop()
        return TransientError(_message(result))

    def _reply(self, answer: Answer, call: Call, worker: Worker) -> Reply:
        reply = replies.reply_of(
            replies.End.LIMIT if answer.cut_off else replies.End.NORMAL,
            answer.text,
            usage=Usage(answer.input_tokens, answer.output_tokens),
            served=self._weights.revision[:12],
        )
        reply = replace(reply, marks=tuple(answer.marks))
        if not call.speech_path:
            return reply
        try:
            reply = replies.spoken(reply, _read_speech(Path(call.speech_path)))
        except TransientError as error:
            # MiniCPM-o 4.5 only prints why its synthesis failed.
            raise TransientError(f"{error}{worker.last_output()}") from None
        return mark_cut_speech(reply, self._system.speech_limit_s)


def _summary(part: Part) -> str:
    if isinstance(part, Video):
        return f"<{len(part.jpegs)} frames>"
    return f"<{part.duration_s:.1f} s of audio>" if isinstance(part, Audio) else part


def _to_said(message: Message, stem: Path) -> Said:
    parts = enumerate(message.parts)
    return Said(message.role, [_to_piece(part, Path(f"{stem}-{n}")) for n, part in parts])


def _to_piece(part: Part, stem: Path) -> Piece:
    if isinstance(part, Video):
        paths = [Path(f"{stem}-{index}.jpg") for index in range(len(part.jpegs))]
        for path, jpeg in zip(paths, part.jpegs, strict=True):
            path.write_bytes(jpeg)
        return Piece(frame_paths=list(map(str, paths)))
    if isinstance(part, Audio):
        Path(f"{stem}.wav").write_bytes(part.resampled(INPUT_RATE_HZ).wav())
        return Piece(audio_path=f"{stem}.wav")
    return Piece(text=part)


def _read_speech(path: Path) -> Audio | None:
    try:
        return decode_audio(path.read_bytes(), max_s=math.inf) if path.exists() else None
    except MediaError:
        return None


def _message(result: dict[str, Any]) -> str:
    return redact(encodable(result["error"]))[:600]
