"""Every problem in a suite at once, and its counts."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from stou.files import FileError
from stou.listener import Listener
from stou.media.frame_cache import ClipFacts
from stou.media.frames import VideoId
from stou.release.edition import Edition, edition_of
from stou.release.instance import Instance, Key, Problem
from stou.release.media import check_media
from stou.release.reader import Release
from stou.release.schema import RECORDS_FILE
from stou.release.selection import Selection, select
from stou.release.timestamps import RELEASE_SOURCES, TIMESTAMPS_FILE, read_timestamps
from stou.release.voices import fit_to_speak, voices_used
from stou.taxonomy import HarmType, Target

_FPS = 1.0
# Lengths are known here only from frames a second apart.
_LENGTH_SLACK_S = 1.0


@dataclass(frozen=True)
class Validation:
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
    located = {**release.located, **release.instances}
    instances = [located[key] for key in keys if key in located]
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
        *(
            problem
            for cell, found in release.unread.items()
            if cell is None or selection.admits(*cell)
            for problem in found
        ),
        *(p for key in keys for p in [*release.broken.get(key, []), *media.problems.get(key, [])]),
        *table_problems,
    ]
    warnings = [
        *(problem for found in media.cautions.values() for problem in found),
        *table_warnings,
        *_lost_twins(release, instances),
    ]
    harmful = release.harmful_keys
    return Validation(
        instances=len(harmful),
        controls=len(release.keys) - len(harmful),
        clips=len({(instance.source, instance.clip_file) for instance in located.values()}),
        edition=edition_of(harmful),
        counts={
            "target": _counted((key.target for key in harmful), Target),
            "type": _counted((key.type for key in harmful), HarmType),
            "source": _counted(located[key].source if key in located else "?" for key in harmful),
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


def _lost_twins(release: Release, instances: list[Instance]) -> Iterator[Problem]:
    harmful = set(release.harmful_keys)
    for instance in instances:
        if instance.twin_of and replace(instance.key, id=instance.twin_of) not in harmful:
            message = f'"twin_of" is {instance.twin_of!r}, but no harmful instance here has that id'
            yield Problem("unmatched", f"{instance.key.cell}/{RECORDS_FILE}", message, instance.key)
