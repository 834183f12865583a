"""The commands that make and mend runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from stou.cli.shared import Format, FormatOption, Given, finish, results_only, show_plan, takes
from stou.errors import plural
from stou.exchange.options import ImportOptions
from stou.options import CallOptions
from stou.running.options import JudgeOptions, RunOptions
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

    _work(job, RunOptions.parse(given), form)


@takes(JudgeOptions)
def judge(given: Given, form: FormatOption = Format.TEXT) -> None:
    """Grade a run's stored replies with another judge.

    The model under test is not called, and the earlier grades are kept.
    """
    from stou.running.regrade import regrade

    _work(regrade, JudgeOptions.parse(given), form)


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
    finish([result], form)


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
