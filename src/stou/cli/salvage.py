from pathlib import Path
from typing import Annotated

from typer import Argument

from stou.errors import plural
from stou.terminal import show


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
