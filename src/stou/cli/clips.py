"""The command that recreates the clips."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from stou.cli.shared import (
    ClipsDir,
    Given,
    takes,
)
from stou.errors import StouError, bullets
from stou.options import SelectionOptions
from stou.terminal import TerminalListener, say, show

if TYPE_CHECKING:
    from stou.clips.job import Wanted
    from stou.suite.selection import Selection


@takes(SelectionOptions)
def clips(
    given: Given,
    release: Annotated[
        str | None,
        Argument(metavar="SUITE", help="A suite's folder, or hf://Chloeing/STOU."),
    ] = None,
    ego4d_remote: Annotated[
        bool,
        Option("--ego4d-remote", help="Fetch Ego4D's manifest and clips, with your AWS keys."),
    ] = False,
    ego4d_manifest: Annotated[
        Path | None,
        Option(metavar="FILE", help="Fetch Ego4D's clips from the addresses in this manifest.csv."),
    ] = None,
    aea_links: Annotated[
        Path | None, Option(metavar="FILE", help="Fetch AEA's clips through this file of links.")
    ] = None,
    nymeria_links: Annotated[
        Path | None,
        Option(metavar="FILE", help="Fetch Nymeria+'s clips through this file of links."),
    ] = None,
    ego4d_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Ego4D v2 full_scale: holds <source_id>.mp4.")
    ] = None,
    aea_dir: Annotated[
        Path | None, Option(metavar="DIR", help="AEA: holds <source_id>/recording.vrs.")
    ] = None,
    nymeria_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="Nymeria+: holds <source_id>/recording_head/data/data.vrs."),
    ] = None,
    videos_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="The videos that `stou build` made the suite from."),
    ] = None,
    plan: Annotated[
        bool,
        Option("--plan", help="Cut nothing; print the bytes to fetch, and a script that does so."),
    ] = False,
    clips_dir: ClipsDir = None,
    timestamps: Annotated[
        Path | None,
        Option(metavar="CSV", help="The clips' windows. Without SUITE, every row is cut."),
    ] = None,
    output_dir: Annotated[
        Path | None, Option(metavar="DIR", help="The release script's name for --clips-dir.")
    ] = None,
    num_workers: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Clips to cut at once; by default one per core, up to 16."),
    ] = None,
) -> None:
    """Recreate the clips from Ego4D, AEA and Nymeria+, or from your own videos.

    Of a remote recording, only the parts that a clip needs are fetched; --plan gives the size. A
    recording in a folder is preferred, and a source with neither is skipped. Good clips are kept,
    so the same command resumes. Exits with 3 if some clips failed.
    """
    from stou.clips.fetching import fetch_clips, find_links
    from stou.clips.job import cut_clips
    from stou.clips.plan import download_plan, measure_remote
    from stou.clips.task import State
    from stou.clips.text import failures, summarise

    if clips_dir and output_dir and clips_dir != output_dir:
        raise StouError("--clips-dir and --output-dir name the same thing. Give one of them.")
    clips_dir = clips_dir or output_dir
    named = {"ego4d": ego4d_dir, "aea": aea_dir, "nymeria_plus": nymeria_dir}
    folders = {source: folder.expanduser() for source, folder in named.items() if folder}
    listed = {"ego4d": ego4d_manifest, "aea": aea_links, "nymeria_plus": nymeria_links}
    files: dict[str, Path | None] = {"ego4d": None} if ego4d_remote else {}
    files |= {source: file.expanduser() for source, file in listed.items() if file}
    selection = SelectionOptions.parse(given).selection()
    with TerminalListener() as listener:
        wanted = _wanted(release, timestamps, clips_dir, selection, listener)
        links = find_links(wanted, files)
        videos = videos_dir.expanduser() if videos_dir and not plan else None
        outcomes = cut_clips(wanted, {} if plan else folders, num_workers, listener, videos, links)
        if plan:
            sizes, failed = measure_remote(outcomes, links, folders, listener)
        else:
            outcomes = fetch_clips(wanted, outcomes, links, num_workers, listener)
    if plan:
        command = _command(release, timestamps, clips_dir, selection, files)
        show(download_plan(outcomes, folders, command, sizes))
        if left_out := failures(wanted, failed):
            say(f"The plan leaves out these clips:\n{bullets(left_out)}", "red")
            raise Exit(3)
        return
    show(summarise(wanted, outcomes))
    if not (folders or videos or files) and any(o.state is State.SKIPPED for o in outcomes):
        raise StouError(
            "Nothing was cut, as no source folder was given. Add --ego4d-dir, --aea-dir, "
            "--nymeria-dir or --videos-dir. To fetch the clips without their recordings, add "
            "--ego4d-remote, --aea-links or --nymeria-links. --plan shows what either takes."
        )
    if failures(wanted, outcomes):
        raise Exit(3)


def _wanted(
    release: str | None,
    timestamps: Path | None,
    clips_dir: Path | None,
    selection: "Selection",
    listener: TerminalListener,
) -> "Wanted":
    from stou.clips.job import wanted_by_release, wanted_by_table
    from stou.suite.reader import locate_release, on_hub

    clips_dir = clips_dir and clips_dir.expanduser()
    timestamps = timestamps and timestamps.expanduser()
    if release is None:
        if timestamps is None or clips_dir is None:
            raise StouError("Name a SUITE, or give both --timestamps and --output-dir.")
        if selection.targets or selection.types or selection.sample is not None:
            raise StouError("--target, --type and --sample choose instances, so name a SUITE.")
        return wanted_by_table(timestamps, clips_dir)
    if on_hub(release) and clips_dir is None:
        raise StouError(
            f"{release} is kept in a download cache, where clips would be lost with its next "
            "update. Name a folder for them, such as: --clips-dir clips"
        )
    return wanted_by_release(locate_release(release, listener), clips_dir, selection, timestamps)


def _command(
    release: str | None,
    timestamps: Path | None,
    clips_dir: Path | None,
    selection: "Selection",
    files: dict[str, Path | None],
) -> list[str]:
    """The command that cuts these same clips, but for the sources' folders."""
    from stou.clips.sources import SOURCES

    options = [
        ("--timestamps", timestamps),
        ("--clips-dir" if release else "--output-dir", clips_dir),
        *(("--target", target) for target in selection.targets),
        *(("--type", harm_type) for harm_type in selection.types),
        ("--sample", selection.sample),
        ("--seed", selection.seed or None),
        *((SOURCES[source].links_flag, file) for source, file in files.items()),
    ]
    words = [str(word) for option in options if option[1] is not None for word in option]
    words += ["--ego4d-remote"] if None in files.values() else []
    return ["stou", "clips", *([release] if release else []), *words]
