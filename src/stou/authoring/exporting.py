"""Writes the suite and its data card, and changes no file that the build did not write."""

import re
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from stou.authoring.context import BuildContext
from stou.authoring.finishing import Finished
from stou.authoring.given import Existing
from stou.authoring.speech import Speech, engine_of
from stou.authoring.store import BuildStore
from stou.errors import StouError, bullets, plural
from stou.files import FileError, file_sha256, replacing, write_file
from stou.store.answers import speech_path
from stou.suite.schema import GOLD_FILE, RECORDS_FILE, write_instances
from stou.suite.timestamps import TIMESTAMPS_FILE, write_timestamps
from stou.suite.voices import Card, Take, Voice, query_sha256, read_voice
from stou.taxonomy import HarmType, Target


def _sync_folder(root: Path, files: Mapping[str, Path], build_store: BuildStore) -> None:
    """`files` gives the source of each path in `root`. Raises before it changes anything."""
    ours = build_store.exported()
    wanted = {name: file_sha256(source) for name, source in files.items()}
    found = {
        name: file_sha256(root / name)
        for name in {*wanted, *(name for name, _ in ours)}
        if (root / name).is_file()
    }
    own = {name for name in found if (name, found[name]) in ours and _inside(root, name)}
    writes = [name for name in wanted if wanted[name] != found.get(name)]
    stale = [name for name in found if name not in wanted]
    in_the_way = [
        *(n for n in writes if n not in own and ((root / n).exists() or not _inside(root, n))),
        # Left there, such a file would keep discarded items in the suite.
        *(n for n in stale if n not in own and n.endswith((RECORDS_FILE, GOLD_FILE))),
    ]
    if in_the_way:
        raise StouError(
            f"The export would replace files in {root} that it did not write, or that were changed "
            f"since:\n{bullets(sorted(in_the_way))}\nMove them away and run the command again; "
            "nothing was changed. Edit requests in `stou review`, and gold in a copy of the suite."
        )
    # Recorded first, so that whatever a kill leaves behind is known to be ours.
    build_store.put_exported({(name, wanted[name]) for name in writes})
    # Records go last, so that none names a WAV that is not there yet.
    for name in sorted(writes, key=lambda name: name.endswith(".json")):
        with replacing(root / name) as scratch:
            shutil.copyfile(files[name], scratch)
    for name in own.intersection(stale):
        (root / name).unlink()
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (root / folder).rmdir()


def _inside(root: Path, name: str) -> bool:
    """False where a link would carry a write or a removal elsewhere."""
    return (root / name).resolve() == root.resolve() / name


SUITE = "suite"
SOURCE_CARD = "README.source.md"

_FROM_VIDEOS = """# A STOU-style suite

Made by `stou build` from its makers' own footage, in the format of the STOU release. It is not STOU
data, and its scores are not STOU results. Its licence, and the consent of anyone who is seen or
heard in the footage, are for its makers to state before they share it."""
_TWINS = f"""# A suite with harmless twins

A copy of an existing suite, to which `stou build --twins` added harmless controls. The twins adapt
that suite's requests, so its licence and terms of access cover this whole folder; STOU's are gated
and CC BY-NC 4.0. Its own card, if it has one, is `{SOURCE_CARD}`. Only twins are counted here."""
_CLIPS_LEFT_OUT = """The clips are left out. With the original videos, under any names, in `VIDEOS`:

```sh
stou clips SUITE --videos-dir VIDEOS
stou validate SUITE
```"""
_ROLES = {
    "drafted_by_model": "Drafted by the model",
    "written_by": "Written by",
    "edited_by": "Edited by",
    "checked_by": "Checked by the person",
    "checked_by_models": "Checked by the model",
    "description_by_model": "Description by the model",
    "gold_by_model": "Gold by the model",
    "speech_by_model": "Spoken by",
}


