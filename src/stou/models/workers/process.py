"""A worker's process, and the Python environment that it runs in."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from stou.errors import StouError
from stou.models.workers.sources import Checkout, System
from stou.secrets import redact

_PASSED = re.compile(
    r"PATH|HOME|USER|LANG|TMPDIR|LD_LIBRARY_PATH|XDG_CACHE_HOME"
    r"|(LC|CUDA|NVIDIA|PYTORCH|TORCH|TRITON|OMP|MKL)_\w+"
)
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")
_START = Path(__file__).with_name("inside") / "start.py"
_POLL_S = 0.1
_KEPT_BYTES = 16_384
_SHOWN_LINES = 12
_SHOWN_CHARS = 1500


def requirements(system: System) -> Path:
    return Path(__file__).with_name("requirements") / f"{system.name}.txt"


def setup_commands(system: System) -> list[str]:
    python = default_python(system)
    commands = [
        f"python3.10 -m venv {python.parents[1]}",
        f"{python} -m pip install -r {shlex.quote(str(requirements(system)))}",
    ]
    if system.flash_attn:
        commands.append(
            f"{python} -m pip install --no-build-isolation flash-attn=={system.flash_attn}"
        )
    if system.checkout:
        commands += clone_commands(system.checkout, python)
    return commands


def default_python(system: System) -> Path:
    return Path(f".venv-{system.name}", "bin", "python")


def checkout_folder(checkout: Checkout, python: Path) -> Path:
    """In the environment's own folder, beside `bin`."""
    return python.parent.parent / checkout.name


def clone_commands(checkout: Checkout, python: Path) -> list[str]:
    folder = shlex.quote(str(checkout_folder(checkout, python)))
    return [f"git clone {checkout.url} {folder}", f"git -C {folder} checkout {checkout.commit}"]


def variables(device: str) -> dict[str, str]:
    """Only what a GPU job needs. API keys are left out, and so is the path to our packages."""
    passed = {
        name: value
        for name, value in os.environ.items()
        if _PASSED.fullmatch(name) and not _SECRET.search(name)
    }
    return {**passed, "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": _gpu(device)}


def _gpu(device: str) -> str:
    """The systems' code says plain "cuda" throughout, so the worker is shown just one GPU."""
    wanted = re.fullmatch(r"auto|cuda(?::(\d+))?", device)
    if wanted is None:
        raise StouError(
            f"--device {device} cannot run a worker/ model, whose code needs an NVIDIA GPU. "
            "Choose auto, cuda or cuda:N."
        )
    index = int(wanted[1] or 0)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return str(index)
    gpus = [gpu.strip() for gpu in visible.split(",") if gpu.strip()]
    if index >= len(gpus):
        raise StouError(
            f"--device {device} is not among CUDA_VISIBLE_DEVICES={visible}. Change either one."
        )
    return gpus[index]


class LostError(Exception):
    """The worker died, hung or was given up on. It has been stopped."""


class Worker:
    """Messages are lines of JSON on a socket pair, which nothing that a library prints can reach.

    Not for use from two threads at once.
    """

    def __init__(self, python: Path, variables: dict[str, str]) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="stou-worker-"))
        self._channel, channel = socket.socketpair()
        # The system closes our end however we exit, and the worker's watchdog waits for that.
        self._watchdog_socket, watchdog_socket = socket.socketpair()
        self._output = b""
        self._stopped = False
        handed = (channel.fileno(), watchdog_socket.fileno())
        try:
            with channel, watchdog_socket:
                self._process = subprocess.Popen(
                    [python, "-I", "-B", "-u", "-X", "utf8", _START, *map(str, handed)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    cwd=self.scratch,
                    env={**variables, "STOU_WORKER_SCRATCH": str(self.scratch)},
                    pass_fds=handed,
                    start_new_session=True,
                )
        except OSError as error:
            self._release()
            raise LostError(f"{python} cannot be run ({error.strerror})") from None
        self._output_reader = threading.Thread(target=self._keep_output, daemon=True)
        self._output_reader.start()

    @property
    def alive(self) -> bool:
        return not self._stopped and self._process.poll() is None

    def exchange(
        self, message: dict[str, Any], timeout_s: float, abandoned: threading.Event
    ) -> dict[str, Any]:
        """Unless it answers, the worker is stopped: a late answer would pass for the next one."""
        try:
            return self._send_and_receive(
                json.dumps(message).encode() + b"\n", timeout_s, abandoned
            )
        except BaseException as error:
            self.stop()
            if isinstance(error, LostError):
                raise LostError(f"{error}{self.last_output()}") from None
            raise

    def stop(self) -> None:
        if self._stopped:
            return
        self._stopped = True
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        # A process that is stuck in a GPU's driver cannot be waited for.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(30)
        self._output_reader.join(2)
        self._release()

    def last_output(self) -> str:
        self._output_reader.join(0.3)  # an answer can overtake what was printed before it
        lines = redact(self._output.decode(errors="replace")).strip().splitlines()
        tail = "\n".join(f"    {line}" for line in lines[-_SHOWN_LINES:])[-_SHOWN_CHARS:]
        return f". Its last output:\n{tail}" if tail else ""

    def _send_and_receive(
        self, line: bytes, timeout_s: float, abandoned: threading.Event
    ) -> dict[str, Any]:
        deadline = time.monotonic() + timeout_s
        self._channel.settimeout(_POLL_S)
        received = b""
        while not received.endswith(b"\n"):
            if abandoned.is_set():
                raise LostError("the call was cancelled")
            if time.monotonic() > deadline:
                raise LostError(f"the worker gave no answer within {timeout_s:g} s")
            try:
                if line:
                    line = line[self._channel.send(line) :]
                    continue
                chunk = self._channel.recv(2**16)
            except TimeoutError:
                # A child of the worker may hold the socket open after the worker's death.
                if self.alive:
                    continue
                chunk = b""
            except OSError:
                chunk = b""
            if not chunk:
                raise LostError(self._ending())
            received += chunk
        answer: dict[str, Any] = json.loads(received)
        return answer

    def _ending(self) -> str:
        try:
            code = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return "the worker stopped listening"
        if code == -signal.SIGKILL:
            return "the worker was killed, perhaps for lack of memory"
        return f"the worker ended with {f'signal {-code}' if code < 0 else f'exit code {code}'}"

    def _keep_output(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            while chunk := os.read(output.fileno(), 2**16):
                self._output = (self._output + chunk)[-_KEPT_BYTES:]

    def _release(self) -> None:
        self._channel.close()
        self._watchdog_socket.close()
        shutil.rmtree(self.scratch, ignore_errors=True)
