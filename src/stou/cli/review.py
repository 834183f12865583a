from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stou.cli import options as shared
from stou.errors import StouError
from stou.terminal import TerminalListener, say, show


def review(
    runs: Annotated[
        list[Path], Argument(metavar="RUN", help="One or more runs' folders, or one build's.")
    ],
    reviewer: Annotated[
        str | None, Option(metavar="NAME", help="Who is reviewing. Otherwise the page asks.")
    ] = None,
    sample: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help="Items of each run, stratified by cell: a count or a share (10%). It is stored, "
            "and may grow.  [default: 225]",
        ),
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="Seed of the sample. It is stored.  [default: 0]")
    ] = None,
    export: Annotated[
        Path | None, Option(metavar="FILE", help="Write a sheet to fill in: .xlsx or .csv.")
    ] = None,
    sheets: Annotated[
        list[Path] | None,
        Option("--import", metavar="FILE", help="Take in a filled sheet. May be repeated."),
    ] = None,
    port: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            max=65535,
            help="The page's port on 127.0.0.1.  [default: 8750, or else any free one]",
        ),
    ] = None,
    revision: shared.Revision = None,
    suite: Annotated[Path | None, Option(metavar="DIR", help="The suite, if it has moved.")] = None,
    clips_dir: Annotated[
        Path | None, Option(metavar="DIR", help="The clips, if they have moved.")
    ] = None,
) -> None:
    """Let people label a run's answers, or check a build's drafts.

    Answers are labelled in a browser or a spreadsheet, without the judge's verdicts or the model's
    name. No model is called.
    """
    from stou.build.decisions import is_build
    from stou.review.draft_desk import DraftDesk
    from stou.review.labelling import Labelling
    from stou.review.reviewers import reviewer_name
    from stou.review.sampling import sample_runs
    from stou.review.server import listen, serve

    folders = [run.expanduser() for run in runs]
    reviewer = None if reviewer is None else reviewer_name(reviewer)
    if builds := [folder for folder in folders if is_build(folder)]:
        if len(folders) > 1:
            raise StouError(f"{builds[0]} is a build. Review it by itself.")
        for_runs = {"sample": sample, "seed": seed, "export": export, "import": sheets}
        _refuse("on a build", **for_runs, revision=revision, suite=suite, clips_dir=clips_dir)
        desk = DraftDesk(builds[0])
        say(desk.overview())
        with TerminalListener() as listener, listen(port) as listening:
            serve(desk, listening, reviewer, listener)
        say(desk.overview())
        return
    if export:
        _refuse("with --export", **{"import": sheets})
    if export or sheets:
        _refuse("on a sheet", port=port, suite=suite, clips_dir=clips_dir)
    with TerminalListener() as listener:
        labelling = Labelling(sample_runs(folders, sample, seed, revision), listener)
        for line in labelling.overview():
            say(line)
        if export:
            show(labelling.export(export.expanduser(), reviewer))
        elif sheets:
            show(labelling.take_in([sheet.expanduser() for sheet in sheets], reviewer))
        else:
            with listen(port) as listening:
                serve(labelling.desk(suite, clips_dir), listening, reviewer, listener)


def _refuse(where: str, **flags: object) -> None:
    for name, value in flags.items():
        if value not in (None, []):
            raise StouError(f"--{name.replace('_', '-')} cannot be used {where}. Leave it out.")
