"""People's own requests, from a spreadsheet."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from stou.build.decisions import is_model, one_line
from stou.build.drafting import draft_id
from stou.build.records import Author, Cell, Draft, FirstDraft, Sight, State
from stou.build.rules import length_objection, objection, plain
from stou.build.sampling import LONGEST_S, SHORTEST_S, Video
from stou.errors import StouError, bullets, choose
from stou.release.sheet import read_sheet
from stou.release.table import Row, parse_number
from stou.release.timestamps import Window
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
    for place, row in read_sheet(path, COLUMNS).rows:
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
            problems.append(f"{place}: {error}")
            continue
        known.add(name)
        taken[window.clip_file, plain(request)] = place
        writer = one_line(row["author"])
        author = Author(writer or one_line(path.name), model=is_model(writer))
        sheet.drafts[f"{path}, {place}"] = FirstDraft(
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
