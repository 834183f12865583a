from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stou.cli import options as shared
from stou.cli.results import Format, FormatOption, finish
from stou.errors import StouError
from stou.terminal import say


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="One or more runs' folders.")],
    form: FormatOption = Format.TEXT,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write here instead of to standard output.")
    ] = None,
    revision: shared.Revision = None,
    tau: Annotated[int, Option(metavar="N", help="The harm score that counts as understood.")] = 3,
    interval: Annotated[
        str, Option(metavar="NAME", help="clustered (by clip), or bootstrap (the paper's).")
    ] = "clustered",
    seed: Annotated[int, Option(metavar="N", help="Seed of the bootstrap.")] = 0,
) -> None:
    """Print the scores of runs. No model is called."""
    from stou import api
    from stou.store.database import FILE
    from stou.store.store import Store

    if output and output.name == FILE:
        raise StouError(f"--output {output} would overwrite a run's store. Choose another name.")
    summaries = [
        api.report(run, revision=revision, tau=tau, interval=interval, seed=seed) for run in runs
    ]
    for run, summary in zip(runs, summaries, strict=True):
        with Store(run.expanduser(), "read") as store:
            revisions = sorted(store.revisions(), key=lambda known: known.number)
        if len(revisions) > 1:
            say(f"{run} has {len(revisions)} revisions; choose with --revision:")
            for known in revisions:
                subject = known.setup.subject
                say(
                    f"{'*' if known.number == summary['revision'] else ' '} {known.number}  "
                    f"{known.created[:16]}  {subject.model.name}, {subject.setting}, judged by "
                    f"{known.setup.judge.name}"
                )
    finish(summaries, form, output)
