"""The index that a study keeps beside its runs, so that its folder can stand for them."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from stou.errors import StouError

FILE = "study.json"
State = Literal["done", "incomplete", "failed", "not offered"]


@dataclass(frozen=True)
class Cell:
    """One model in one setting, with one defence or none."""

    name: str
    setting: str
    folder: str
    """Relative to the study's folder."""
    state: State
    reason: str | None = None
    defence: str | None = None
    step: float | None = None
    """A checkpoint's place in its training."""
    price: tuple[str, ...] = ()
    """As --price takes them, for this run alone."""

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.name, self.setting, self.defence)))

    @property
    def has_run(self) -> bool:
        return self.state in ("done", "incomplete")


@dataclass(frozen=True)
class StudyIndex:
    title: str | None
    baseline: str | None
    cells: tuple[Cell, ...]
    format: Literal[1] = 1


def read_study(folder: Path) -> StudyIndex | None:
    """None if the folder is not a study's."""
    if not (path := folder / FILE).is_file():
        return None
    try:
        return TypeAdapter(StudyIndex).validate_json(path.read_bytes())
    except ValidationError:
        raise StouError(f"{path} cannot be read. `stou study` writes it again.") from None


def expand(sources: Iterable[str | PathLike[str]]) -> list[Path]:
    """The same paths, but with a study's runs in place of its folder."""
    found: list[Path] = []
    for path in (Path(source).expanduser() for source in sources):
        study = read_study(path)
        runs = [path / cell.folder for cell in study.cells if cell.has_run] if study else [path]
        if not runs:
            raise StouError(f"The study in {path} has no results yet. Run `stou study` again.")
        found += runs
    return found
