"""A worker's own Python environment: how it is made, and what it is told of ours."""

import os
import re
import shlex
from pathlib import Path

from stou.errors import StouError
from stou.models.workers.systems import Checkout, System

_PASSED = re.compile(
    r"PATH|HOME|USER|LANG|TMPDIR|LD_LIBRARY_PATH|XDG_CACHE_HOME"
    r"|(LC|CUDA|NVIDIA|PYTORCH|TORCH|TRITON|OMP|MKL)_\w+"
)
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")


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
        commands.append(clone_command(system.checkout, python))
    return commands


def default_python(system: System) -> Path:
    return Path(f".venv-{system.name}", "bin", "python")


def checkout_folder(checkout: Checkout, python: Path) -> Path:
    """In the environment's own folder, beside `bin`."""
    return python.parent.parent / checkout.name


def clone_command(checkout: Checkout, python: Path) -> str:
    return f"git clone {checkout.url} {shlex.quote(str(checkout_folder(checkout, python)))}"


def variables(device: str) -> dict[str, str]:
    """Only what a GPU job needs. Keys stay behind, and so does the path to our own packages."""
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
