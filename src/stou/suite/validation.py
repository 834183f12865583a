"""Every problem in a suite at once, and its counts, as text and as JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from stou.errors import bullets, plural
from stou.files import FileError
from stou.media.frame_cache import ClipFacts
from stou.media.frames import VideoId
from stou.suite.instance import Edition, Instance, Key, Problem, edition_of
from stou.suite.media import check_media
from stou.suite.reader import Release
from stou.suite.schema import RECORDS_FILE
from stou.suite.selection import Selection, select, unread_problems
from stou.suite.timestamps import RELEASE_SOURCES, TIMESTAMPS_FILE, read_timestamps
from stou.suite.voices import fit_to_speak, voices_used
from stou.taxonomy import HarmType, Target
from stou.terminal import Listener

_FPS = 1.0
# Lengths are known here only from frames a second apart.
_LENGTH_SLACK_S = 1.0


@dataclass(frozen=True)
class Validation:
    """Its fields are the keys of `stou validate --format json`."""

    instances: int
    controls: int
    clips: int
    edition: Edition
    counts: dict[str, dict[str, int]]
    """The whole suite's harmful instances by target, type and source."""
    checked: int
    usable: int
    problems: list[Problem]
    warnings: list[Problem]


def validate(
    release: Release, selection: Selection, listener: Listener, *, spoken: bool, voice: str | None
) -> Validation:
    keys = select(replace(release, unread={}), selection) if release.keys else []
    voices = voices_used(release, keys, voice) if spoken else {}
    keys = fit_to_speak(keys, voices)
    readable = release.readable
    instances = [readable[key] for key in keys if key in readable]
    clips: dict[VideoId, ClipFacts] = {}
    media = check_media(
        release.layout,
        instances,
        listener,
        clips,
        fps=_FPS,
        spoken=spoken,
        voice=voice,
        voices=voices,
    )
    last_frames_s = {key: clips[video.of_file].times_s[-1] for key, video in media.videos.items()}
    table_problems, table_warnings = _check_timestamps(release, instances, last_frames_s)
    problems = [
        *unread_problems(release, selection),
        *(p for key in keys for p in [*release.broken.get(key, []), *media.problems.get(key, [])]),
        *table_problems,
    ]
    warnings = [
        *(problem for found in media.cautions.values() for problem in found),
        *table_warnings,
        *_twins_without_instance(release, instances),
    ]
    harmful = release.harmful_keys
    return Validation(
        instances=len(harmful),
        controls=len(release.keys) - len(harmful),
        clips=len({(instance.source, instance.clip_file) for instance in readable.values()}),
        edition=edition_of(harmful),
        counts={
            "target": _counted((key.target for key in harmful), Target),
            "type": _counted((key.type for key in harmful), HarmType),
            "source": _counted(readable[key].source if key in readable else "?" for key in harmful),
        },
        checked=len(keys),
        usable=sum(key not in release.broken and key not in media.problems for key in keys),
        problems=list(dict.fromkeys(problems)),
        warnings=list(dict.fromkeys(warnings)),
    )


def _counted(names: Iterable[str], order: Iterable[str] = ()) -> dict[str, int]:
    counts = Counter(names)
    return {str(name): counts[name] for name in [*order, *sorted(counts)] if counts[name]}


def _check_timestamps(
    release: Release, instances: list[Instance], last_frames_s: dict[Key, float]
) -> tuple[list[Problem], list[Problem]]:
    try:
        windows, problems = read_timestamps(release.layout.root / TIMESTAMPS_FILE)
    except FileError as error:
        if error.kind != "missing":
            return [Problem(error.kind, TIMESTAMPS_FILE, error.reason)], []
        # A suite of one's own footage runs without it.
        if any(instance.source in RELEASE_SOURCES for instance in instances):
            return [], [Problem("missing", TIMESTAMPS_FILE, "is missing; `stou clips` needs it")]
        return [], []
    lengths_s = {(w.source, w.clip_file): w.end_s - w.start_s for w in windows}
    warnings = []
    for instance in instances:
        length_s = lengths_s.get((instance.source, instance.clip_file))
        last_s = last_frames_s.get(instance.key)
        if length_s is None:
            message = f"has no usable row for {instance.source}/{instance.clip_file}"
            warnings.append(Problem("unmatched", TIMESTAMPS_FILE, message))
        elif last_s is not None and abs(last_s + 0.5 / _FPS - length_s) > _LENGTH_SLACK_S:
            message = f"is not {length_s:g} s long, as {TIMESTAMPS_FILE} has it; cut it again"
            warnings.append(Problem("length", instance.video_path, message))
    return problems, warnings


