"""Errors meant for users: each message names the place and the fix, and needs no traceback."""

import platform
import sys
from collections.abc import Iterable
from enum import StrEnum
from importlib.util import find_spec
from typing import TypeVar

_Choice = TypeVar("_Choice", bound=StrEnum)


class StouError(Exception):
    """Bad input or set-up. The command prints the message and exits with code 2."""


class NotOfferedError(StouError):
    """The model cannot do the setting. To a study, that is no failure."""


class MediaError(StouError):
    """One video or audio file cannot be used. The message leaves naming the file to the caller."""


def choose(options: type[_Choice], value: str, what: str) -> _Choice:
    """The member that `value` names, in any letter case."""
    for option in options:
        if option.value.lower() == value.strip().lower():
            return option
    raise StouError(f"{value!r} is not a {what}. Choose from: {', '.join(options)}.")


def bullets(lines: Iterable[object], most: int = 20) -> str:
    """An indented list for a message, cut short so that the advice after it stays in view."""
    shown = [f"  - {line}" for line in lines]
    if len(shown) > most:
        shown[most:] = [f"  ... and {len(shown) - most:,} more"]
    return "\n".join(shown)


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


_EXTRA_MODULES = {
    "anthropic": ("anthropic",),
    "aria": ("projectaria_tools",),
    "bedrock": ("botocore",),
    "inspect": ("inspect_ai",),
    "local": ("torch", "torchvision", "transformers", "accelerate"),
    "pandas": ("pandas",),
    "ray": ("ray",),
    "remote": ("botocore", "zstandard"),
    "speech": ("piper",),
    "demo": ("torch", "torchvision", "transformers", "accelerate", "piper"),
}


def require(extra: str, purpose: str) -> None:
    """Fail with the install command unless the extra is there. Imports nothing."""
    missing = [module for module in _EXTRA_MODULES[extra] if find_spec(module) is None]
    if missing and extra == "aria" and not _aria_has_wheel():
        raise StouError(
            f"{purpose} needs projectaria-tools, which is built only for Python up to 3.12 on "
            f"Linux and on Apple-silicon macOS 14 or later; this is Python "
            f"{platform.python_version()} on {platform.system()} {platform.machine()}. Cut those "
            'clips in such an environment (on Windows, in WSL) with "stou[aria]" installed, and '
            "copy the clips folder here."
        )
    if missing:
        raise StouError(
            f"{purpose} needs the '{extra}' extra (missing: {', '.join(missing)}). "
            f'In the environment that holds stou, run: python -m pip install "stou[{extra}]"'
        )


def _aria_has_wheel() -> bool:
    system = platform.system()
    supported = system == "Linux" or (system == "Darwin" and platform.machine() == "arm64")
    return supported and sys.version_info < (3, 13)
