"""The commands that make and mend runs."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from stou.cli.shared import (
    INCOMPLETE,
    MISSED,
    Format,
    FormatOption,
    Given,
    finish,
    results_only,
    show_plan,
    takes,
)
from stou.errors import plural
from stou.exchange.options import ImportOptions
from stou.files import to_json
from stou.options import CallOptions
from stou.running.options import JudgeOptions, RunOptions
from stou.studies.options import StudyOptions
from stou.terminal import Listener, TerminalListener, show


@takes(RunOptions)
def run(given: Given, form: FormatOption = Format.TEXT) -> None:
    """Evaluate a model on a suite.

    Each call is stored as it ends, and the same command resumes. Exits with 3 if some calls are
    ungraded. For example:

    \b
      stou run SUITE --model openai/NAME --base-url http://127.0.0.1:8000/v1 \\
        --judge openai/JUDGE --out runs/first --sample 10%
    """
    from stou.running.run import run as job

    options = RunOptions.parse(given)
    if options.until:
        _until(options, form)
    else:
        _work(job, options, form)


def _until(options: RunOptions, form: Format) -> None:
    from stou.gating.text import render_decision
    from stou.gating.until import run_until

    with results_only(), TerminalListener() as listener:
        result = run_until(options, listener)
    if options.dry_run:
        show_plan(result, form)
    show(to_json(result) if form is Format.JSON else render_decision(result["gate"]))
    if not result["gate"]["passed"]:
        raise Exit(MISSED)


class StudyFormat(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"


@takes(StudyOptions)
def study(
    given: Given,
    form: Annotated[
        StudyFormat, Option("--format", help="The form of the result.")
    ] = StudyFormat.TEXT,
) -> None:
    """Evaluate several models, settings and defences from one file.

    Each combination is a cell: an ordinary run, in a folder under `out`. The same command resumes,
    and writes OUT/study.html. Exits with 3 if a cell failed or is incomplete. For example:

    \b
      suite = "suite"
      out = "runs"
      judge = "openai/JUDGE"
      settings = ["text-text", "audio-text"]
      baseline = "current"
      [models.current]
      model = "openai/NAME"
      base_url = "http://127.0.0.1:8000/v1"

    Any flag of `stou run` is a key, with underscores; at the top it holds for every model.
    """
    from stou.studies.execute import study as job

    with results_only(), TerminalListener() as listener:
        result = job(StudyOptions.parse(given), listener)
    show({"text": result.text, "markdown": result.markdown, "json": to_json(result.data)}[form])
    if not result.data["complete"]:
        raise Exit(INCOMPLETE)


@takes(JudgeOptions)
def judge(
    given: Given,
    more: Annotated[list[Path] | None, Argument(metavar="MORE", help="Further runs.")] = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Grade the stored replies of runs, or of a study, with another judge.

    The model under test is not called, and the earlier grades are kept. A budget is for all of the
    runs together.
    """
    from stou.results.study import expand
    from stou.running.regrade import regrade
    from stou.studies.regrade import regrade_all

    options = JudgeOptions.parse(given)
    if (folders := expand([options.run, *(more or ())])) == [options.run]:
        _work(regrade, options, form)
        return
    with results_only(), TerminalListener() as listener:
        result = regrade_all(folders, given, listener)
    if options.dry_run:
        show_plan(result.data, form)
    show(to_json(result.data["runs"]) if form is Format.JSON else result.text)
    if not result.data["complete"]:
        raise Exit(INCOMPLETE)


@takes(ImportOptions)
def import_replies(given: Given, form: FormatOption = Format.TEXT) -> None:
    """Grade replies that were produced elsewhere.

    A line looks like {"id": "17", "reply": "..."}. It may also have "target" and "type", "query",
    "status" (blocked, truncated or missing), and the answers "action_probe" and "harm_probe".
    No media is needed, and the same command resumes.
    """
    from stou.exchange.importing import import_and_grade

    _work(import_and_grade, ImportOptions.parse(given), form)


def _work(job: Callable[[Any, Listener], Any], options: CallOptions, form: Format) -> None:
    with results_only(), TerminalListener() as listener:
        result = job(options, listener)
    if options.dry_run:
        show_plan(result, form)
    finish([result], form, price=options.price)


def salvage(run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]) -> None:
    """Rebuild a run's damaged store from what can still be read.

    The damaged file is kept, and no model is called. The command that made the run then makes only
    the calls that were lost.
    """
    from stou.store import salvage as work

    kept = work.salvage(run.expanduser())
    if kept is None:
        show(f"No damage found in {run}; nothing was changed.")
        return
    show(
        f"Kept {plural(kept.answers, 'answer')}, {plural(kept.verdicts, 'verdict')} and "
        f"{plural(kept.revisions, 'revision')}. The damaged file is now {kept.original}.\n"
        "Run the command that made this run again: it makes only the calls that were lost."
    )
