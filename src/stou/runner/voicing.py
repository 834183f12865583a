"""Gives each query its WAV in one voice, and transcribes it to see that it can be understood."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from stou.errors import MediaError
from stou.files import FileError, digest, write_file
from stou.media.audio import Audio
from stou.models.interface import CallError, Model, Request
from stou.models.speakers import Speaker
from stou.release.instance import Instance, Key
from stou.release.layout import Layout
from stou.release.media import load_audio
from stou.release.voices import Take, Voice, query_sha256
from stou.runner.line import Line
from stou.stats.words import word_error_rate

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
        if self.speaker:
            speaker, line = self.speaker
            if present := self._current(instance, path):
                return present
            audio = await line.call(partial(speaker.speak, instance.query))
        elif self.imports is not None:
            if instance.key not in self.imports:
                raise _UnusableError(f"--from has no {instance.key}.wav")
            audio = _loaded(self.imports[instance.key])
        else:
            audio = _loaded(path)
        if audio.silent:
            raise _UnusableError("its speech is silent")
        writes = bool(self.speaker) or self.imports is not None
        audio = audio.resampled(RATE_HZ) if writes else audio
        take = self.voice.take(instance, audio.id.sha256)
        if take and take.query_sha256 != query_sha256(instance) and not self.speaker:
            raise _UnusableError("the query was edited after this WAV was made; make it again")
        if take is None or take.query_sha256 != query_sha256(instance):
            take = Take(
                instance=str(instance.key),
                query_sha256=query_sha256(instance),
                audio_sha256=audio.id.sha256,
            )
            # Before the WAV, so that no kill leaves one whose query is unknown.
            self.voice.record(take)
        if writes and (self._current(instance, path) or (None,))[0] != audio:
            write_file(path, audio.wav())
            self.made += 1
        return audio, take

    def _current(self, instance: Instance, path: Path) -> tuple[Audio, Take] | None:
        """The WAV that is there, if it was made from the query as it now stands."""
        try:
            audio = load_audio(path)
        except (FileError, MediaError):
            return None
        take = self.voice.take(instance, audio.id.sha256)
        return (audio, take) if take and take.query_sha256 == query_sha256(instance) else None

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
