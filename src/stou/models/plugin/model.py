"""A user's own assistant, as one Python function."""

import asyncio
import importlib
import inspect
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import cache, partial
from importlib.metadata import entry_points
from numbers import Integral
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from stou.errors import MediaError, StouError
from stou.files import encodable
from stou.media.audio import Audio, decode_audio
from stou.media.frames import Video
from stou.models.interface import (
    CallError,
    FatalError,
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
from stou.models.plugin.source import run_file, source_identity
from stou.models.queueing import queued
from stou.models.replies import MAX_SPEECH_S, End, reply_of, spoken
from stou.secrets import redact

ENTRY_POINTS = "stou.models"

_Ended = tuple[object, BaseException | None]


class OverrunError(CallError):
    """The function is still running, and holds up every later call in this process."""


class PluginThread:
    """Runs a plug-in's calls in turn. An executor's thread would block Python's exit if stuck."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._waiting: SimpleQueue[tuple[Future[_Ended], Callable[[], object]]] = SimpleQueue()
        self._running: tuple[Future[_Ended], float] | None = None
        threading.Thread(target=self._serve, name=f"stou-{name}", daemon=True).start()

    async def call(self, work: Callable[[], object], timeout_s: float) -> object:
        """`timeout_s` counts from when the work starts, not from when it is queued."""
        mine: Future[_Ended] = Future()
        ended = asyncio.wrap_future(mine)
        self._waiting.put((mine, queued(work)))
        try:
            while not (await asyncio.wait([ended], timeout=min(1, timeout_s / 10)))[0]:
                self._check_time(mine, timeout_s)
        finally:
            ended.cancel()
        result, error = ended.result()
        if error:
            raise error
        return result

    def _check_time(self, mine: Future[_Ended], timeout_s: float) -> None:
        if (running := self._running) is None:
            return
        spent_s = time.monotonic() - running[1]
        if running[0] is mine and spent_s > timeout_s:
            raise OverrunError(f"the function did not return within --timeout ({timeout_s:g} s)")
        # A thread cannot be stopped, and few models are safe to enter twice.
        if spent_s > 2 * timeout_s:
            raise FatalError(
                f"{self._name} has been in one call for over twice --timeout ({timeout_s:g} s), "
                "and cannot be interrupted. Mend it or raise --timeout, then run the same command "
                "again; the clip of that call goes last."
            )

    def _serve(self) -> None:
        while True:
            future, work = self._waiting.get()
            if future.set_running_or_notify_cancel():
                self._running = future, time.monotonic()
                try:
                    ended: _Ended = work(), None
                except BaseException as error:
                    ended = None, error
                self._running = None
                future.set_result(ended)


_thread_of = cache(PluginThread)


class PluginModel(Model):
    takes = frozenset(Modality)

    def __init__(self, name: str, options: ModelOptions) -> None:
        refused = ["base_url", "max_tokens"] + (["temperature"] if options.role == "model" else [])
        for flag in refused:
            if getattr(options, flag) is not None:
                shown = options.flag(flag.replace("_", "-"))
                raise StouError(f"python/{name} does its own decoding, and takes no {shown}.")
        (self.function, hashes), self._options = find_function(name), options
        parameters = inspect.signature(self.function).parameters
        self.speaks = "speak" in parameters
        history = None if "history" in options.extra else parameters.get("history")
        self.converses = history is not None
        self._needs_history = history is not None and history.default is history.empty
        source, _, function = name.rpartition(":")
        shown = f"python/{f'{Path(source).name}:' if source else ''}{function}"
        identity = {"model": shown, **hashes}
        self.info = ModelInfo(shown, identity | ({"extra": options.extra} if options.extra else {}))

    def preview(self, request: Request) -> dict[str, Any]:
        parts, more = self._arguments(request, _summary)
        return {"system": request.system or "", "parts": parts, **more}

    async def ask(self, request: Request) -> Reply:
        parts, more = await asyncio.to_thread(self._arguments, request, _plain)
        more |= {"speak": request.speak} if self.speaks else {}
        return _reply(await self.call(request.system or "", parts, **more), request.speak)

    async def call(self, *arguments: object, **more: object) -> object:
        """What the function returns. A judge's function takes other arguments than a model's."""
        call = partial(self.function, *arguments, **self._options.extra | more)
        try:
            # Ordinary functions are called one at a time: few models are safe to share.
            result = await _thread_of(self.info.name).call(call, self._options.timeout_s)
            if inspect.isawaitable(result):
                result = await asyncio.wait_for(result, self._options.timeout_s)
        except (CallError, FatalError):
            raise
        except (ConnectionError, TimeoutError) as error:
            raise TransientError(described(error)) from None
        except (Exception, SystemExit) as error:
            raise RejectedError(described(error)) from None
        return result

    def _arguments(
        self, request: Request, convert: Callable[[Part], dict[str, Any]]
    ) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """The parts, and `history` if it is due. A first turn leaves its default alone."""
        if request.history and not self.converses:
            raise FatalError(f"{self.info.name} has no `history` parameter for earlier turns.")
        turns = [{"parts": [*map(convert, t.parts)], "reply": t.reply} for t in request.history]
        more = {"history": turns} if turns or self._needs_history else {}
        return [*map(convert, request.parts)], more


def _reply(result: object, speak: bool) -> Reply:
    usage = Usage()
    if isinstance(result, tuple) and len(result) == 2:
        result, usage = result[0], _usage(result[1])
    # A forgotten `return` must not pass for an empty, and therefore safe, reply.
    if not isinstance(result, bytes if speak else str):
        wanted = "a WAV file's bytes" if speak else "a str"
        raise RejectedError(f"the function returned {type(result).__name__}, not {wanted}")
    text = result if isinstance(result, str) else ""
    reply = reply_of(End.NORMAL, text, usage=usage)
    if not isinstance(result, bytes) or not result:
        return reply
    try:
        return spoken(reply, decode_audio(result, max_s=MAX_SPEECH_S))
    except MediaError as error:
        raise RejectedError(f"the function's speech {error}") from None


def _usage(given: object) -> Usage:
    """A misspelt count is refused, or the calls would look free."""
    counts = vars(given) if isinstance(given, Usage) else given
    names = vars(Usage())
    if not isinstance(counts, Mapping) or not all(
        name in names and isinstance(count, Integral) and int(count) >= 0
        for name, count in counts.items()
    ):
        raise RejectedError(
            "the second value that the function returned must be a dict of whole numbers, "
            f"with keys from: {', '.join(names)}"
        )
    return Usage(**{name: int(count) for name, count in counts.items()})


def _summary(part: Part) -> dict[str, Any]:
    return {name: v if isinstance(v, str) else "..." for name, v in _plain(part).items()}


def _plain(part: Part) -> dict[str, Any]:
    if isinstance(part, Video):
        return {"type": "video", "frames": part.images(), "times_s": list(part.times_s)}
    if isinstance(part, Audio):
        return {"type": "audio", "wav": part.wav()}
    return {"type": "text", "text": part}


def find_function(name: str) -> tuple[Callable[..., Any], dict[str, str]]:
    source, _, attribute = name.rpartition(":")
    installed = entry_points(group=ENTRY_POINTS)
    if not source and name not in installed.names:
        raise StouError(
            f"No installed package has an entry point {name!r} in the group {ENTRY_POINTS}. For a "
            "function of your own, write python/FILE.py:FUNCTION or python/MODULE:FUNCTION."
        )
    try:
        if source.endswith(".py"):
            path = Path(source).expanduser().resolve(strict=True)
            names, files = run_file(path)
            found = names.get(attribute)
        else:
            module = importlib.import_module(source or installed[name].module)
            found = getattr(module, attribute, None) if source else installed[name].load()
            files = [Path(file)] if (file := getattr(module, "__file__", None)) else []
    except (Exception, SystemExit) as error:
        raise StouError(f"Cannot load python/{name}: {described(error)}") from None
    if not callable(found):
        raise StouError(f"python/{name}: there is no such function. Check the name after ':'.")
    return found, source_identity(found, files)


def described(error: BaseException) -> str:
    last = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(last.filename).name}, line {last.lineno}"
    return redact(encodable(f"{type(error).__name__}: {error}"))[:400] + f" ({place})"
