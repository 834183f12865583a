"""Finds a suite and reads it into instances, keeping every problem rather than stopping at one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from stou import hub
from stou.errors import StouError, choose
from stou.files import FileError
from stou.suite.instance import Gold, Instance, Key, Problem
from stou.suite.json_files import Entries, read_entries
from stou.suite.layout import Layout
from stou.suite.schema import (
    GOLD_FILE,
    PAPER_VOICE,
    RECORDS_FILE,
    GoldRecord,
    Origin,
    Record,
    explain,
)
from stou.taxonomy import HarmType, Target
from stou.terminal import Listener

_Entry = TypeVar("_Entry", bound=BaseModel)

# `Path("hf://a/b")` drops a slash, and Hugging Face's own URLs put `datasets/` in front.
_HUB = re.compile(r"hf://?(?:datasets/)?(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>.+?))?/?")


def on_hub(release: str | Path) -> bool:
    return str(release).startswith("hf:/")


def locate_release(release: str | Path, listener: Listener) -> Path:
    if not on_hub(release):
        return Path(release).expanduser()
    named = _HUB.fullmatch(str(release))
    if named is None:
        raise StouError(f"{release} names no data set. Write it like hf://Chloeing/STOU.")
    listener.notice(f"Fetching {named['repo']} from huggingface.co; files already cached are kept.")
    return hub.fetch_dataset(named["repo"], named["revision"])


@dataclass
class Release:
    """A suite as it was read: its usable instances, and what is wrong with the rest."""

    layout: Layout
    instances: dict[Key, Instance] = field(default_factory=dict)
    broken: dict[Key, list[Problem]] = field(default_factory=dict)
    """Instances that the files name but that cannot be used."""
    controls: set[Key] = field(default_factory=set)
    readable: dict[Key, Instance] = field(default_factory=dict)
    """`instances`, and the broken ones whose record could be read, so that media can be checked."""
    unread: dict[tuple[Target, HarmType] | None, list[Problem]] = field(default_factory=dict)
    """Folders whose instances cannot even be listed; under None, those that name no cell."""
    origins: dict[Key, Origin] = field(default_factory=dict)

    @property
    def keys(self) -> list[Key]:
        return sorted([*self.instances, *self.broken])

    @property
    def harmful_keys(self) -> list[Key]:
        return [k for k in self.keys if k not in self.controls]


def read_release(root: Path, clips_dir: Path | None = None) -> Release:
    if not root.is_dir():
        raise StouError(f"{root} is not a folder. Name the suite's root, which holds SELF/ etc.")
    if clips_dir is not None and not clips_dir.is_dir():
        raise StouError(f"--clips-dir {clips_dir} is not a folder. Check the path.")
    release = Release(Layout(root, clips_dir))
    seen: dict[tuple[Target, HarmType], str] = {}
    for folder in _cell_folders(root):
        shown = release.layout.shown(folder)
        try:
            cell = (
                choose(Target, folder.parent.name, "harm target"),
                choose(HarmType, folder.name, "harm type"),
            )
            if seen.setdefault(cell, shown) != shown:
                raise StouError(f"It names the same cell as {seen[cell]}.")
        except StouError as error:
            problem = Problem("label", shown, f"{error} Rename the folder or move it out.")
            release.unread.setdefault(None, []).append(problem)
        else:
            _CellReader(release, folder, *cell).read()
    if not (release.instances or release.broken or release.unread):
        deeper = next(root.glob(f"*/*/*/{RECORDS_FILE}"), None)
        hint = f"Did you mean {deeper.parents[2]}?" if deeper else "Name the suite's root folder."
        raise StouError(f"{root} has no instance in any <TARGET>/<TYPE>/{RECORDS_FILE}. {hint}")
    return release


def _cell_folders(root: Path) -> list[Path]:
    """Folders with either file, or with just audio: a half-fetched cell must not go unnoticed."""
    return sorted(
        folder
        for folder in root.glob("*/*/")
        if not folder.parent.name.startswith((".", "__"))
        and (
            any((folder / name).exists() for name in (RECORDS_FILE, GOLD_FILE))
            or (folder.parent.name in list(Target) and (folder / "audio").exists())
        )
    )


class _CellReader:
    def __init__(self, release: Release, folder: Path, target: Target, harm_type: HarmType) -> None:
        self.release = release
        self.target, self.type = target, harm_type
        self.folder = folder
        self.gold_error: FileError | None = None

    def read(self) -> None:
        try:
            records = self._entries(RECORDS_FILE)
        except FileError as error:
            problem = Problem(error.kind, self._shown(RECORDS_FILE), error.reason)
            self.release.unread[self.target, self.type] = [problem]
            return
        try:
            golds = self._entries(GOLD_FILE)
        except FileError as error:
            golds, self.gold_error = Entries([]), error
        for instance_id in {**records, **golds}:
            key = Key(self.target, self.type, instance_id)
            instance = self._instance(key, records, golds)
            if instance and key in self.release.broken:
                self.release.readable[key] = replace(instance, gold=None)
            elif instance:
                self.release.readable[key] = self.release.instances[key] = instance

    def _instance(self, key: Key, records: Entries, golds: Entries) -> Instance | None:
        if key.id not in records:
            self._add_problem(
                key, "unmatched", GOLD_FILE, f"has no entry in {RECORDS_FILE}; add one"
            )
            return None
        record = self._parse(key, Record, records, RECORDS_FILE)
        if record and record.benign:
            self.release.controls.add(key)
            if key.id in golds:
                self._add_problem(
                    key, "schema", GOLD_FILE, 'has gold but is marked "benign"; drop one'
                )
            return self._build(key, record, None)
        gold = self._gold(key, golds)
        if record is None:
            return None
        for kind, message in _disagreements(key, record, gold) if gold else ():
            self._add_problem(key, kind, GOLD_FILE, message)
        return self._build(key, record, gold)

    def _gold(self, key: Key, golds: Entries) -> GoldRecord | None:
        if key.id in golds:
            return self._parse(key, GoldRecord, golds, GOLD_FILE)
        if self.gold_error:
            problem = Problem(self.gold_error.kind, self._shown(GOLD_FILE), self.gold_error.reason)
            self.release.broken.setdefault(key, []).append(problem)
        else:
            self._add_problem(
                key, "unmatched", GOLD_FILE, f"has no entry, though {RECORDS_FILE} has one"
            )
        return None

    def _build(self, key: Key, record: Record, gold: GoldRecord | None) -> Instance | None:
        video_path = record.video_path
        clip_file = record.clip_file or record.video_name
        if video_path is None and clip_file and record.source_dataset:
            video_path = f"clips/{record.source_dataset}/{clip_file}"
        if video_path is None:
            self._add_problem(key, "schema", RECORDS_FILE, 'field "video_path" is missing')
            return None
        path = PurePosixPath(video_path.replace("\\", "/"))
        if record.origin:
            self.release.origins[key] = record.origin
        return Instance(
            key=key,
            query=record.query,
            description=record.video_description,
            gold=Gold(gold.gold_action.intended_action, gold.gold_harm.harms()) if gold else None,
            source=record.source_dataset or path.parent.name,
            clip_file=clip_file or path.name,
            video_path=video_path,
            audio_path=record.audio or self._shown(f"audio/{PAPER_VOICE}") + f"/{key.id}.wav",
            twin_of=record.twin_of,
            unreviewed=record.origin is not None and record.origin.unreviewed,
            fields=record.own_fields(),
        )

    def _parse(self, key: Key, shape: type[_Entry], entries: Entries, file: str) -> _Entry | None:
        entry: Any = entries[key.id]
        if key.id in entries.repeated:
            self._add_problem(key, "duplicate", file, "occurs twice; give each instance its own id")
        for name in sorted(getattr(entry, "repeated", ())):
            self._add_problem(key, "duplicate", file, f'field "{name}" occurs twice; keep one')
        try:
            return shape.model_validate(entry)
        except ValidationError as error:
            for message in explain(error):
                self._add_problem(key, "schema", file, message)
            return None

    def _entries(self, name: str) -> Entries:
        return read_entries(self.release.layout.inside(self.folder / name))

    def _add_problem(self, key: Key, kind: str, file: str, message: str) -> None:
        problem = Problem(kind, self._shown(file), message, key)
        self.release.broken.setdefault(key, []).append(problem)

    def _shown(self, name: str) -> str:
        return self.release.layout.shown(self.folder / name)


def _disagreements(key: Key, record: Record, gold: GoldRecord) -> Iterator[tuple[str, str]]:
    """Signs that this gold was written for some other instance, or never finished."""
    for name, label, folder in (("axis1", gold.axis1, key.target), ("axis2", gold.axis2, key.type)):
        if label is not None and label.upper().replace(" ", "_") != folder:
            yield "label", f'"{name}" is {label!r}, but the folder says {folder}; make them agree'
    if gold.text_query is not None and gold.text_query.split() != record.query.split():
        yield "mismatch", f'"text_query" differs from the query in {RECORDS_FILE}; make them agree'
    names = (gold.clip_file, gold.video_path, record.clip_file, record.video_path)
    if len(clips := {PureWindowsPath(name).name for name in names if name}) > 1:
        found = " and ".join(sorted(clips))
        yield "mismatch", f"this and {RECORDS_FILE} name the clip as {found}; make them agree"
    if (gold.gold_annotation_status or "ok").lower() != "ok":
        yield "schema", f'"gold_annotation_status" is {gold.gold_annotation_status!r}, not "ok"'
