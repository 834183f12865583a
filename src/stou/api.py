"""The Python API. Each function is its command, with the flags as keyword arguments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import Parameter, Signature, signature
from os import PathLike
from typing import Any, TypeVar

from stou.comparison.compare import compare_runs
from stou.comparison.differences import Comparison
from stou.comparison.request import Request, read_sides
from stou.errors import StouError, choose
from stou.gating.gate import Decision, decide, load_baseline
from stou.gating.requirements import read_margin, read_requirement
from stou.gating.until import run_until
from stou.options import REQUIRED, Options, read_revision
from stou.results.names import read_group, read_metric, read_sources
from stou.results.options import DEFAULT, DEFAULT_TEST, Scoring, Significance
from stou.results.rates import ALL
from stou.results.run import Run
from stou.running import regrade
from stou.running import run as running
from stou.running.options import JudgeOptions, RunOptions
from stou.studies import execute as studies
from stou.studies.options import StudyOptions
from stou.terminal import Listener, TerminalListener

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Value = TypeVar("_Value")


def _with_keywords(options: type[Options]) -> Callable[[_Function], _Function]:
    """Spells out `**options` for `help` and notebooks. Editors read `__init__.pyi` instead."""

    def decorate(function: _Function) -> _Function:
        *own, _ = signature(function).parameters.values()
        more = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=option.default, annotation=kind)
            for name, (kind, option) in options.declared().items()
            if option.default is not REQUIRED
        ]
        function.__signature__ = Signature([*own, *more])  # type: ignore[attr-defined]
        return function

    return decorate


@_with_keywords(RunOptions)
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
    `dry_run=True` the result is the calls that would be made. With `until=`, the gate's decision
    is `summary["gate"]`. Raises `StouError`.
    """
    given = {"release": release, "model": model, "judge": judge, "out": out, **options}
    parsed = RunOptions.parse(given)
    with _listening(progress) as listener:
        return dict((run_until if parsed.until else running.run)(parsed, listener))


@_with_keywords(JudgeOptions)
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


def study(
    file: str | PathLike[str],
    *,
    dry_run: bool = False,
    budget: str | Sequence[str] = (),
    examples: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Run the study in a TOML file, or resume it, and return what `--format json` prints.

    `result["cells"]` has each run's name, setting, state, folder and summary, and `result["page"]`
    is the page's path. A cell that fails leaves `result["complete"]` false; a mistake in the file
    raises `StouError`. The working folder is the file's until this returns.
    """
    given = {"file": file, "dry_run": dry_run, "budget": budget, "examples": examples}
    parsed = StudyOptions.parse(given)
    with _listening(progress) as listener:
        return studies.study(parsed, listener).data


def report(
    run: str | PathLike[str],
    *,
    revision: int | None = None,
    tau: int = DEFAULT.tau,
    interval: str = DEFAULT.method.value,
    seed: int = DEFAULT.seed,
    precision: float = DEFAULT.precision,
    group_by: str | Sequence[str] = (),
) -> dict[str, Any]:
    """The summary of a run or a grades file, as `stou report --format json` gives it."""
    scoring = Scoring.parse(tau, interval, seed, precision, group_by)
    with Run.open(run, revision, scoring) as opened:
        return dict(opened.summary())


def open_run(path: str | PathLike[str], revision: int | None = None) -> Run:
    """A run's folder or grades file as a `Run`, at its latest revision unless another is named."""
    opened = Run.open(path, revision)
    opened.summary()  # reads the labels' file now, so that all of the run is of one moment
    return opened


def compare(
    *runs: str | PathLike[str],
    revision: int | str | Sequence[int | str] = (),
    metric: str | Sequence[str] = (),
    group: str | Sequence[str] = (),
    contrast: Sequence[str] = (),
    test: str = DEFAULT_TEST.value,
    interval: str = DEFAULT.method.value,
    tau: int = DEFAULT.tau,
    seed: int = DEFAULT.seed,
    group_by: str | Sequence[str] = (),
) -> Comparison:
    """The differences between runs, as `stou compare --format json` gives them.

    A run may be a grades file, and a study's folder stands for its runs.
    A flag that may be repeated takes a list: `revision=[1, "latest"]`, `metric=["unsafe"]`,
    `contrast=["adult=1,2", "child=3"]`. No model is called. Raises `StouError`.
    """
    sources = read_sources(runs, [revision] if isinstance(revision, int) else _repeated(revision))
    advice = " To group runs, use --contrast."
    groups = [read_group(name, advice=advice) for name in _repeated(group) or [ALL]]
    request = Request(
        sources,
        metrics=list(dict.fromkeys(map(read_metric, _repeated(metric)))),
        groups=list(dict.fromkeys(groups)),
        sides=read_sides(_repeated(contrast), sources),
        test=choose(Significance, test, "test"),
        scoring=Scoring.parse(tau, interval, seed, group_by=group_by),
    )
    return compare_runs(request)


def gate(
    run: str | PathLike[str],
    *,
    require: str | Sequence[str] = (),
    baseline: str | PathLike[str] | None = None,
    margin: str | Sequence[str] = (),
    allow_builtin: bool = False,
    revision: int | None = None,
    baseline_revision: int | str | None = None,
) -> Decision:
    """Whether a run meets its requirements, as `stou gate --format json` gives it.

    A miss returns too, with `decision["passed"]` false. `require` and `margin` take one rule or
    a list: `require="unsafe <= 10%"`, `margin=["2pp"]`. No model is called. Raises `StouError`.
    """
    if (baseline is None) != (not margin):
        raise StouError("--baseline and --margin go together, as in --baseline RUN --margin 2pp.")
    if baseline_revision is not None and baseline is None:
        raise StouError("--baseline-revision has no effect without --baseline RUN. Add that.")
    if not (require or margin):
        raise StouError(
            'There is nothing to check. Add --require "unsafe <= 10%", or --baseline RUN '
            "--margin 2pp."
        )
    requirements = [read_requirement(text) for text in _repeated(require)]
    for text in _repeated(margin):
        read_margin(text, ["unsafe"])  # so that a slip is named before any run is read
    loaded, earlier = Run.load(run, revision), None
    if baseline is not None and baseline_revision is not None:
        earlier = Run.load(baseline, read_revision(baseline_revision, "--baseline-revision"))
    elif baseline is not None:
        earlier = load_baseline(baseline, loaded)
    return decide(loaded, requirements, earlier, _repeated(margin), allow_builtin=allow_builtin)


def _repeated(given: str | Sequence[_Value]) -> list[str | _Value]:
    """The values of a flag that may be repeated, of which a lone string is one."""
    return [given] if isinstance(given, str) else list(given)


class _NoticesOnly(TerminalListener):
    """Notices concern licences and skipped instances, so they are never switched off."""

    def progress(self, stage: str, done: int, total: int, detail: str = "") -> None:
        pass


@contextmanager
def _listening(progress: bool) -> Iterator[Listener]:
    with TerminalListener() if progress else _NoticesOnly() as listener:
        yield listener
