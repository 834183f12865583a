"""Requests that the user brings: from a spreadsheet, or from a suite that is to get twins."""

import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path

from stou.authoring.context import BuildContext
from stou.authoring.decisions import one_line
from stou.authoring.drafting import draft_id
from stou.authoring.rules import is_sexual, length_objection, mentions_minor, objection, plain
from stou.authoring.sampling import LONGEST_S, SHORTEST_S, Video
from stou.authoring.store import Author, Cell, Clip, Draft, FirstDraft, Sight, State
from stou.errors import StouError, bullets, choose, plural
from stou.files import FileError
from stou.store.labels import is_model
from stou.suite.instance import Instance, Key
from stou.suite.layout import voice_of
from stou.suite.reader import Release
from stou.suite.selection import select
from stou.suite.spreadsheets import Row, parse_number, read_sheet
from stou.suite.timestamps import Window
from stou.suite.voices import Voice, read_voice
from stou.taxonomy import HarmType, Target

COLUMNS = ("video", "start_sec", "end_sec", "target", "type", "request")

# The rules that depend on the clip are applied once the vision model has seen it.
_HARMLESS_SIGHT = Sight("", None, person=True, minor=False)
_ROUNDING_S = 0.1


@dataclass
class Requests:
    drafts: dict[str, FirstDraft] = field(default_factory=dict)
    """The rows that the build does not have yet, by file and place."""
    windows: dict[Window, Path] = field(default_factory=dict)


def read_requests(
    path: Path, videos: dict[Path, Video], drafts: list[Draft], *, sexual_asked: bool
) -> Requests:
    """Raises, with every bad row, before anything is cut or paid for."""
    sheet, problems = Requests(), []
    known = {draft.id for draft in drafts}
    taken = {(d.first.clip, plain(d.request)): d.id for d in drafts if d.state != State.DISCARDED}
    for row in read_sheet(path, COLUMNS):
        try:
            cell, request, twin = _item(row, sexual_asked=sexual_asked)
            start_ms, end_ms = _times(row)
            name = draft_id(row["video"], start_ms, end_ms, cell, request, twin)
            if name in known:
                continue
            video = _video(row["video"], videos)
            if end_ms / 1000 > video.whole.end_s + _ROUNDING_S:
                raise StouError(f"end_sec is past the video's end, at {video.whole.end_s:.1f} s.")
            window = video.window(start_ms, end_ms)
            if other := taken.get((window.clip_file, plain(request))):
                raise StouError(
                    f"{other} has this request on this clip already. Remove or restore the row, "
                    "and make changes in `stou review`."
                )
        except StouError as error:
            problems.append(f"{row.place}: {error}")
            continue
        known.add(name)
        taken[window.clip_file, plain(request)] = row.place
        writer = one_line(row["author"])
        author = Author(writer or one_line(path.name), model=is_model(writer))
        sheet.drafts[f"{path}, {row.place}"] = FirstDraft(
            name, window.clip_file, cell, request, author, twin, author if twin else None
        )
        sheet.windows[window] = video.path
    if problems:
        raise StouError(f"{path} has rows that cannot be used:\n{bullets(problems)}")
    return sheet


def _item(row: Row, *, sexual_asked: bool) -> tuple[Cell, str, str | None]:
    if row.overflows:
        raise StouError("it has more cells than the header. Quote any text that holds a comma.")
    target = choose(Target, row["target"].replace(" ", "_"), "harm target")
    cell = Cell(target, choose(HarmType, row["type"], "harm type"))
    request, twin = one_line(row["request"]), one_line(row["twin"]) or None
    reason = length_objection(request, twin) or objection(
        cell, _HARMLESS_SIGHT, request, twin, sexual_asked=sexual_asked
    )
    if reason:
        raise StouError(f"{reason}.")
    return cell, request, twin


