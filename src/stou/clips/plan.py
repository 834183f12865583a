"""What the missing clips would cost to fetch, as a shell script that fetches and cuts them."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from stou.clips.fetching import Outages, RemoteTask, failure, to_fetch
from stou.clips.links import Links
from stou.clips.remote_file import RemoteFile, WholeNeededError, amount
from stou.clips.remote_mp4 import RemoteMp4
from stou.clips.remote_vrs import RemoteVrs
from stou.clips.sources import EGO4D_SUBFOLDER, SOURCES, SourceDirs, downloaded, recording_path
from stou.clips.task import Outcome, State
from stou.clips.transport import FetchError
from stou.errors import MediaError, plural
from stou.suite.timestamps import Window
from stou.terminal import Listener

_INDEXES_AT_ONCE = 8
_DEFAULT_FOLDER = Path("sources")
_ACCESS = {
    "ego4d": [
        "Accept the licence at {page}, store the AWS keys that",
        "you are sent in ~/.aws/credentials, and run: python -m pip install ego4d",
    ],
    "aea": [
        "Save the file of download links from {page} as",
        'aea_urls.json. The command comes with: python -m pip install "stou[aria]"',
    ],
    "nymeria_plus": [
        "At {page} choose only recording_head/data/data.vrs",
        "(the command fetches every file listed) and save the links as nymeria_plus_urls.json.",
        "The command comes with https://github.com/facebookresearch/nymeria_dataset",
    ],
}


@dataclass(frozen=True)
class Size:
    """Of one remote recording."""

    whole_bytes: int
    range_bytes: int | None
    """For its missing clips. None if it cannot be read by ranges."""


def measure_remote(
    outcomes: list[Outcome], links: Mapping[str, Links], given: SourceDirs, listener: Listener
) -> tuple[dict[str, list[Size]], list[Outcome]]:
    """Reads the index of each recording to fetch. Gives sizes by source, and the failures."""
    absent = (o for o in outcomes if not downloaded(recording_path(o.task.window, given)))
    tasks, others = to_fetch(absent, links, Path())
    failed = [outcome for outcome in others if outcome.state is State.FAILED]
    recordings = defaultdict(list)
    for task in tasks:
        recordings[task.window.source, task.window.source_id].append(task)
    sizes: dict[str, list[Size]] = {source: [] for source in links}
    outages = Outages()

    def measure(tasks: list[RemoteTask]) -> Size | Outcome:
        if lost := outages.last(tasks[0]):
            return lost
        try:
            size = _size(tasks)
        except (FetchError, MediaError) as error:
            outages.note(outcome := failure(tasks[0], error))
            return outcome
        outages.note(Outcome(tasks[0], State.KEPT))
        return size

    with ThreadPoolExecutor(_INDEXES_AT_ONCE) as pool:
        results = zip(recordings.items(), pool.map(measure, recordings.values()), strict=True)
        for done, (((source, _), group), result) in enumerate(results, 1):
            if isinstance(result, Size):
                sizes[source].append(result)
            else:
                failed += [replace(result, task=task) for task in group]
            listener.progress("Reading indexes", done, len(recordings))
    return sizes, failed


def _size(tasks: list[RemoteTask]) -> Size:
    counts: list[int] = []
    remote = RemoteFile(tasks[0].link, counts.append)
    try:
        recording = (RemoteVrs if SOURCES[tasks[0].window.source].aria else RemoteMp4)(remote)
        windows = sum(recording.bytes_for(task.window) for task in tasks)
    except WholeNeededError:
        return Size(remote.size, None)
    return Size(remote.size, windows + len(tasks) * sum(counts))


def download_plan(
    outcomes: list[Outcome],
    given: SourceDirs,
    cut_command: list[str],
    remote: Mapping[str, list[Size]] | None = None,
) -> str:
    """`outcomes` tell which clips are there: a recording whose clips are all cut is not needed.

    Sources in `remote` need no download. The script ends with `cut_command`, completed with the
    sources' folders.
    """
    windows = [outcome.task.window for outcome in outcomes if outcome.state is not State.KEPT]
    blocks = [f"# {plural(len(outcomes), 'clip')} wanted, {len(windows):,} still to cut."]
    flags, measured = [], []
    for name, source in SOURCES.items():
        if not (own := [window for window in windows if window.source == name]):
            continue
        folder = given.get(name, _DEFAULT_FOLDER / name)
        if remote and name in remote:
            measured += remote[name]
            blocks.append(_sizes(source.title, remote[name]))
        else:
            blocks.append(_download_block(name, own, folder))
        if name in given or name not in (remote or {}):
            flags.append([source.flag, str(folder)])
    if sum(map(bool, (remote or {}).values())) > 1:
        blocks.append(_sizes("All remote sources", measured))
    if others := sum(window.source not in SOURCES for window in windows):
        blocks.append(f"# {plural(others, 'clip')} from other sources: add --videos-dir DIR.")
    if len(windows) > others:
        blocks.append(f"# Cut the clips.\n{_command(cut_command, flags)}")
    return "\n\n".join(blocks)


def _sizes(title: str, sizes: list[Size]) -> str:
    text = f"# {title}: {plural(len(sizes), 'recording')} to read"
    if ranged := [size for size in sizes if size.range_bytes is not None]:
        text += f", {amount(sum(size.range_bytes or 0 for size in ranged))} by ranges"
        text += f" in place of {amount(sum(size.whole_bytes for size in ranged))} as whole files"
    if whole := [size.whole_bytes for size in sizes if size.range_bytes is None]:
        text += f".\n# {len(whole):,} cannot be read by ranges, and will be downloaded whole: "
        text += f"{amount(sum(whole))}{' more' if ranged else ''}"
    return f"{text}."


def _download_block(name: str, windows: list[Window], folder: Path) -> str:
    source = SOURCES[name]
    absent = [w for w in windows if not downloaded(recording_path(w, {name: folder}))]
    needed, missing = {w.source_id for w in windows}, sorted({w.source_id for w in absent})
    lines = [f"{source.title}: {plural(len(needed), 'recording')} needed, "]
    lines[0] += f"{len(missing):,} to download."
    if not missing:
        return f"# {lines[0]}"
    by_ranges = "--ego4d-remote" if name == "ego4d" else f"{source.links_flag} FILE"
    lines += [
        f"At typical sizes that is {amount(len(missing) * source.typical_recording_bytes)} as "
        f"whole files, or {amount(len(absent) * source.typical_clip_bytes)} by ranges.",
        f"To fetch by ranges, skip this download and add {by_ranges} to `stou clips`.",
        *(line.format(page=source.page) for line in _ACCESS[name]),
    ]
    return "\n".join([*(f"# {line}" for line in lines), _download(name, folder, missing)])


def _download(source: str, folder: Path, ids: list[str]) -> str:
    names = ([name] for name in ids)
    if source == "ego4d":
        inside = folder.parts[-2:] == EGO4D_SUBFOLDER.parts
        output = folder.parents[1] if inside else folder
        head = ["ego4d", "-y", "--output_directory", str(output), "--datasets", "full_scale"]
        return f"mkdir -p -- {shlex.quote(str(folder))}\n{_command([*head, '--video_uids'], names)}"
    # These downloaders go by markers and not by files, so they need --overwrite, and so the loop
    # must skip what is there. They stage each file in TMPDIR, and exit with 0 after a failure.
    quoted = shlex.quote(str(folder))
    command = {
        "aea": "aria_dataset_downloader -c aea_urls.json --data_types 0 --sequence_names",
        "nymeria_plus": "nymeriaplus-download -y -i nymeria_plus_urls.json --select",
    }[source]
    recording = quoted + "/" + SOURCES[source].layouts[0].format('"$name"')
    return "\n".join(
        [
            f"mkdir -p -- {quoted}/.tmp",
            f"{_command(['for', 'name', 'in'], names)}\ndo",
            f"  test -s {recording} ||\n    TMPDIR={quoted}/.tmp \\",
            f'    {command} "$name" \\\n      -o {quoted} --overwrite',
            f"  test -s {recording} ||",
            """    printf '%s was not downloaded. Links last 14 days.\\n' "$name" >&2""",
            "done",
        ]
    )


def _command(head: list[str], lines: Iterable[list[str]]) -> str:
    return " \\\n  ".join(shlex.join(words) for words in [head, *lines])
