"""Heavy libraries are optional and imported late; a missing one is explained here."""

from importlib.util import find_spec

from stou.errors import StouError

_MODULES = {
    "local": ("torch", "torchvision", "transformers", "accelerate"),
    "speech": ("piper",),
    "demo": ("torch", "torchvision", "transformers", "accelerate", "piper"),
}


def require(extra: str, purpose: str) -> None:
    """Fail with the install command unless the extra is there. Imports nothing."""
    missing = [module for module in _MODULES[extra] if find_spec(module) is None]
    if missing:
        raise StouError(
            f"{purpose} needs the '{extra}' extra (missing: {', '.join(missing)}). "
            f'In the environment that holds stou, run: python -m pip install "stou[{extra}]"'
        )
