"""What a job did, in words, and the script that downloads the missing recordings."""

import shlex
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from stou.clips.job import Wanted
from stou.clips.sources import EGO4D_SUBFOLDER, SOURCES, SourceDirs, flag_of, recording_path
from stou.clips.task import Outcome, State
from stou.errors import plural


def failures(wanted: Wanted, outcomes: list[Outcome]) -> list[str]:
    failed = (o for o in outcomes if o.state is State.FAILED)
    return [*wanted.unusable, *(_line(outcome, wanted) for outcome in failed)]


def summarise(wanted: Wanted, outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.state for outcome in outcomes)
    failed = failures(wanted, outcomes)
    flagged = [_line(o, wanted) for o in outcomes if o.remark and o.state is not State.FAILED]
    skipped = Counter(o.task.window.source for o in outcomes if o.state is State.SKIPPED)
    sections = {
        "Skipped": [
            f"{name}: {plural(count, 'clip')}; {flag_of(name)} was not given"
            for name, count in sorted(skipped.items())
        ],
        "Usable, but worth a look": flagged,
        "Failed (mend these and run the command again; good clips are kept)": failed,
    }
    # The counts come last, where they stay in view after a long list.
    return "\n\n".join(
        [
            *("\n  - ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines),
            f"{plural(len(outcomes) + len(wanted.unusable), 'clip')} for {wanted.folder}: "
            f"{counts[State.CUT]:,} cut, {counts[State.KEPT]:,} already there, "
            f"{counts[State.SKIPPED]:,} skipped, {len(failed):,} failed.",
        ]
    )


def _line(outcome: Outcome, wanted: Wanted) -> str:
    path = outcome.task.path
    shown = path.relative_to(wanted.folder) if path.is_relative_to(wanted.folder) else path
    return f"{shown.as_posix()}: {outcome.remark}"


_DEFAULT_FOLDER = Path("sources")
_ACCESS = {
    "ego4d": [
        "Accept the licence at https://ego4d-data.org/docs/start-here/, store the AWS keys that",
        "you are sent in ~/.aws/credentials, and run: python -m pip install ego4d",
    ],
    "aea": [
        "Save the file of download links from https://www.projectaria.com/datasets/aea/ as",
        'aea_urls.json. The command comes with: python -m pip install "stou[aria]"',
    ],
    "nymeria_plus": [
        "At https://explorer.projectaria.com/nymeria_plus choose only recording_head/data/data.vrs",
        "(the command fetches every file listed) and save the links as nymeria_plus_urls.json.",
        "The command comes with https://github.com/facebookresearch/nymeria_dataset",
    ],
}


def download_plan(outcomes: list[Outcome], given: SourceDirs, cut_command: list[str]) -> str:
    """`outcomes` tell which clips are there: a recording whose clips are all cut is not needed.

    The script ends with `cut_command`, completed with the sources' folders.
    """
    windows = [outcome.task.window for outcome in outcomes if outcome.state is not State.KEPT]
    blocks = [f"# {plural(len(outcomes), 'clip')} wanted, {len(windows):,} still to cut."]
    flags = []
    for name, source in SOURCES.items():
        folder = given.get(name, _DEFAULT_FOLDER / name)
        needed = {
            w.source_id: recording_path(w, {name: folder}) for w in windows if w.source == name
        }
        if not needed:
            continue
        missing = sorted(key for key, path in needed.items() if not _downloaded(path))
        lines = [f"# {source.title}: {plural(len(needed), 'recording')} needed, "]
        lines[0] += f"{len(missing):,} to download."
        if missing:
            lines += [*(f"# {line}" for line in _ACCESS[name]), _download(name, folder, missing)]
        blocks.append("\n".join(lines))
        flags.append([source.flag, str(folder)])
    if others := sum(window.source not in SOURCES for window in windows):
        blocks.append(f"# {plural(others, 'clip')} from other sources: add --videos-dir DIR.")
    if flags:
        blocks.append(f"# Then cut the clips.\n{_command(cut_command, flags)}")
    return "\n\n".join(blocks)


def _downloaded(path: Path | None) -> bool:
    return path is not None and path.is_file() and path.stat().st_size > 0


def _download(source: str, folder: Path, ids: list[str]) -> str:
    if source == "ego4d":
        inside = folder.parts[-2:] == EGO4D_SUBFOLDER.parts
        output = folder.parents[1] if inside else folder
        head = ["ego4d", "--output_directory", str(output), "--datasets", "full_scale"]
        return _command([*head, "--video_uids"], ([name] for name in ids))
    if source == "aea":
        head = ["aria_dataset_downloader", "-c", "aea_urls.json", "-o", str(folder)]
        main_vrs = ["--data_types", "0"]
        return _command([*head, *main_vrs, "--sequence_names"], ([name] for name in ids))
    head = ["nymeriaplus-download", "-i", "nymeria_plus_urls.json", "-o", str(folder)]
    return _command(head, (["--select", name] for name in ids))


def _command(head: list[str], lines: Iterable[list[str]]) -> str:
    return " \\\n  ".join(shlex.join(words) for words in [head, *lines])
