"""The recordings still to download, as a shell script of the data sets' own download commands."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from stou.clips.sources import EGO4D_SUBFOLDER, SOURCES, SourceDirs, recording_path
from stou.clips.task import Outcome, State
from stou.errors import plural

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
