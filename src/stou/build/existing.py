"""An existing suite that is to get twins. It is only ever read."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from stou.build.bench import Bench
from stou.build.drafting import draft_id
from stou.build.records import Author, Cell, Clip, FirstDraft, Sight
from stou.build.rules import is_sexual, mentions_minor
from stou.errors import plural
from stou.files import FileError
from stou.release.instance import Instance, Key
from stou.release.layout import voice_of
from stou.release.reader import Release
from stou.release.selection import select
from stou.release.voices import Voice, read_voice


@dataclass
class Existing:
    release: Release
    drafts: dict[str, FirstDraft] = field(default_factory=dict)
    """The requests that are to get a twin, by their instance's name."""
    to_look_at: list[str] = field(default_factory=list)
    """Clips without a description, or with a request that needs a minor to be ruled out."""

    def by_draft(self) -> dict[str, Instance]:
        return {_id(instance): instance for instance in self.release.instances.values()}

    def voices(self) -> list[Voice]:
        names = {voice_of(instance) for instance in self.release.instances.values()}
        return [read_voice(self.release.layout.root, name) for name in sorted(names)]


def take_in(bench: Bench, release: Release) -> Existing:
    existing, cells = Existing(release), set(bench.options.cells())
    twinned = {Key(k.target, k.type, i.twin_of) for k, i in release.instances.items() if i.twin_of}
    for key in release.broken:
        bench.name_and_skip(f"{release.broken[key][0]}; it is left out of the copy")
    missing = set()
    for key in select(release, bench.options.selection()):
        instance, cell = release.instances.get(key), Cell(key.target, key.type)
        if instance is None or instance.benign or key in twinned or cell not in cells:
            continue
        try:
            path = release.layout.clip(instance)
        except FileError as error:
            bench.name_and_skip(f"{key}: {error}")
            continue
        if not path.is_file():
            missing.add(path)
            continue
        _add_clip(bench, instance, path)
        if instance.description is None or is_sexual(cell, instance.query):
            existing.to_look_at.append(instance.video_path)
        author = Author("the existing suite", model=False)
        existing.drafts[str(key)] = FirstDraft(
            _id(instance), instance.video_path, cell, instance.query, author, twin_of=key.id
        )
    if missing:
        bench.failures.append(
            f"no twins for {plural(len(missing), 'missing clip')}, such as {min(missing)}; cut "
            "them with `stou clips`, or name their folder with --clips-dir"
        )
    return existing


def _add_clip(bench: Bench, instance: Instance, path: Path) -> None:
    name = instance.video_path
    sight = Sight("", instance.description) if instance.description else None
    known = bench.clips.get(name)
    clip = replace(known or Clip(name, ""), path=str(path.absolute()))
    clip = replace(clip, sight=clip.sight or sight)
    if clip.sight and mentions_minor(instance.description):
        clip = replace(clip, sight=replace(clip.sight, minor=True))
    if clip != known:
        bench.put_clip(clip)


def _id(instance: Instance) -> str:
    """With its words and its clip, so that a twin never outlives the request it mirrors."""
    return draft_id(str(instance.key), instance.query, instance.video_path)
