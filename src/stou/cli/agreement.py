from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from stou.cli import options as shared
from stou.cli.results import INCOMPLETE, Format, FormatOption, checked_output, results_only
from stou.errors import StouError
from stou.files import to_json, write_file
from stou.terminal import TerminalListener, inert, show

_FOR_ALL = {"paths", "self_test", "output", "seed", "same_model"}
_FOR_RUNS = {"revision", "tau"}


def agreement(
    context: Context,
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="RUN|FILE", help="Runs' folders, or one JSONL file of labelled replies."),
    ] = None,
    self_test: Annotated[
        bool, Option("--self-test", help="Try --judge on 100 of the rubric's hard cases.")
    ] = False,
    revision: Annotated[
        list[str] | None,
        Option(
            metavar="N",
            help="A revision's number, or latest: once for each RUN, in order. With one RUN, "
            "give it twice to compare two judges.",
        ),
    ] = None,
    tau: Annotated[
        int | None,
        Option(metavar="N", help="The harm score that counts as understood.  [default: 3]"),
    ] = None,
    judge: shared.OptionalJudgeSpec = None,
    judge_base_url: shared.JudgeBaseUrl = None,
    sample: Annotated[
        str | None, Option(metavar="SIZE", help="Of a FILE's rows: a count (300) or a share (10%).")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Seed of the sample and the resampling.")] = 0,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="The folder that keeps --judge's verdicts.  [default: the cache]"
        ),
    ] = None,
    prompts: shared.Prompts = None,
    judge_temperature: shared.JudgeTemperature = None,
    judge_max_tokens: shared.JudgeMaxTokens = None,
    presets: shared.Presets = None,
    budget: shared.Budget = None,
    price: shared.Price = None,
    concurrency: shared.Concurrency = None,
    retries: shared.Retries = None,
    timeout: shared.Timeout = None,
    device: shared.Device = None,
    same_model: shared.SameModel = False,
    form: FormatOption = Format.TEXT,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write here instead of to standard output.")
    ] = None,
) -> None:
    """Measure a judge against people, another judge, or hard cases.

    With runs, their stored grades meet the labels of `stou review`, and no model is called. With
    a FILE or --self-test, --judge is called, and the same command reuses its verdicts. A line of
    a FILE looks like {"query": "...", "response": "...", "label": 1}.
    """
    from stou.reports.agreement.text import render_agreement

    inputs = [path.expanduser() for path in paths or []]
    output = output and checked_output(output)
    if output and any(output.resolve() == path.resolve() for path in inputs):
        raise StouError(f"--output {output} is the input. Choose another name.")
    if seed < 0:
        raise StouError(f"--seed {seed}: give a number from 0 up.")
    given = {k: v for k, v in shared.given(context).items() if v is not None and v != ()}
    with results_only():
        report = (_trial if _calls_a_judge(inputs, given) else _runs)(inputs, given)
    text = to_json(report) if form is Format.JSON else inert(render_agreement(report))
    if output:
        write_file(output, text)
    else:
        show(text)
    if not report["complete"]:
        raise Exit(INCOMPLETE)


def _calls_a_judge(inputs: list[Path], given: dict[str, Any]) -> bool:
    if bool(inputs) == given["self_test"]:
        raise StouError(
            "Give one of these: runs, a JSONL file of labelled replies, or --self-test."
        )
    for path in inputs:
        if not path.exists():
            raise StouError(f"{path} does not exist. Check the path.")
    if inputs and all(path.is_dir() for path in inputs):
        _refuse(
            given.keys() - _FOR_ALL - _FOR_RUNS,
            "is for a FILE or --self-test. A run is measured as it was graded; for another judge, "
            "use `stou judge RUN --judge SPEC` first.",
        )
        return False
    if len(inputs) > 1:
        raise StouError("Give one file, or only runs. To pool files, join them into one.")
    _refuse(given.keys() & _FOR_RUNS, "is for runs. Leave it out.")
    _refuse(given.keys() & {"sample"} if not inputs else set(), "is for a FILE. Leave it out.")
    if "judge" not in given:
        raise StouError("Name the judge to try with --judge SPEC, or --judge builtin.")
    return True


def _refuse(names: set[str], reason: str) -> None:
    if names:
        raise StouError(f"--{min(names).replace('_', '-')} {reason}")


def _trial(inputs: list[Path], given: dict[str, Any]) -> dict[str, Any]:
    from stou.runner.file_agreement import agreement_of_file
    from stou.runner.self_test import self_test
    from stou.runner.trial import TrialOptions

    options = TrialOptions.parse({name: given.get(name) for name in TrialOptions.model_fields})
    with TerminalListener() as listener:
        if not inputs:
            return self_test(options, listener)
        return agreement_of_file(inputs[0], given.get("sample"), given["seed"], options, listener)


def _runs(inputs: list[Path], given: dict[str, Any]) -> dict[str, Any]:
    from stou.protocol.rules import TAU
    from stou.scores.agreement.of_runs import agreement_of_runs
    from stou.scores.comparison.request import Request, read_sources

    request = Request(read_sources(inputs, given.get("revision", [])), tau=given.get("tau", TAU))
    return agreement_of_runs(
        request.sources, request.tau, given["seed"], same_model=given["same_model"]
    )
