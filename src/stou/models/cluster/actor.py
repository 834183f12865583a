"""What runs on a Ray node: one copy of a model. No method is async, so they run in turn."""

import asyncio
import os
import platform
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from stou.errors import StouError
from stou.models.cluster.pool import LostError
from stou.models.interface import (
    CallError,
    FatalError,
    Model,
    ModelOptions,
    RejectedError,
    Reply,
    Request,
    TransientError,
)
from stou.models.plugin.model import OverrunError
from stou.models.registry import open_model
from stou.secrets import redact
from stou.version import __version__

_Result = TypeVar("_Result")

# The actor reports back at least this often, so that the driver can add calls to its batch.
EXCHANGE_EVERY_S = 0.25


class StouActor:
    """Failures are returned, since Ray would wrap a raised one in its own type and a traceback."""

    _model: Model

    def __init__(self) -> None:
        # A model's locks and subprocesses belong to the loop that first used them.
        self._loop = asyncio.new_event_loop()
        self._calls: dict[int, asyncio.Task[Reply]] = {}

    def hello(self) -> tuple[str, str]:
        """The version of stou and the node's name. Every version must keep this as it is."""
        return __version__, platform.node()

    def open(self, spec: str, options: ModelOptions, folder: str) -> dict[str, Any] | Exception:
        def identity() -> dict[str, Any]:
            self._model = open_model(spec, options)
            self._model.verify()
            return self._model.info.identity

        # Relative paths then mean what they do to the driver, on a node that has its folder.
        with suppress(OSError):
            os.chdir(folder)
        return _or_failure(identity)

    def load(self) -> Exception | None:
        return _or_failure(self._model.load)

    def exchange(self, new: dict[int, Request]) -> dict[int, Reply | Exception] | LostError:
        calls = self._calls
        for number, request in new.items():
            calls[number] = self._loop.create_task(self._model.ask(request))
        self._loop.run_until_complete(
            asyncio.wait(
                calls.values(), timeout=EXCHANGE_EVERY_S, return_when=asyncio.FIRST_COMPLETED
            )
        )
        ended = [number for number, call in calls.items() if call.done()]
        for number in ended:
            # A stuck function ends a run in one process, but a replica can be replaced.
            if isinstance(error := calls[number].exception(), OverrunError):
                return LostError(f"{error}; if the model is just slow, raise --timeout")
        return {number: _or_failure(calls.pop(number).result) for number in ended}

    def close(self) -> Exception | None:
        return _or_failure(lambda: self._loop.run_until_complete(self._model.close()))


def _or_failure(work: Callable[[], _Result]) -> _Result | Exception:
    """Errors are made anew, because a back end's own subclass may not survive pickling."""
    try:
        return work()
    except TransientError as error:
        return TransientError(
            redact(str(error)),
            retry_after_s=error.retry_after_s,
            rate_limited=error.rate_limited,
            unreachable=error.unreachable,
        )
    except CallError as error:
        kind = RejectedError if isinstance(error, RejectedError) else CallError
        return kind(redact(str(error)))
    except StouError as error:
        return FatalError(redact(str(error)))
    except Exception as error:
        return FatalError(redact(f"The model failed with {type(error).__name__}: {error}"))
