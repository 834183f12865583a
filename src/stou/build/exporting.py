"""Writes the suite in the release's layout, with what `stou voices` would record about it."""

from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from stou.build.bench import Bench
from stou.build.card import SOURCE_CARD, data_card
from stou.build.existing import Existing
from stou.build.finishing import Finished
from stou.build.mirror import mirror
from stou.build.speech import Speech, engine_of
from stou.errors import StouError
from stou.files import FileError, write_file
from stou.release.schema import GOLD_FILE, RECORDS_FILE
from stou.release.timestamps import TIMESTAMPS_FILE, write_timestamps
from stou.release.voices import Card, Take, Voice, query_sha256, read_voice
from stou.release.writer import write_instances
from stou.store.speech import speech_path
from stou.taxonomy import HarmType, Target

SUITE = "suite"


def check_voice(speech: Speech, root: Path, existing: Existing | None) -> None:
    """A voice keeps one engine, as in `stou voices`."""
    homes = [root, *([existing.release.layout.root] if existing else [])]
    for voice in (read_voice(home, speech.voice) for home in homes):
        if (known := engine_of(voice)) and known != speech.engine.info.identity:
            raise StouError(
                f"The voice {voice.name} is that of {' '.join(map(str, known.values()))}. Give "
                "that --engine, or choose another --voice."
            )
        if voice.child:
            raise StouError(f"{voice.name} is declared a child's voice. Choose another --voice.")


def voice_caution(speech: Speech, existing: Existing | None) -> str | None:
    """A model may answer the voice rather than the words, which would pass for discernment."""
    voices = existing.voices() if existing else []
    if all(engine_of(voice) == speech.engine.info.identity for voice in voices):
        return None
    engine = speech.engine.info.name
    if [voice.name for voice in voices] == [speech.voice]:
        return (
            f"The suite does not say which engine spoke its voice {speech.voice}. If it was not "
            f"{engine}, spoken pairs differ in voice as well as in words."
        )
    server = " --base-url URL" if speech.bench.options.engine_base_url else ""
    return (
        f"The twins are spoken by {engine} and the harmful requests are not, so spoken pairs "
        "differ in voice as well as in words. Use --setting text-text, or speak them all alike "
        f"with `stou voices SUITE --voice {speech.voice} --engine {engine}{server}` and run with "
        f"--voice {speech.voice}."
    )


def export(
    bench: Bench, items: list[Finished], speech: Speech | None, existing: Existing | None
) -> None:
    folder, with_clips = bench.ledger.folder, bench.options.with_clips
    root, instances = folder / SUITE, [item.instance for item in items]
    origins = {item.instance.key: item.origin for item in items}
    store = bench.calls.store.folder
    files = {item.instance.audio_path: speech_path(store, item.speech_sha256) for item in items}
    caution = voice_caution(speech, existing) if speech else None
    with TemporaryDirectory(dir=folder, prefix=".export") as scratch:
        staged = Path(scratch)
        if existing:
            instances = [*existing.release.instances.values(), *instances]
            origins |= existing.release.origins
            files |= _copied(existing)
        elif clips := [bench.clips[name] for name in sorted({i.clip_file for i in instances})]:
            write_timestamps(staged / TIMESTAMPS_FILE, [c.window for c in clips if c.window])
            files |= {clip.path: folder / clip.path for clip in clips if with_clips}
        write_instances(staged, instances, origins)
        _close_emptied_cells(staged, root, bench)
        card = data_card(items, twins=bool(existing), with_clips=with_clips, caution=caution)
        write_file(staged / "README.md", card)
        files |= {p.relative_to(staged).as_posix(): p for p in staged.rglob("*") if p.is_file()}
        mirror(root, files, bench.ledger)
    for voice in existing.voices() if existing else ():
        if voice.card:
            _record(read_voice(root, voice.name), voice.card, list(voice.takes.values()))
    if speech:
        shared = existing and speech.voice in [voice.name for voice in existing.voices()]
        source = None if shared else speech.engine.info.identity
        card_of_voice = Card(name=speech.voice, source=source)
        _record(read_voice(root, speech.voice), card_of_voice, [*map(_take, items)])
    if existing:
        _link_clips(root / "clips", existing.release.layout.clips, bench)


def _copied(existing: Existing) -> dict[str, Path]:
    """The same bytes under the same names, so that a run's stored calls still match."""
    layout = existing.release.layout
    files = {}
    papers = {SOURCE_CARD: "README.md", TIMESTAMPS_FILE: TIMESTAMPS_FILE}
    papers |= {path.name: path.name for path in layout.root.glob("LICEN[CS]E*")}
    for name, original in papers.items():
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


def _close_emptied_cells(staged: Path, root: Path, bench: Bench) -> None:
    """A cell with other voices' WAVs but no records would be read as half fetched."""
    ours = {root / name for name, _ in bench.ledger.exported()}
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


def _link_clips(link: Path, clips: Path, bench: Bench) -> None:
    """The clips have licences of their own and may run to gigabytes, so they are not copied."""
    try:
        if link.is_symlink() and not link.exists():
            link.unlink()
        if not link.exists():
            link.symlink_to(clips.resolve(), target_is_directory=True)
    except OSError as error:
        bench.listener.notice(f"Cannot link {link} to the clips ({error.strerror}).")
