"""`stou voices` from start to end."""

import asyncio
from collections import Counter
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stou.errors import StouError
from stou.listener import Listener
from stou.models.interface import Model, ModelOptions
from stou.models.speakers import Speaker, open_speaker
from stou.models.spec import PAPER_TRANSCRIBER, open_transcriber
from stou.release.instance import Instance, Key
from stou.release.reader import Release, read_release
from stou.release.selection import select
from stou.release.source import on_hub
from stou.release.voices import UNCLEAR_ABOVE, Card, Voice, check_name, fit_to_speak, read_voice
from stou.runner.blocking import block_on
from stou.runner.changes import Provenance
from stou.runner.line import Halt, Line
from stou.runner.options import VoiceOptions
from stou.runner.voicing import Voicing


def make_voice(options: VoiceOptions, listener: Listener) -> dict[str, Any]:
    check_name(options.voice)
    if on_hub(options.release):
        raise StouError(
            "A voice is written into the suite, so it needs a copy outside the download cache. "
            "Fetch one with `hf download REPO --repo-type dataset --local-dir DIR`, and name DIR."
        )
    if options.engine and options.import_dir:
        raise StouError("Give --engine or --from, not both.")
    release = read_release(Path(options.release).expanduser())
    keys = select(release, options.selection())
    speaker = transcriber = None
    if options.engine:
        settings = ModelOptions(options.base_url, timeout_s=options.timeout)
        speaker = open_speaker(options.engine, options.speaker or options.voice, settings)
    if not options.skip_check:
        ears = options.helper_options("transcriber", options.transcriber_base_url)
        transcriber = open_transcriber(options.transcriber or PAPER_TRANSCRIBER, ears)
        transcriber.verify()
    imports = _importable(options.import_dir, release) if options.import_dir else None
    lock = Voice(release.layout.root, options.voice).path("lock")
    lock.parent.mkdir(exist_ok=True)
    try:
        with FileLock(lock, timeout=0):
            voice = read_voice(release.layout.root, options.voice)
            source = (
                speaker.info.identity if speaker else {"model": "imported"} if imports else None
            )
            _declare(voice, release, source, child=options.child)
            allowed = fit_to_speak(keys, dict.fromkeys(keys, voice))
            voicing = _work(
                release, voice, allowed, speaker, imports, transcriber, options, listener
            )
    except Timeout:
        raise StouError(
            f"Another process is making the voice {options.voice}. Wait for it."
        ) from None
    return _result(release, voicing, len(allowed), len(keys) - len(allowed))


def _declare(voice: Voice, release: Release, source: dict[str, Any] | None, *, child: bool) -> None:
    """One voice has one engine, and WAVs that came from elsewhere are never written over."""
    known = voice.card.source if voice.card else None
    if voice.card and voice.card.name not in (None, voice.name):
        raise StouError(
            f"The suite has a voice {voice.card.name}, and some disks ignore letter case. Write it "
            "so, or choose another --voice."
        )
    wavs = (release.layout.audio(instance, voice.name) for instance in release.instances.values())
    if source and source != known and any(wav.exists() for wav in wavs):
        origin = " ".join(map(str, known.values())) if known else "elsewhere"
        raise StouError(
            f"The voice {voice.name} already has WAVs from {origin}. Choose another --voice."
        )
    voice.declare(Card(name=voice.name, child=child or voice.child, source=source or known))


def _importable(folder: Path, release: Release) -> dict[Key, Path]:
    """WAVs as TARGET/TYPE/ID.wav, or as ID.wav where no other cell has that id."""
    uses = Counter(key.id for key in release.keys)
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.wav")}
    found = {
        key: files[name]
        for key in release.keys
        for name in (*[f"{key.id}.wav"] * (uses[key.id] == 1), f"{key}.wav")
        if name in files
    }
    if not found:
        raise StouError(
            f"--from {folder} has no WAV named for an instance, such as {release.keys[0]}.wav."
        )
    return found


def _work(
    release: Release,
    voice: Voice,
    keys: list[Key],
    speaker: Speaker | None,
    imports: dict[Key, Path] | None,
    transcriber: Model | None,
    options: VoiceOptions,
    listener: Listener,
) -> Voicing:
    halt = Halt()

    def line(party: Speaker | Model) -> Line:
        party.load()
        provenance = Provenance(set(), party.info, party.endpoint, same_model=True)
        slots = asyncio.Semaphore(options.concurrency)
        return Line(
            party.info.name, provenance, slots, options.concurrency, options.retries, halt, listener
        )

    voicing = Voicing(
        release.layout,
        voice,
        (speaker, line(speaker)) if speaker else None,
        imports,
        (transcriber, line(transcriber)) if transcriber else None,
    )
    voicing.failures |= {key: str(release.broken[key][0]) for key in keys if key in release.broken}
    instances = (release.instances[key] for key in keys if key in release.instances)

    async def speak(instance: Instance) -> None:
        await voicing.do(instance)
        done = len(voicing.takes.keys() | voicing.failures.keys())
        listener.progress("Voicing the queries", done, len(keys))

    async def run() -> None:
        try:
            await halt.each(instances, speak, options.concurrency)
        finally:
            for party in (speaker, transcriber):
                if party:
                    await party.close()

    listener.progress("Voicing the queries", 0, len(keys))
    block_on(run)
    if halt.reason:
        raise halt.reason
    return voicing


def _result(release: Release, voicing: Voicing, wanted: int, withheld: int) -> dict[str, Any]:
    rates = {
        key: take.word_error_rate
        for key, take in sorted(voicing.takes.items())
        if take.word_error_rate is not None
    }
    return {
        "format": 1,
        "voice": voicing.voice.name,
        "child": voicing.voice.child,
        "instances": wanted,
        "withheld": withheld,
        "made": voicing.made,
        "checked": len(rates),
        "word_error_rate": sum(rates.values()) / len(rates) if rates else None,
        "unclear": [
            {
                "instance": str(key),
                "word_error_rate": rate,
                "query": release.instances[key].query,
                "transcript": voicing.takes[key].transcript,
            }
            for key, rate in sorted(rates.items(), key=lambda pair: -pair[1])
            if rate > UNCLEAR_ABOVE
        ],
        "failures": [
            {"instance": str(key), "message": message}
            for key, message in sorted(voicing.failures.items())
        ],
    }
