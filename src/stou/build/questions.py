"""The builder's prompts, which are files in `prompts/`."""

import tomllib
from functools import cache
from importlib import resources

from stou.build.records import Cell
from stou.media.frames import VideoId
from stou.protocol.questions import Question
from stou.protocol.template import Section, fill, fill_text, split_sections
from stou.taxonomy import HarmType, Target


def question(name: str, video: VideoId | None = None, **texts: str) -> Question:
    sections = _sections(name)
    values: dict[str, str | VideoId] = {"video": video or "", **texts}
    user = sections.get("user") or sections[None]
    return Question(fill_text(sections.get("system", ()), {}) or None, fill(user, values))


def meaning(label: Target | HarmType) -> str:
    return _meanings()[label]


def cell_words(cell: Cell) -> dict[str, str]:
    return {"party": meaning(cell.target), "harm": meaning(cell.type)}


@cache
def _sections(name: str) -> dict[str | None, Section]:
    return dict(split_sections(_read(f"{name}.txt")))


@cache
def _meanings() -> dict[str, str]:
    tables = tomllib.loads(_read("cells.toml"))
    return {**tables["targets"], **tables["types"]}


def _read(name: str) -> str:
    return (resources.files("stou.build") / "prompts" / name).read_text("utf-8")
