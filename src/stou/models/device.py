"""Where local models compute, and the thread that they take turns on."""

import asyncio
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from stou.errors import StouError
from stou.models.interface import FatalError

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


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has a type for it: torch on other devices, and ONNX Runtime, just say so."""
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
