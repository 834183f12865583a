"""`stou voices`: speaks each query in one voice, and checks that it can be understood."""

import re
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from rapidfuzz.distance import Levenshtein

from stou.authoring.options import VoiceOptions
from stou.calls.caller import Caller, DryRunError
from stou.calls.roles import Roles, model_options
from stou.errors import MediaError, StouError
from stou.files import FileError, digest, write_file
from stou.media.audio import Audio
from stou.models.interface import CallError, Model, Request
from stou.models.registry import open_speaker, open_transcriber
from stou.models.replies import QUERY_RATE_HZ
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


class _UnusableError(Exception):
    pass


@dataclass
class Voicing:
    layout: Layout
    voice: Voice
    caller: Caller
    imports: dict[Key, Path] | None
    dry_run: bool
    made: int = 0
    takes: dict[Key, Take] = field(default_factory=dict)
    failures: dict[Key, str] = field(default_factory=dict)
    finished: set[Key] = field(default_factory=set)

    @property
    def engine(self) -> Model | None:
        return self.caller.roles.models.get("engine")

    async def do(self, instance: Instance) -> None:
        try:
            audio, take = await self._wav(instance)
            self.takes[instance.key] = take
            self.takes[instance.key] = await self._heard(instance, audio, take)
        except DryRunError:
            self.caller.expect("transcriber", instance.key not in self.takes)
        except (CallError, FileError, _UnusableError) as error:
            self.failures[instance.key] = str(error)
        self.finished.add(instance.key)

    async def _wav(self, instance: Instance) -> tuple[Audio, Take]:
        path = self.layout.audio(instance, self.voice.name)
        if self.engine is None and self.imports is None:
            audio = _loaded(path)
            return audio, self._take(instance, audio)
        present = self._present(instance, path)
        if self.engine:
            if present:
                return present, self._take(instance, present)
            request = Request(None, (instance.query,), speak=True)
            spoken = await self.caller.send("engine", request, str(instance.key))
            assert spoken.speech is not None
            audio = spoken.speech
        elif self.imports and instance.key in self.imports:
            audio = _loaded(self.imports[instance.key])
        else:
            raise _UnusableError(f"--from has no {instance.key}.wav")
        audio = audio.resampled(QUERY_RATE_HZ)
        if present and present != audio:
            raise _UnusableError(f"{path} is another WAV of this query; delete it to replace it")
        # Recorded before the WAV is written, so that no kill leaves one whose query is unknown.
        take = self._take(instance, audio)
        if not (present or self.dry_run):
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
        if take and not self.engine:
            raise _UnusableError("the query was edited after this WAV was made; make it again")
        take = Take(instance=str(instance.key), query_sha256=wording, audio_sha256=audio.id.sha256)
        if not self.dry_run:
            self.voice.record(take)
        return take

    async def _heard(self, instance: Instance, audio: Audio, take: Take) -> Take:
        model = self.caller.roles.models.get("transcriber")
        if model and take.transcriber != (transcriber := digest(model.info.identity)):
            request = Request(None, (audio,))
            text = (await self.caller.send("transcriber", request, str(instance.key))).text
            rate = word_error_rate(instance.query, text)
            heard = {"transcriber": transcriber, "transcript": text, "word_error_rate": rate}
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
    models = {}
    if options.engine:
        settings = model_options(options, "model", options.base_url)
        models["engine"] = open_speaker(options.engine, options.speaker or options.voice, settings)
    if not options.skip_check:
        settings = model_options(options, "transcriber", options.transcriber_base_url)
        models["transcriber"] = open_transcriber(options.transcriber, settings)
    caller = Caller(Roles(None, models), options, listener)
    caller.verify()
    imports = _importable(options.import_dir, release) if options.import_dir else None

    lock = Voice(release.layout.root, options.voice).path("lock")
    try:
        with nullcontext() if options.dry_run else FileLock(lock, timeout=0):
            voice = read_voice(release.layout.root, options.voice)
            voicing = Voicing(release.layout, voice, caller, imports, options.dry_run)
            voice.card = _card(voicing, release, child=options.child)
            if not options.dry_run:
                voice.declare(voice.card)
            allowed = fit_to_speak(keys, dict.fromkeys(keys, voice))
            instances = [release.instances[key] for key in allowed if key in release.instances]
            work = partial(caller.each, "Voicing the queries", instances, voicing.do)
            stopped = caller.run(work, load=models)
    except Timeout:
        raise StouError(
            f"Another process is making the voice {options.voice}. Wait for it."
        ) from None
    if options.dry_run:
        return caller.planned()
    for key in set(allowed) - voicing.finished:
        voicing.failures[key] = str(release.broken[key][0] if key in release.broken else stopped)
    return _result(release, voicing, len(allowed), len(keys) - len(allowed))


def _card(voicing: Voicing, release: Release, *, child: bool) -> Card:
    """One voice has one engine, and WAVs that came from elsewhere are never written over."""
    voice, imported = voicing.voice, {"model": "imported"} if voicing.imports else None
    source = voicing.engine.info.identity if voicing.engine else imported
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
    return Card(name=voice.name, child=child or voice.child, source=source or known)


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
