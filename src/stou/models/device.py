"""Where local models compute, and the thread that they take turns on."""

import asyncio
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from stou.errors import StouError
from stou.models.interface import CallError, FatalError, RejectedError

_Result = TypeVar("_Result")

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
    """Only CUDA has a type for it: torch on other devices, and ONNX Runtime, just say so."""
    if isinstance(error, StouError | CallError):
        return False
    said = f"{type(error).__name__} {error}"
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(said))


async def on_device(device: str, work: Callable[[], _Result]) -> _Result:
    """Two models computing at once on one device only slow each other down, so they queue."""
    return await asyncio.get_running_loop().run_in_executor(device_thread(device), work)


@cache
def device_thread(device: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix=f"stou-{device}")


@contextmanager
def loading(name: str) -> Iterator[None]:
    """transformers fails in many ways on a checkpoint that it cannot use; none needs a trace."""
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
