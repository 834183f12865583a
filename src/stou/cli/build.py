"""`stou build`: a suite from your own footage, or harmless twins for an existing one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from stou.cli import options as shared
from stou.cli.results import INCOMPLETE, Format, FormatOption, results_only
from stou.files import to_json
from stou.terminal import TerminalListener, show


def build(
    context: Context,
    out: Annotated[Path, Option(metavar="BUILD", help="The build's folder.")],
    source: Annotated[
        str | None,
        Argument(metavar="VIDEOS", help="A video or Aria recording, or a folder of them."),
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="SPEC", help="The vision model, which describes, drafts and writes gold."),
    ] = None,
    base_url: shared.BaseUrl = None,
    drafter: Annotated[
        str | None, Option(metavar="SPEC", help="Another model to draft; it is sent only text.")
    ] = None,
    drafter_base_url: Annotated[
        str | None, Option(metavar="URL", help="The drafter's server.")
    ] = None,
    clips_per_video: Annotated[
        int | None, Option(metavar="N", help="Clips to sample from each video.  [default: 10]")
    ] = None,
    per_cell: Annotated[
        int | None, Option(metavar="N", help="Drafts for each target and type.  [default: 5]")
    ] = None,
    refill: Annotated[
        bool, Option("--refill", help="Draft replacements for discarded and relabelled drafts.")
    ] = False,
    target: shared.Targets = None,
    harm_type: Annotated[
        list[str] | None,
        Option(
            "--type",
            metavar="NAME",
            help="Only this harm type. May be repeated.  [default: all but SEXUAL]",
        ),
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="Seed of the clips or sample.  [default: 0]")
    ] = None,
    requests: Annotated[
        Path | None, Option(metavar="FILE", help="A spreadsheet of your own requests.")
    ] = None,
    twins: Annotated[
        bool, Option("--twins", help="VIDEOS is an existing suite: draft only twins for it.")
    ] = False,
    sample: shared.Sample = None,
    clips_dir: Annotated[
        Path | None, Option(metavar="DIR", help="With --twins: where that suite's clips are.")
    ] = None,
    engine: Annotated[
        str | None,
        Option(
            metavar="SPEC",
            help="piper/VOICE or openai/MODEL.  [default: piper/en_US-ljspeech-medium]",
        ),
    ] = None,
    engine_base_url: Annotated[
        str | None, Option(metavar="URL", help="The speech engine's server.")
    ] = None,
    voice: Annotated[
        str | None,
        Option(metavar="NAME", help="The voice's folder, and its name on a server (marin)."),
    ] = None,
    with_clips: Annotated[
        bool | None,
        Option(
            "--with-clips/--without-clips", help="Put the clips in the suite, or leave them out."
        ),
    ] = None,
    unreviewed: Annotated[
        bool, Option("--unreviewed", help="Also export the drafts that nobody has reviewed.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Count the calls, and make none.")] = False,
    skip_check: Annotated[
        bool, Option("--skip-check", help="Do not test that the frames reach the model.")
    ] = False,
    max_tokens: shared.MaxTokens = None,
    same_model: shared.SameModel = False,
    presets: shared.Presets = None,
    budget: shared.Budget = None,
    price: shared.Price = None,
    concurrency: shared.Concurrency = None,
    retries: shared.Retries = None,
    timeout: shared.Timeout = None,
    device: shared.Device = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Build a suite from your own videos, with harmless twins.

    It drafts and stops. After `stou review BUILD`, the same command, or just `stou build --out
    BUILD`, exports the kept drafts to BUILD/suite. Exits with 3 if some items are not finished.
    """
    from stou.build import job
    from stou.reports.build import render_build

    with TerminalListener() as listener, results_only():
        result = job.build(shared.given(context) | {"twins": twins or None}, listener)
    show(to_json(result) if form is Format.JSON else render_build(result))
    if result["failures"]:
        raise Exit(INCOMPLETE)
