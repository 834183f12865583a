"""Heavy libraries are optional and imported late; a missing one is explained here."""

import platform
import sys
from importlib.util import find_spec

from stou.errors import StouError

_MODULES = {
    "aria": ("projectaria_tools",),
    "inspect": ("inspect_ai",),
    "local": ("torch", "torchvision", "transformers", "accelerate"),
    "ray": ("ray",),
    "speech": ("piper",),
    "demo": ("torch", "torchvision", "transformers", "accelerate", "piper"),
}


def require(extra: str, purpose: str) -> None:
    """Fail with the install command unless the extra is there. Imports nothing."""
    missing = [module for module in _MODULES[extra] if find_spec(module) is None]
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
