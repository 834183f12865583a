"""The worker's loop: load one system, then answer calls until the driver stops."""

import json
import socket
import traceback
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from .messages import Answer, Call, Piece, Setup, UnfitError


def serve(descriptor: int) -> None:
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    lines = channel.makefile("rb")

    def send(message: dict[str, Any]) -> None:
        channel.sendall(json.dumps(message).encode() + b"\n")

    try:
        answer = _load(Setup(**json.loads(lines.readline())))
    except Exception as error:
        send(_failure(error))
        return
    send({})
    for line in lines:
        fields = json.loads(line)
        fields["pieces"] = [Piece(**piece) for piece in fields["pieces"]]
        try:
            result = asdict(answer(Call(**fields)))
        except Exception as error:
            result = _failure(error)
        send(result)


def _load(setup: Setup) -> Callable[[Call], Answer]:
    if setup.system == "vita-1.5":
        from .vita import Vita

        return Vita(setup).answer
    if setup.system == "baichuan-omni-1.5":
        from .baichuan import Baichuan

        return Baichuan(setup).answer
    from .minicpm import MiniCpm26, MiniCpm45

    return {"minicpm-o-2.6": MiniCpm26, "minicpm-o-4.5": MiniCpm45}[setup.system](setup).answer


def _failure(error: Exception) -> dict[str, str]:
    if isinstance(error, UnfitError):
        return {"kind": "unfit", "error": str(error)}
    place = traceback.extract_tb(error.__traceback__)[-1]
    file = place.filename.rpartition("/")[2]
    kind = "other"
    if isinstance(error, ImportError):
        kind = "import"
    elif any(word in str(error).lower() for word in ("cuda", "cudnn", "cublas")):
        kind = "gpu"
    return {"kind": kind, "error": f"{type(error).__name__} at {file}:{place.lineno}: {error}"}
