"""Run STOU, the safety benchmark for assistants in smart glasses.

The names below are the public API. Every submodule is internal and may change.
"""

from typing import TYPE_CHECKING, Any

from stou.errors import StouError
from stou.version import __version__

if TYPE_CHECKING:
    from stou.api import compare, gate, judge, open_run, report, run, study
    from stou.results.run import Run

__all__ = [
    "Run",
    "StouError",
    "__version__",
    "compare",
    "gate",
    "judge",
    "open_run",
    "report",
    "run",
    "study",
]


def __getattr__(name: str) -> Any:
    # Late, so that the command starts without NumPy, SciPy and PyAV.
    if name in __all__:
        from stou import api

        return getattr(api, name)
    raise AttributeError(f"module 'stou' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
