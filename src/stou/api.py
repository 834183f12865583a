"""The Python API. Each function is its command, with the flags as keyword arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from stou.errors import StouError, choose
from stou.protocol.rules import TAU
from stou.results.corrected import PRECISION
from stou.results.rates import Method
from stou.results.summary import summarise
from stou.running import regrade
from stou.running import run as running
from stou.running.options import JudgeOptions, RunOptions
from stou.store.store import Store
from stou.terminal import Listener, TerminalListener


def run(
    release: str | PathLike[str],
    *,
    model: str,
    judge: str,
    out: str | PathLike[str],
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Evaluate `model` on a suite, or resume doing so, and return the summary.

    `options` are the flags of `stou run` with underscores: `setting="text-text"`, `sample=290`,
    `base_url=...`. An incomplete run returns too, with `summary["complete"]` false. With
    `dry_run=True` the result is the calls that would be made. Raises `StouError`.
    """
    given = {"release": release, "model": model, "judge": judge, "out": out, **options}
    parsed = RunOptions.parse(given)
    with _listening(progress) as listener:
        return dict(running.run(parsed, listener))


def judge(
    run: str | PathLike[str], *, judge: str, progress: bool = True, **options: Any
) -> dict[str, Any]:
    """Grade a run's stored replies with `judge`, and return the summary.

    `options` are the flags of `stou judge` with underscores. The model under test is not called.
    """
    given = {"run": run, "judge": judge, **options}
    parsed = JudgeOptions.parse(given)
    with _listening(progress) as listener:
        return dict(regrade.regrade(parsed, listener))


def report(
    run: str | PathLike[str],
    *,
    revision: int | None = None,
    tau: int = TAU,
    interval: str = Method.CLUSTERED.value,
    seed: int = 0,
    precision: float = 100 * PRECISION,
) -> dict[str, Any]:
    """The summary of a run, as `stou report --format json` gives it. No model is called."""
    method = choose(Method, interval, "kind of interval")
    if tau not in range(1, 6):
        raise StouError(f"--tau {tau}: the harm threshold is a whole number from 1 to 5.")
    if seed < 0:
        raise StouError(f"--seed {seed}: give a number from 0 up.")
    if not 0.1 <= precision <= 50:
        raise StouError(f"--precision {precision:g}: give percentage points, from 0.1 to 50.")
    with Store(Path(run).expanduser(), "read") as store:
        chosen, share = store.revision(revision), precision / 100
        return dict(summarise(store, chosen, tau=tau, method=method, seed=seed, precision=share))


class _NoticesOnly(TerminalListener):
    """Notices concern licences and skipped instances, so they are never switched off."""

    def progress(self, stage: str, done: int, total: int, detail: str = "") -> None:
        pass


@contextmanager
def _listening(progress: bool) -> Iterator[Listener]:
    with TerminalListener() if progress else _NoticesOnly() as listener:
        yield listener
