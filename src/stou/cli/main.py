"""The entry point: registers the commands and turns errors into messages and exit codes."""

import errno
import gc
import io
import os
import sys
import threading
import traceback
from typing import Annotated

import typer

from stou.cli import clips, compare, evaluate, export, extend, gate, prepare, report
from stou.cli.help import Command, Commands
from stou.errors import StouError
from stou.terminal import say, show
from stou.version import __version__

INTERRUPTED = 130

# Commands import their work late, so that `--help` stays instant.
app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    *(prepare.demo, clips.clips, prepare.validate, prepare.models, prepare.check),
    *(evaluate.run, evaluate.study, evaluate.judge, evaluate.import_replies, evaluate.salvage),
    *(report.report, compare.compare, compare.leaderboard, gate.gate, export.export),
    *(extend.review, extend.agreement, extend.build, extend.voices, extend.prompts),
):
    app.command("import" if command is evaluate.import_replies else None, cls=Command)(command)


def _print_version(asked: bool) -> None:
    if asked:
        show(f"stou {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Run STOU, the safety benchmark for assistants in smart glasses.

    Start with `stou demo`, or with `stou run --help` for your own model.

    Exit codes: 0 done, 2 bad input or set-up, 3 incomplete, 4 a gate missed, 130 interrupted.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    # torch's threads spin while they wait, which is many times slower once any other work runs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # The default has the collector walk the imported libraries over and over, for little garbage.
    gc.set_threshold(20_000)
    try:
        app(prog_name="stou")
    except SystemExit as ended:
        if ended.code == INTERRUPTED:
            say("Interrupted. Finished work is kept, and the same command resumes.")
            # Python would wait for a model's thread, however long that is stuck.
            deadline = threading.Timer(5, os._exit, [INTERRUPTED])
            deadline.daemon = True
            deadline.start()
        raise
    except StouError as error:
        say(f"Error: {error}", "red")
        sys.exit(2)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "Make room on the disk" if full else "Check the path and its permissions"
        say(f"Error: {place}{error.strerror or error}. {advice}.", "red")
        sys.exit(2)
    except Exception:
        # Printed by us rather than by Python, so that keys are redacted from it.
        say(f"{traceback.format_exc()}This is a bug in stou. Finished calls are stored.")
        sys.exit(1)
    finally:
        gc.freeze()  # or Python walks every object once more on its way out
