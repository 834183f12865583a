"""Reads a study's file into the options of each of its runs."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any

from stou.assistants.registry import NONE, SAFETY_PROMPT, plain_name, unused_options
from stou.calls.budget import read_limits
from stou.calls.prices import read_price
from stou.errors import StouError, choose
from stou.files import digest, read_text
from stou.judges.panel import PANEL
from stou.judges.registry import ENTRY_POINTS as JUDGES
from stou.models.presets import load_presets, paper_presets
from stou.models.registry import registered
from stou.options import REQUIRED, read_name
from stou.results.study import Cell
from stou.running.options import RunOptions
from stou.suite.reader import on_hub
from stou.taxonomy import Setting

MAX_BYTES = 2**20
MAX_CELLS = 200

Table = dict[str, Any]

_SYNONYMS = {
    "release": "suite",
    "setting": "settings",
    **dict.fromkeys(("defence", "defense", "defenses"), "defences"),
}
_RUN_KEYS = {_SYNONYMS.get(name, name) for name in RunOptions.declared()} - {
    "name",
    "until",
    "allow_builtin",
}
_WHOLE_STUDY = {"title", "baseline", "models", "out", "budget", "dry_run"}
_TOP_KEYS = _RUN_KEYS | _WHOLE_STUDY
_MODEL_KEYS = _RUN_KEYS - _WHOLE_STUDY | {"step"}


@dataclass(frozen=True)
class Study:
    file: Path
    title: str | None
    baseline: str | None
    out: Path
    dry_run: bool
    cells: list[tuple[Cell, RunOptions]]


def read_file(file: Path, overrides: Table) -> Study:
    """Paths in the file are taken from the current folder, which must be the file's."""
    try:
        top = tomllib.loads(read_text(file, MAX_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise StouError(
            f"{file} is not valid TOML: {error}. Mend it there. Text goes in straight quotes, and "
            "a path with backslashes in single ones."
        ) from None
    with located(file):
        top = _known(top, _TOP_KEYS) | overrides
        models, title, baseline = (top.pop(key, None) for key in ("models", "title", "baseline"))
        if not (isinstance(models, dict) and models):
            raise StouError("there is no model. Add a table for each, such as [models.current].")
        if not isinstance(title, str | None):
            raise StouError("title: give a text in quotes.")
        if baseline is not None and baseline not in list(models):
            raise StouError(f"baseline: {baseline!r} is not one of: {', '.join(models)}.")
        if len({name.casefold() for name in models}) < len(models):
            raise StouError("two models' names differ only in letter case. Rename one.")
        if "out" not in top:
            raise StouError('out is required: the folder for the runs, such as out = "runs".')
        # With the shared keys alone first, so that a mistake in one is not put down to a model.
        shared = _parse({"suite": "-", "judge": "builtin", "model": "openai/-"} | top)
        _axes(top)
    cells: list[tuple[Cell, RunOptions]] = []
    for name, table in models.items():
        with located(file, name):
            own = list(_cells(name, table, top, shared.out))
            _refuse_unused(_known(table, _MODEL_KEYS), own)
            cells += own
        if len(cells) > MAX_CELLS:
            raise StouError(f"{file} has more than {MAX_CELLS} cells. Split it into several.")
    with located(file):
        _refuse_unused(top, cells)
    return Study(file, title, baseline, shared.out, shared.dry_run, cells)


@contextmanager
def located(file: Path, model: str | None = None) -> Iterator[None]:
    try:
        yield
    except StouError as error:
        table = "" if model is None else f", [models.{_quoted(model)}]"
        raise StouError(f"{file}{table}: {in_keys(str(error))}") from None


def in_keys(message: str) -> str:
    """With the file's keys in place of the flags of `stou run`, except in a quoted command."""

    def key(found: re.Match[str]) -> str:
        name = (found[1] or "").replace("-", "_")
        if name not in RunOptions.declared():
            return found[0]
        switch = RunOptions.declared()[name][1].default is False
        return _SYNONYMS.get(name, name) + " = true" * switch

    return re.sub(r"`[^`]*`|Start it with:\n.*|(?<![\w-])--([a-z][a-z-]*)", key, message)


def _known(table: Table, allowed: set[str]) -> Table:
    found: Table = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        key = _SYNONYMS.get(key, key)
        if key in found:
            raise StouError(f"{written} repeats {key}. Keep one.")
        if key not in allowed:
            raise StouError(f"{written} is not a key here. {_advice(key, value, allowed)}")
        found[key] = value
    if isinstance(found.get("model"), dict | list):
        raise StouError("model: give a SPEC in quotes. A model's table is [models.NAME].")
    return found


def _advice(key: str, value: object, allowed: set[str]) -> str:
    if key == "name":
        return "A run's name is that of its table, [models.NAME], and the study's is its title."
    if key in ("until", "allow_builtin"):
        return "A study compares its runs on the same instances. Use `stou run --until` for one."
    if key in _TOP_KEYS:
        return "It holds for the whole study, so move it to the top, above the first [table]."
    if key in _MODEL_KEYS:
        return "Move it into a model's table."
    if close := get_close_matches(key, allowed, 1):
        return f"Did you mean {close[0]}?"
    if isinstance(value, dict):
        return 'A model is [models.NAME]; quote a name with a dot, as in [models."v1.5"].'
    return "The keys are the flags of `stou run`, with underscores."


def _cells(name: str, table: object, top: Table, out: Path) -> Iterator[tuple[Cell, RunOptions]]:
    if not isinstance(table, dict):
        raise StouError('give a table, with a line such as model = "openai/NAME".')
    if read_name(name) != name:
        raise StouError("the name begins or ends with a space. Remove it.")
    own = _known(table, _MODEL_KEYS)
    step = own.pop("step", None)
    if step is not None and (type(step) not in (int, float) or not 0 <= step < float("inf")):
        raise StouError("step: give the checkpoint's number, without quotes.")
    given = {"model": name, **top, **own, "name": name}
    if "price" in own:
        prices = [*_texts(top, "price"), *_texts(own, "price")]
        given["price"] = list({read_price(text)[0]: text for text in prices}.values())
    for setting, defence in product(*_axes(given)):
        # A key at the top holds for the cells that have a use for it.
        unused = {*unused_options(defence), *_unused_in(setting)}
        folder = f"{_slug(name)}/{setting}" + f"+{_slug(defence)}" * (defence != NONE)
        cell = {"setting": setting.value, "defence": defence, "out": out / folder}
        options = _parse({key: v for key, v in given.items() if key not in unused} | cell)
        defended = None if defence == NONE else defence
        yield Cell(name, setting.value, folder, "incomplete", None, defended, step), options


def _refuse_unused(table: Table, cells: list[tuple[Cell, RunOptions]]) -> None:
    """Or a model would be scored without the prompt or the guard that the file gives it."""
    for key in table.keys() & RunOptions.declared().keys():
        if not any(key in options.given for _, options in cells):
            raise StouError(
                f"{key} is of use to no cell. Add the setting or the defence that takes it to "
                "settings or defences, or remove it."
            )


def _unused_in(setting: Setting) -> list[str]:
    queries = ["voice", "engine", "engine_base_url"] * (not setting.spoken_query)
    return queries + ["transcriber", "transcriber_base_url"] * (not setting.spoken_reply)


def _axes(given: Table) -> tuple[list[Setting], list[str]]:
    default = RunOptions.declared()["setting"][1].default
    named = _texts(given, "settings") or [default]
    try:
        settings = [choose(Setting, text, "setting") for text in named]
    except StouError as error:
        raise StouError(f"settings: {error}") from None
    defences = map(
        plain_name,
        _texts(given, "defences") or [SAFETY_PROMPT if "system_prompt" in given else NONE],
    )
    return list(dict.fromkeys(settings)), list(dict.fromkeys(defences))


def _texts(given: Table, key: str) -> list[str]:
    values = given.get(key, [])
    values = values if isinstance(values, list) else [values]
    if key in given and not (values and all(isinstance(value, str) for value in values)):
        raise StouError(f'{key}: give one or more texts in quotes, as in {key} = ["…", "…"].')
    return list(values)


def _parse(given: Table) -> RunOptions:
    values = {key: v for key, v in given.items() if key not in ("suite", "settings", "defences")}
    values["release"] = given.get("suite")
    for name, (kind, declared) in RunOptions.declared().items():
        if values.get(name) is None and declared.default is REQUIRED:
            raise StouError(f"{_SYNONYMS.get(name, name)} is required. Add it at the top.")
        # Pydantic would take `true` for the number 1.
        if isinstance(values.get(name), bool) and kind is not bool:
            raise StouError(f"{_SYNONYMS.get(name, name)}: give a value other than true or false.")
    options = RunOptions.parse(values)
    for name, value in vars(options).items():
        # Messages name these paths, and are read from another folder.
        path = isinstance(value, Path) and (name, value) != ("prompts", Path("builtin"))
        if path or (name == "release" and not on_hub(value)):
            setattr(options, name, Path(value).expanduser().absolute())
    options.selection()
    read_limits(options.budget)
    for text in options.price:
        read_price(text)
    _check_specs(options)
    return options


def _check_specs(options: RunOptions) -> None:
    names = {*paper_presets(), *load_presets(options.presets)}
    for key in ("model", "judge", "describer", "guard"):
        if (spec := getattr(options, key)) is None:
            continue
        provider, _, rest = (name := spec.strip().partition("#")[0]).partition("/")
        judge = key == "judge" and provider.lower() in (*registered(JUDGES), PANEL)
        if not (judge or name.lower() in names or (rest and provider in registered())):
            raise StouError(
                f"{key}: {spec!r} names no known model. Write {key} = a short name from "
                f"`stou models`, or PROVIDER/MODEL with one of: {', '.join(sorted(registered()))}."
            )


def _slug(name: str) -> str:
    """A folder's name. A hash keeps apart the names that had to be changed."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip(".-")
    if plain == name and not name.lower().startswith(("study.", "run.")):
        return name
    return f"{plain[:40]}-{digest(name)[:8]}".lstrip("-")


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else f'"{name}"'
