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