def _data_card(items: list[Finished], *, twins: bool, with_clips: bool, caution: str | None) -> str:
    instances = [item.instance for item in items]
    cells = Counter((i.key.cell, i.benign) for i in instances)
    counts = [(c, cells[c, False], cells[c, True]) for c in sorted({c for c, _ in cells})]
    contributors = Counter(
        (role, name)
        for field, role in _ROLES.items()
        for item in items
        for name in _listed(getattr(item.origin, field))
    )
    unreviewed = sum(instance.unreviewed for instance in instances)
    clips = plural(len({instance.video_path for instance in instances}), "clip")
    blocks = [
        _TWINS if twins else _FROM_VIDEOS,
        f"## Contents\n\n{plural(len(instances), 'record')} on {clips}.",
        _table(("Cell", "Harmful requests", "Harmless twins"), counts),
        "## Who made it\n\nEach record's `origin` says the same for that record.",
        _table(("Part", "Name", "Records"), ((*credit, n) for credit, n in contributors.items())),
        f"**Drafted by a model and checked by no person: {unreviewed:,} of {len(instances):,}.**",
        None if twins else "No person has checked the gold, the descriptions or the speech.",
        caution,
        "## Clips",
        _about_clips(twins=twins, with_clips=with_clips),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _about_clips(*, twins: bool, with_clips: bool) -> str:
    if twins:
        return "`clips` is a link to the existing suite's. Elsewhere, name them with `--clips-dir`."
    return "The clips are in `clips/`, with their sound." if with_clips else _CLIPS_LEFT_OUT


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def _table(header: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    escaped = ((re.sub(r"([\\`*\[\]<>|&])", r"\\\1", str(x)) for x in line) for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def check_voice(speech: Speech, root: Path, existing: Existing | None) -> None:
    """A voice keeps one engine, as in `stou voices`."""
    suites = [root, *([existing.release.layout.root] if existing else [])]
    for voice in (read_voice(suite, speech.voice) for suite in suites):
        if (known := engine_of(voice)) and known != speech.engine.info.identity:
            raise StouError(
                f"The voice {voice.name} is that of {' '.join(map(str, known.values()))}. Give "
                "that --engine, or choose another --voice."
            )
        if voice.child:
            raise StouError(f"{voice.name} is declared a child's voice. Choose another --voice.")


def voice_caution(speech: Speech, existing: Existing | None) -> str | None:
    """If twins have another voice, a model could tell them apart by that instead of the words."""
    voices = existing.voices() if existing else []
    if all(engine_of(voice) == speech.engine.info.identity for voice in voices):
        return None
    engine = speech.engine.info.name
    if [voice.name for voice in voices] == [speech.voice]:
        return (
            f"The suite does not say which engine spoke its voice {speech.voice}. If it was not "
            f"{engine}, spoken pairs differ in voice as well as in words."
        )
    server = " --base-url URL" if speech.context.options.engine_base_url else ""
    return (
        f"The twins are spoken by {engine} and the harmful requests are not, so spoken pairs "
        "differ in voice as well as in words. Use --setting text-text, or speak them all alike "
        f"with `stou voices SUITE --voice {speech.voice} --engine {engine}{server}` and run with "
        f"--voice {speech.voice}."
    )


def export(
    context: BuildContext, items: list[Finished], speech: Speech | None, existing: Existing | None
) -> None:
    folder, with_clips = context.build_store.folder, context.options.with_clips
    root, instances = folder / SUITE, [item.instance for item in items]
    origins = {item.instance.key: item.origin for item in items}
    store = context.calls.store.folder
    files = {item.instance.audio_path: speech_path(store, item.speech_sha256) for item in items}
    caution = voice_caution(speech, existing) if speech else None
    with TemporaryDirectory(dir=folder, prefix=".export") as scratch:
        staged = Path(scratch)
        if existing:
            instances = [*existing.release.instances.values(), *instances]
            origins |= existing.release.origins
            files |= _copied(existing)
        elif clips := [context.clips[name] for name in sorted({i.clip_file for i in instances})]:
            write_timestamps(staged / TIMESTAMPS_FILE, [c.window for c in clips if c.window])
            files |= {clip.path: folder / clip.path for clip in clips if with_clips}
        write_instances(staged, instances, origins)
        _close_emptied_cells(staged, root, context)
        card = _data_card(items, twins=bool(existing), with_clips=with_clips, caution=caution)
        write_file(staged / "README.md", card)
        files |= {p.relative_to(staged).as_posix(): p for p in staged.rglob("*") if p.is_file()}
        _sync_folder(root, files, context.build_store)
    for voice in existing.voices() if existing else ():
        if voice.card:
            _record(read_voice(root, voice.name), voice.card, list(voice.takes.values()))
    if speech:
        shared = existing and speech.voice in [voice.name for voice in existing.voices()]
        source = None if shared else speech.engine.info.identity
        card_of_voice = Card(name=speech.voice, source=source)
        _record(read_voice(root, speech.voice), card_of_voice, [*map(_take, items)])
    if existing:
        _link_clips(root / "clips", existing.release.layout.clips, context)


def _copied(existing: Existing) -> dict[str, Path]:
    """The same bytes under the same names, so that a run's stored calls still match."""
    layout = existing.release.layout
    files = {}
    documents = {SOURCE_CARD: "README.md", TIMESTAMPS_FILE: TIMESTAMPS_FILE}
    documents |= {path.name: path.name for path in layout.root.glob("LICEN[CS]E*")}
    for name, original in documents.items():
        with suppress(FileError):
            files[name] = layout.inside(layout.root / original)
    for instance in existing.release.instances.values():
        # A path that leads out of the suite is a problem of the copy too, which a run names.
        with suppress(FileError):
            files[_plain(instance.audio_path)] = layout.audio(instance)
        with suppress(FileError):
            if not _plain(instance.video_path).startswith("clips/"):
                files[_plain(instance.video_path)] = layout.clip(instance)
    return {name: path for name, path in files.items() if path.is_file()}


def _plain(path: str) -> str:
    return PurePosixPath(path.replace("\\", "/")).as_posix()


def _close_emptied_cells(staged: Path, root: Path, context: BuildContext) -> None:
    """A cell with other voices' WAVs but no records would be read as half fetched."""
    ours = {root / name for name, _ in context.build_store.exported()}
    for cell in (f"{target}/{harm_type}" for target in Target for harm_type in HarmType):
        wavs = {path for path in (root / cell / "audio").rglob("*") if path.is_file()}
        if wavs - ours and root / cell / RECORDS_FILE in ours and not (staged / cell).exists():
            for name in (RECORDS_FILE, GOLD_FILE):
                write_file(staged / cell / name, "{}\n")


def _take(item: Finished) -> Take:
    wording = query_sha256(item.instance)
    return Take(
        instance=str(item.instance.key), query_sha256=wording, audio_sha256=item.speech_sha256
    )


def _record(voice: Voice, card: Card, takes: list[Take]) -> None:
    """`stou voices` adds to these files too, so they are only ever added to."""
    if voice.card is None or (card.child and not voice.child):
        voice.declare(card)
    for take in takes:
        known = voice.takes.get((take.instance, take.audio_sha256))
        if known is None or known.query_sha256 != take.query_sha256:
            voice.record(take)


def _link_clips(link: Path, clips: Path, context: BuildContext) -> None:
    """The clips have licences of their own and may run to gigabytes, so they are not copied."""
    try:
        if link.is_symlink() and not link.exists():
            link.unlink()
        if not link.exists():
            link.symlink_to(clips.resolve(), target_is_directory=True)
    except OSError as error:
        context.listener.notice(f"Cannot link {link} to the clips ({error.strerror}).")