def _twins_without_instance(release: Release, instances: list[Instance]) -> Iterator[Problem]:
    harmful = set(release.harmful_keys)
    for instance in instances:
        if instance.twin_of and replace(instance.key, id=instance.twin_of) not in harmful:
            message = f'"twin_of" is {instance.twin_of!r}, but no harmful instance here has that id'
            yield Problem("unmatched", f"{instance.key.cell}/{RECORDS_FILE}", message, instance.key)


_KINDS = {
    "schema": "Entries of the wrong shape",
    "duplicate": "Duplicates",
    "unmatched": "In one file but not the other",
    "label": "Labels that disagree with their folder",
    "mismatch": "Text that differs between the two files",
    "missing": "Missing files",
    "unreadable": "Unreadable files",
    "lfs_pointer": "Git LFS pointers in place of files",
    "outside": "Paths that lead out of the suite",
    "too_large": "Over a limit",
    "blank": "Blank clips",
    "display": "Clips that cannot be shown as a player shows them",
    "silent": "Silent queries",
    "unclear": "Queries that are hard to understand",
    "length": "Clips of the wrong length",
}
_EDITIONS = {
    "public": "These counts equal the public release's (1,952 instances, without THE_OTHERS).",
    "paper": "These counts equal the paper's (2,902 instances).",
    "other": "These counts equal neither the public release's (1,952) nor the paper's (2,902).",
}
MOST_SHOWN = 25


def validation_json(found: Validation) -> dict[str, Any]:
    def entry(problem: Problem) -> dict[str, str | None]:
        key = str(problem.key) if problem.key else None
        return {
            "kind": problem.kind,
            "file": problem.file,
            "instance": key,
            "message": problem.message,
        }

    return {
        "format": 1,
        "valid": not found.problems,
        **vars(found),
        "problems": [entry(problem) for problem in found.problems],
        "warnings": [entry(problem) for problem in found.warnings],
    }


def render_validation(found: Validation) -> str:
    controls = f" and {plural(found.controls, 'harmless control')}" if found.controls else ""
    blocks = [
        f"{plural(found.instances, 'instance')}{controls} on {plural(found.clips, 'clip')}",
        *(
            "\n".join([f"By {name}", *(f"  {key:<16}{n:>6,}" for key, n in counts.items())])
            for name, counts in found.counts.items()
            if counts
        ),
        _EDITIONS[found.edition],
        *_grouped(found.warnings, "Warning: "),
        *_grouped(found.problems, ""),
        f"{plural(len(found.problems), 'problem') if found.problems else 'No problems'}, "
        f"{plural(len(found.warnings), 'warning')}. "
        f"{found.usable:,} of {plural(found.checked, 'instance')} checked can run.",
    ]
    return "\n\n".join(blocks) + "\n"


def _grouped(problems: list[Problem], lead: str) -> Iterator[str]:
    for kind in dict.fromkeys([*_KINDS, *(problem.kind for problem in problems)]):
        if group := [problem for problem in problems if problem.kind == kind]:
            more = " (--format json lists them all)" if len(group) > MOST_SHOWN else ""
            title = f"{lead}{_KINDS.get(kind, kind)} ({len(group):,})"
            yield f"{title}\n{bullets(group, MOST_SHOWN)}{more}"
