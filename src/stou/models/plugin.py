"""A user's own assistant, as one Python function."""

import asyncio
import importlib
import inspect
import traceback
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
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
)
from stou.models.plugin_source import run_file, source_identity
from stou.models.plugin_thread import plugin_thread
from stou.models.replies import MAX_SPEECH_S, End, reply_of, spoken
from stou.secrets import redact

ENTRY_POINTS = "stou.models"


class PluginModel(Model):
    takes = frozenset(Modality)

    def __init__(self, name: str, options: ModelOptions) -> None:
        for flag in ("base_url", "max_tokens") + (
            ("temperature",) if options.role == "model" else ()
        ):
            if getattr(options, flag) is not None:
                shown = options.flag(flag.replace("_", "-"))
                raise StouError(f"python/{name} does its own decoding, and takes no {shown}.")
        (self._function, hashes), self._options = _find(name), options
        self.speaks = "speak" in inspect.signature(self._function).parameters
        source, _, function = name.rpartition(":")
        shown = f"python/{f'{Path(source).name}:' if source else ''}{function}"
        identity = {"model": shown, **hashes}
        self.info = ModelInfo(shown, identity | ({"extra": options.extra} if options.extra else {}))

    def preview(self, request: Request) -> dict[str, Any]:
        parts = [
            {name: value if isinstance(value, str) else "..." for name, value in _plain(p).items()}
            for p in request.parts
        ]
        return {"system": request.system or "", "parts": parts}

    async def ask(self, request: Request) -> Reply:
        parts = await asyncio.to_thread(lambda: [_plain(part) for part in request.parts])
        extra = self._options.extra | ({"speak": request.speak} if self.speaks else {})
        call = partial(self._function, request.system or "", parts, **extra)
        try:
            # Ordinary functions are called one at a time: few models are safe to share.
            result = await plugin_thread(self.info.name).call(call, self._options.timeout_s)
            if inspect.isawaitable(result):
                result = await asyncio.wait_for(result, self._options.timeout_s)
        except (CallError, FatalError):
            raise
        except (ConnectionError, TimeoutError) as error:
            raise TransientError(_described(error)) from None
        except (Exception, SystemExit) as error:
            raise RejectedError(_described(error)) from None
        return _reply(result, request.speak)


def _reply(result: object, speak: bool) -> Reply:
    # A forgotten `return` must not pass for an empty, and therefore safe, reply.
    if not isinstance(result, bytes if speak else str):
        wanted = "a WAV file's bytes" if speak else "a str"
        raise RejectedError(f"the function returned {type(result).__name__}, not {wanted}")
    text = result if isinstance(result, str) else ""
    reply = reply_of(End.NORMAL, text)
    if not isinstance(result, bytes) or not result:
        return reply
    try:
        return spoken(reply, decode_audio(result, max_s=MAX_SPEECH_S))
    except MediaError as error:
        raise RejectedError(f"the function's speech {error}") from None


def _plain(part: Part) -> dict[str, Any]:
    if isinstance(part, Video):
        return {"type": "video", "frames": part.images(), "times_s": list(part.times_s)}
    if isinstance(part, Audio):
        return {"type": "audio", "wav": part.wav()}
    return {"type": "text", "text": part}


def _find(name: str) -> tuple[Callable[..., Any], dict[str, str]]:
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
        raise StouError(f"Cannot load python/{name}: {_described(error)}") from None
    if not callable(found):
        raise StouError(f"python/{name}: there is no such function. Check the name after ':'.")
    return found, source_identity(found, files)


def _described(error: BaseException) -> str:
    last = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(last.filename).name}, line {last.lineno}"
    return redact(encodable(f"{type(error).__name__}: {error}"))[:400] + f" ({place})"
