"""Where local models compute: the device, its one thread, and batching of concurrent calls."""

import asyncio
import re
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from stou.errors import StouError
from stou.models.interface import CallError, FatalError, RejectedError
from stou.models.queueing import queued

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# A batch waits this long, since concurrent calls arrive over a few turns of the event loop.
GATHER_S = 0.005

_NO_MEMORY = re.compile(
    r"out ?of ?memory|(can't|cannot|failed to) allocate|not enough memory|bad.alloc|alloc_failed",
    re.IGNORECASE,
)


def pick_device(wanted: str) -> str:
    import torch

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = [*(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    present += [*(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    if wanted == "auto":
        return present[0]
    if wanted not in present:
        raise StouError(f"--device {wanted} is not here. Choose from: auto, {', '.join(present)}.")
    return wanted


def pick_dtype(device: str) -> Any:
    """Half precision is slow on most CPUs; GPUs get the checkpoint's own."""
    import torch

    return torch.float32 if device == "cpu" else "auto"


def release_memory(device: str) -> None:
    """Hands a freed model's memory back, for the next model or another process."""
    if device == "cpu":
        return
    import torch

    if device.startswith("cuda"):
        torch.cuda.empty_cache()
    elif device == "mps":
        torch.mps.empty_cache()


def free_bytes(device: str) -> int:
    import psutil  # type: ignore[import-untyped]
    import torch

    if device.startswith("cuda"):
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + unused)
    if device == "mps":
        return int(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    free = int(psutil.virtual_memory().available)
    # A container is killed at its own limit, however much the machine has left.
    with suppress(OSError, ValueError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_bytes())
        return min(free, limit - int(psutil.Process().memory_info().rss))
    return free


def call_failure(error: Exception) -> Exception:
    """Whatever a model raises, for a prompt too long, say, fails that call alone."""
    if isinstance(error, StouError | CallError):
        return error
    return RejectedError(f"{type(error).__name__}: {str(error)[:400]}")


def is_out_of_memory(error: BaseException) -> bool:
    """By its message too: torch on a CPU or MPS, and ONNX Runtime, have no type for it."""
    if isinstance(error, StouError | CallError):
        return False
    said = f"{type(error).__name__} {error}"
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(said))


async def on_device(device: str, work: Callable[[], _Result]) -> _Result:
    """Two models computing at once on one device only slow each other down, so they queue."""
    return await asyncio.get_running_loop().run_in_executor(device_thread(device), queued(work))


@cache
def device_thread(device: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix=f"stou-{device}")


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turns whatever transformers raises for an unusable checkpoint into a `FatalError`."""
    try:
        yield
    except StouError:
        raise
    except Exception as error:
        reason = re.sub(r"\s+", " ", str(error)).strip()[:400]
        raise FatalError(
            f"Cannot load {name} with transformers ({type(error).__name__}: {reason}). Check that "
            "it has safetensors weights, needs no remote code and fits in memory, or serve it and "
            "use openai/ with --base-url."
        ) from None


def resolve_future(future: Future[_Result], outcome: _Result | Exception) -> None:
    """Sets its result or exception, unless it was cancelled."""
    if not future.set_running_or_notify_cancel():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


@dataclass(eq=False)
class _Entry(Generic[_Item, _Result]):
    item: _Item
    group: Hashable
    result: Future[_Result] = field(default_factory=Future)


class Batcher(Generic[_Item, _Result]):
    """`run` gets up to `limit` items of one `key`, on the device's thread, and returns a result
    for each, in order. It must be safe to repeat: a batch that raises is run again in parts, so
    that only the caller of a bad item gets the exception."""

    def __init__(
        self,
        run: Callable[[list[_Item]], Sequence[_Result]],
        *,
        limit: int,
        device: str = "cpu",
        key: Callable[[_Item], Hashable] = lambda _: None,
    ) -> None:
        self.limit = limit
        """Halves whenever a batch runs out of memory."""
        self._run, self._device, self._key = run, device, key
        self._lock = threading.Lock()
        self._waiting: list[_Entry[_Item, _Result]] = []

    async def submit(self, item: _Item) -> _Result:
        """A cancelled item is left out, or if its batch has begun, its result is dropped."""
        entry: _Entry[_Item, _Result] = _Entry(item, self._key(item))
        with self._lock:
            self._waiting.append(entry)
        try:
            try:
                await asyncio.sleep(GATHER_S)
            finally:
                # One job for each item, cancelled or not, so that none can be left waiting.
                device_thread(self._device).submit(self._run_next_batch)
            return await asyncio.wrap_future(entry.result)
        finally:
            entry.result.cancel()

    def _run_next_batch(self) -> None:
        batch: list[_Entry[_Item, _Result]] = []
        with self._lock:
            waiting, self._waiting = self._waiting, []
            for entry in waiting:
                if batch and (len(batch) >= self.limit or entry.group != batch[0].group):
                    self._waiting.append(entry)
                elif entry.result.set_running_or_notify_cancel():
                    batch.append(entry)
        if batch:
            limit = self.limit
            if not self._run_or_split(batch):
                self.limit = limit  # one oversized item says nothing about the size of batches

    def _run_or_split(self, batch: list[_Entry[_Item, _Result]]) -> bool:
        """Whether each item fitted in memory, if only alone."""
        try:
            pairs = list(zip(batch, self._run([entry.item for entry in batch]), strict=True))
        except Exception as error:
            out_of_memory = is_out_of_memory(error)
            if len(batch) == 1:
                batch[0].result.set_exception(error)
                return not out_of_memory
        else:
            for entry, result in pairs:
                entry.result.set_result(result)
            return True
        # Outside the `except` block, since the exception holds on to the failed batch's tensors.
        half = (len(batch) + 1) // 2
        if out_of_memory:
            self.limit = min(self.limit, half)
            release_memory(self._device)
        fitted = True
        while batch:
            size = min(half, self.limit)
            fitted &= self._run_or_split(batch[:size])
            batch = batch[size:]
        return fitted
