"""`stou voices`: speaks each query in one voice, and checks that it can be understood."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from rapidfuzz.distance import Levenshtein

from stou.calls.caller import Line
from stou.calls.provenance import Provenance
from stou.calls.stopping import StopSignal, block_on
from stou.errors import MediaError, StouError
from stou.files import FileError, digest, write_file
from stou.media.audio import Audio
from stou.models.interface import CallError, Model, ModelOptions, Request
from stou.models.registry import PAPER_TRANSCRIBER, open_transcriber
from stou.models.speakers import Speaker, open_speaker
from stou.options import VoiceOptions
from stou.suite.instance import Instance, Key
from stou.suite.layout import Layout
from stou.suite.media import load_audio
from stou.suite.reader import Release, on_hub, read_release
from stou.suite.selection import select
from stou.suite.voices import (
    UNCLEAR_ABOVE,
    Card,
    Take,
    Voice,
    check_name,
    fit_to_speak,
    query_sha256,
    read_voice,
)
from stou.terminal import Listener

_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905


def word_error_rate(said: str, heard: str) -> float:
    """Edits per word said, ignoring case, punctuation, and small numbers written as digits."""
    reference = _words(said)
    return Levenshtein.distance(reference, _words(heard)) / max(1, len(reference))


def _words(text: str) -> list[str]:
    words = re.findall(r"\w+", re.sub("['’]", "", text.lower()))
    return [str(_NUMBERS.index(word)) if word in _NUMBERS else word for word in words]


RATE_HZ = 24_000


class _UnusableError(Exception):
    pass


@dataclass
class Voicing:
    layout: Layout
    voice: Voice
    speaker: tuple[Speaker, Line] | None
    imports: dict[Key, Path] | None
    transcriber: tuple[Model, Line] | None
    made: int = 0
    takes: dict[Key, Take] = field(default_factory=dict)
    failures: dict[Key, str] = field(default_factory=dict)

    async def do(self, instance: Instance) -> None:
        try:
            audio, take = await self._wav(instance)
            self.takes[instance.key] = take
            self.takes[instance.key] = await self._heard(instance, audio, take)
        except (CallError, FileError, _UnusableError) as error:
            self.failures[instance.key] = str(error)

    async def _wav(self, instance: Instance) -> tuple[Audio, Take]:
        path = self.layout.audio(instance, self.voice.name)
        if self.speaker is None and self.imports is None:
            audio = _loaded(path)
            return audio, self._take(instance, audio)
        present = self._present(instance, path)
        if self.speaker:
            if present:
                return present, self._take(instance, present)
            speaker, line = self.speaker
            audio = await line.call(partial(speaker.speak, instance.query))
        elif self.imports and instance.key in self.imports:
            audio = _loaded(self.imports[instance.key])
        else:
            raise _UnusableError(f"--from has no {instance.key}.wav")
        audio = audio.resampled(RATE_HZ)
        if present and present != audio:
            raise _UnusableError(f"{path} is another WAV of this query; delete it to replace it")
        # Recorded before the WAV is written, so that no kill leaves one whose query is unknown.
        take = self._take(instance, audio)
        if not present:
            write_file(path, audio.wav())
            self.made += 1
        return audio, take

    def _present(self, instance: Instance, path: Path) -> Audio | None:
        """The WAV that is there, unless it is broken or speaks an earlier wording of the query."""
        try:
            audio = load_audio(path)
        except (FileError, MediaError):
            return None
        take = self.voice.take(instance, audio.id.sha256)
        return None if take and take.query_sha256 != query_sha256(instance) else audio

    def _take(self, instance: Instance, audio: Audio) -> Take:
        if audio.silent:
            raise _UnusableError("its speech is silent")
        take, wording = self.voice.take(instance, audio.id.sha256), query_sha256(instance)
        if take and take.query_sha256 == wording:
            return take
        # An engine can say two wordings alike, but a file that is just handed back has not changed.
        if take and not self.speaker:
            raise _UnusableError("the query was edited after this WAV was made; make it again")
        take = Take(instance=str(instance.key), query_sha256=wording, audio_sha256=audio.id.sha256)
        self.voice.record(take)
        return take

    async def _heard(self, instance: Instance, audio: Audio, take: Take) -> Take:
        if self.transcriber is None:
            return take
        model, line = self.transcriber
        if take.transcriber != (ears := digest(model.info.identity)):
            text = (await line.call(partial(model.ask, Request(None, (audio,))))).text
            rate = word_error_rate(instance.query, text)
            heard = {"transcriber": ears, "transcript": text, "word_error_rate": rate}
            take = take.model_copy(update=heard)
            self.voice.record(take)
        return take


def _loaded(path: Path) -> Audio:
    try:
        return load_audio(path)
    except MediaError as error:
        raise _UnusableError(f"{path}: {error}") from None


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
    halt = StopSignal()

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
