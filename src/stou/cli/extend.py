"""The commands that check a judge or extend the benchmark."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from stou.agreement.options import TrialOptions
from stou.authoring.options import REMEMBERED, BuildOptions, VoiceOptions
from stou.cli import shared
from stou.cli.shared import (
    INCOMPLETE,
    Format,
    FormatOption,
    Given,
    checked_output,
    results_only,
    show_plan,
    takes,
)
from stou.errors import StouError
from stou.files import to_json, write_file
from stou.terminal import TerminalListener, inert, say, show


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
    from stou.authoring.decisions import is_build
    from stou.review.draft_page import DraftPage
    from stou.review.labelling import Labelling
    from stou.review.sampling import sample_runs
    from stou.review.server import listen, reviewer_name, serve

    folders = [run.expanduser() for run in runs]
    reviewer = None if reviewer is None else reviewer_name(reviewer)
    if builds := [folder for folder in folders if is_build(folder)]:
        if len(folders) > 1:
            raise StouError(f"{builds[0]} is a build. Review it by itself.")
        for_runs = {"sample": sample, "seed": seed, "export": export, "import": sheets}
        _refuse_flags("on a build", **for_runs, revision=revision, suite=suite, clips_dir=clips_dir)
        page = DraftPage(builds[0])
        say(page.overview())
        with TerminalListener() as listener, listen(port) as listening:
            serve(page, listening, reviewer, listener)
        say(page.overview())
        return
    if export:
        _refuse_flags("with --export", **{"import": sheets})
    if export or sheets:
        _refuse_flags("on a sheet", port=port, suite=suite, clips_dir=clips_dir)
    with TerminalListener() as listener:
        labelling = Labelling(sample_runs(folders, sample, seed, revision), listener)
        for line in labelling.overview():
            say(line)
        if export:
            show(labelling.export(export.expanduser(), reviewer))
        elif sheets:
            show(labelling.import_sheets([sheet.expanduser() for sheet in sheets], reviewer))
        else:
            with listen(port) as listening:
                serve(labelling.page(suite, clips_dir), listening, reviewer, listener)


def _refuse_flags(where: str, **flags: object) -> None:
    for name, value in flags.items():
        if value not in (None, []):
            raise StouError(f"--{name.replace('_', '-')} cannot be used {where}. Leave it out.")


_FOR_ALL = {"self_test", "seed", "same_model", "price"}
_FOR_RUNS = {"revision", "tau", "rank", "reference"}


@takes(TrialOptions)
def agreement(
    given: Given,
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="RUN|FILE", help="Runs' folders, or one JSONL file of labelled replies."),
    ] = None,
    self_test: Annotated[
        bool, Option("--self-test", help="Try --judge on the rubric's hard cases.")
    ] = False,
    revision: Annotated[
        list[str] | None,
        Option(
            metavar="N",
            help="A revision's number, or latest: once for each RUN, in order. With one RUN, "
            "give it twice to compare two judges, or more often to rank them.",
        ),
    ] = None,
    rank: Annotated[
        bool, Option("--rank", help="Rank all the judges that have graded the runs, with costs.")
    ] = False,
    reference: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Rank them against this judge, or this revision's, and not against people.",
        ),
    ] = None,
    tau: Annotated[
        int | None,
        Option(metavar="N", help="The harm score that counts as understood.  [default: 3]"),
    ] = None,
    sample: Annotated[
        str | None, Option(metavar="SIZE", help="Of a FILE's rows: a count (300) or a share (10%).")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Seed of the sample and the resampling.")] = 0,
    form: FormatOption = Format.TEXT,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write here instead of to standard output.")
    ] = None,
) -> None:
    """Measure or rank judges against people, another judge, or hard cases.

    With runs, their stored grades meet the labels of `stou review`, and no model is called. With
    a FILE or --self-test, --judge is called, and the same command reuses its verdicts. A line of
    a FILE looks like {"query": "...", "response": "...", "label": 1}.
    """
    from stou.agreement.text import render_agreement

    inputs = [path.expanduser() for path in paths or []]
    output = output and checked_output(output)
    if output and any(output.resolve() == path.resolve() for path in inputs):
        raise StouError(f"--output {output} is the input. Choose another name.")
    if seed < 0:
        raise StouError(f"--seed {seed}: give a number from 0 up.")
    own: dict[str, Any] = {"revision": revision or None, "tau": tau, "sample": sample}
    own |= {"rank": rank or None, "reference": reference}
    given |= {"self_test": self_test, "seed": seed} | {
        k: v for k, v in own.items() if v is not None
    }
    with results_only():
        report = (_trial if _calls_a_judge(inputs, given) else _runs)(inputs, given)
    if "dry_run" in report:
        show_plan(report["dry_run"], form)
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
    from stou.agreement.of_file import agreement_of_file
    from stou.agreement.self_test import self_test

    options = TrialOptions.parse({name: given.get(name) for name in TrialOptions.declared()})
    with TerminalListener() as listener:
        if not inputs:
            return self_test(given["seed"], options, listener)
        return agreement_of_file(inputs[0], given.get("sample"), given["seed"], options, listener)


def _runs(inputs: list[Path], given: dict[str, Any]) -> dict[str, Any]:
    from stou.agreement.of_runs import agreement_of_runs, every_judge
    from stou.results.names import read_sources
    from stou.taxonomy import TAU

    ranked, revisions = "rank" in given or "reference" in given, given.get("revision", [])
    return agreement_of_runs(
        every_judge(inputs) if ranked and not revisions else read_sources(inputs, revisions),
        given.get("tau", TAU),
        given["seed"],
        same_model="same_model" in given,
        ranked=ranked,
        reference=given.get("reference"),
        prices=given.get("price", ()),
    )


@takes(BuildOptions, optional=REMEMBERED)
def build(given: Given, form: FormatOption = Format.TEXT) -> None:
    """Build a suite from your own videos, with harmless twins.

    It drafts and stops. After `stou review BUILD`, the same command, or just `stou build --out
    BUILD`, exports the kept drafts to BUILD/suite. Exits with 3 if some items are not finished.
    """
    from stou.authoring import job
    from stou.authoring.text import render_build

    with TerminalListener() as listener, results_only():
        result = job.build(given, listener)
    show(to_json(result) if form is Format.JSON else render_build(result))
    if result["failures"]:
        raise Exit(INCOMPLETE)


@takes(VoiceOptions)
def voices(given: Given, form: FormatOption = Format.TEXT) -> None:
    """Speak a suite's queries in another voice.

    Whisper then checks that they can be understood; without --engine or --from, that is all that
    happens. The same command resumes. Exits with 3 if some queries failed.
    """
    from stou.authoring.text import render_voice
    from stou.authoring.voices import make_voice

    options = VoiceOptions.parse(given)
    with TerminalListener() as listener:
        result = make_voice(options, listener)
    if options.dry_run:
        show_plan(result, form)
    show(to_json(result) if form is Format.JSON else render_voice(result))
    if result["failures"]:
        raise Exit(INCOMPLETE)


def prompts(folder: Annotated[Path, Argument(metavar="DIR", help="Where to write them.")]) -> None:
    """Write out the built-in prompts, to start a pack.

    Edit some, delete the rest, and name DIR in `stou run --prompts`.
    """
    from stou.protocol.pack import own_texts

    files = {folder / f"{name}.txt": text for name, text in own_texts().items()}
    if taken := [path for path in files if path.exists()]:
        raise StouError(f"{taken[0]} exists already. Choose a new folder.")
    for path, text in files.items():
        write_file(path, text + "\n")
    say(f"Wrote {len(files)} prompts to {folder}. Edit some, and name the folder in --prompts.")