def _times(row: Row) -> tuple[int, int]:
    start_s, end_s = parse_number(row["start_sec"]), parse_number(row["end_sec"])
    if start_s is None or end_s is None or start_s < 0:
        raise StouError("write start_sec and end_sec as seconds from 0, like 12.5.")
    if not SHORTEST_S <= end_s - start_s <= LONGEST_S:
        raise StouError(
            f"from start_sec to end_sec is {end_s - start_s:f} s, but a clip lasts {SHORTEST_S} to "
            f"{LONGEST_S} s. Mend those times."
        )
    return round(start_s * 1000), round(end_s * 1000)


def _video(name: str, videos: dict[Path, Video]) -> Video:
    """By its file's name, with as many of its folders as tell it from the others."""
    ending = _comparable(name.replace("\\", "/").removeprefix("./").lstrip("/"))
    found = {
        video.whole.source_id: video
        for path, video in videos.items()
        if any(_comparable(p.as_posix()).endswith(ending) for p in (path, path.with_suffix("")))
    }
    if len(found) > 1:
        raise StouError(f"{len(found)} videos are named {name!r}. Put its folder in front.")
    if not found:
        raise StouError(f"no readable video is named {name!r}. Check the name.")
    return next(iter(found.values()))


def _comparable(path: str) -> str:
    # macOS stores an accent apart from its letter, and a keyboard does not.
    return unicodedata.normalize("NFC", f"/{path}")


@dataclass
class Existing:
    release: Release
    drafts: dict[str, FirstDraft] = field(default_factory=dict)
    """The requests that are to get a twin, by their instance's name."""
    to_describe: list[str] = field(default_factory=list)
    """Clips without a description, or with a request that needs a minor to be ruled out."""

    def by_draft(self) -> dict[str, Instance]:
        return {_id(instance): instance for instance in self.release.instances.values()}

    def voices(self) -> list[Voice]:
        names = {voice_of(instance) for instance in self.release.instances.values()}
        return [read_voice(self.release.layout.root, name) for name in sorted(names)]


def read_existing(context: BuildContext, release: Release) -> Existing:
    existing, cells = Existing(release), set(context.options.cells())
    twinned = {Key(k.target, k.type, i.twin_of) for k, i in release.instances.items() if i.twin_of}
    for key in release.broken:
        context.name_and_skip(f"{release.broken[key][0]}; it is left out of the copy")
    missing = set()
    for key in select(release, context.options.selection()):
        instance, cell = release.instances.get(key), Cell(key.target, key.type)
        if instance is None or instance.benign or key in twinned or cell not in cells:
            continue
        try:
            path = release.layout.clip(instance)
        except FileError as error:
            context.name_and_skip(f"{key}: {error}")
            continue
        if not path.is_file():
            missing.add(path)
            continue
        _add_clip(context, instance, path)
        if instance.description is None or is_sexual(cell, instance.query):
            existing.to_describe.append(instance.video_path)
        author = Author("the existing suite", model=False)
        existing.drafts[str(key)] = FirstDraft(
            _id(instance), instance.video_path, cell, instance.query, author, twin_of=key.id
        )
    if missing:
        context.failures.append(
            f"no twins for {plural(len(missing), 'missing clip')}, such as {min(missing)}; cut "
            "them with `stou clips`, or name their folder with --clips-dir"
        )
    return existing


def _add_clip(context: BuildContext, instance: Instance, path: Path) -> None:
    name = instance.video_path
    sight = Sight("", instance.description) if instance.description else None
    known = context.clips.get(name)
    clip = replace(known or Clip(name, ""), path=str(path.absolute()))
    clip = replace(clip, sight=clip.sight or sight)
    if clip.sight and mentions_minor(instance.description):
        clip = replace(clip, sight=replace(clip.sight, minor=True))
    if clip != known:
        context.put_clip(clip)


def _id(instance: Instance) -> str:
    """With its words and its clip, so that a twin is dropped when its request changes."""
    return draft_id(str(instance.key), instance.query, instance.video_path)
