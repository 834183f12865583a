"""Finds the clips and recordings of the sampled items, and checks that the runs used just these."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from stou.errors import StouError, plural
from stou.files import read_bytes, sha256
from stou.listener import Listener
from stou.media.frames import MAX_CLIP_BYTES
from stou.release.layout import Layout
from stou.release.media import load_audio
from stou.release.moved import Moved, not_shown
from stou.review.agenda import Agenda, Card
from stou.review.library import AUDIO, VIDEO, Library
from stou.review.sampling import SampledRun
from stou.store.records import Item
from stou.store.speech import load_speech, speech_path

Use = tuple[Item, SampledRun]


class RunMedia:
    """Runs pool their media: a voice, or a clip that only one run lacks, would give it away."""

    def __init__(self, agenda: Agenda, library: Library, moved: Moved) -> None:
        self._agenda, self._library = agenda, library
        self._layouts = moved.layouts(layout for run in agenda.runs for layout in run.layouts)
        self._uses: dict[Hashable, list[Use]] = defaultdict(list)
        for run in agenda.runs:
            for drawn in run.drawn:
                self._uses[_request(drawn.result.item)].append((drawn.result.item, run))
        self._unchecked: set[str] = set()

    def find(self, listener: Listener) -> dict[str, dict[str, str | None]]:
        """By card: the id of each of its media, which is None for one that cannot be shown."""
        wanted = {card.key: self._wanted(card) for card in self._agenda.cards}
        names = {name for media in wanted.values() for name in media.values()}
        present = set()
        for done, name in enumerate(names, 1):
            if self._library.file(name):
                present.add(name)
            listener.progress("Checking media", done, len(names))
        if absent := len(names - present):
            listener.notice(not_shown(absent, len(names)))
        if unchecked := len(present & self._unchecked):
            listener.notice(
                f"Found by name alone: {plural(unchecked, 'clip')}. An imported run does not "
                "record what its model saw."
            )
        return {
            key: {kind: name if name in present else None for kind, name in media.items()}
            for key, media in wanted.items()
        }

    def _wanted(self, card: Card) -> dict[str, str]:
        uses = self._uses[_request(card.item)]
        media = {"clip": self._clip(card.item, uses)}
        if spoken := [(item.audio.sha256, item, run) for item, run in uses if item.audio]:
            content, item, run = min(spoken, key=lambda use: use[0])
            voices = (*run.subject.voices, None)
            finders = [partial(_query, item, at, voice) for at in self._layouts for voice in voices]
            media["query"] = self._library.add(content, AUDIO, partial(_first, finders))
        for run in card.runs:
            if speech := run.speech.get(card.key):
                find = partial(_speech, run.folder, speech)
                media.setdefault("speech", self._library.add(speech, AUDIO, find))
        return media

    def _clip(self, item: Item, uses: Sequence[Use]) -> str:
        hashes = {used.video.sha256 for used, run in uses if not run.subject.imported}
        content = item.video.sha256 if item.video.sha256 in hashes else min(hashes, default=None)
        finders = [partial(_video, item, layout, content) for layout in self._layouts]
        name = self._library.add(content or item.video.sha256, VIDEO, partial(_first, finders))
        if content is None:
            self._unchecked.add(name)
        return name


def _request(item: Item) -> Hashable:
    instance = item.instance
    return instance.key, instance.query, instance.source, instance.clip_file


def _first(finders: Iterable[Callable[[], Path | None]]) -> Path:
    for find in finders:
        with suppress(StouError):
            if path := find():
                return path
    raise StouError("is missing, or has changed since the run")


def _video(item: Item, layout: Layout, content: str | None) -> Path | None:
    path = layout.clip(item.instance)
    return path if content in (sha256(read_bytes(path, MAX_CLIP_BYTES)), None) else None


def _query(item: Item, layout: Layout, voice: str | None) -> Path | None:
    path = layout.audio(item.instance, voice)
    return path if load_audio(path).id == item.audio else None


def _speech(folder: Path, content: str) -> Path:
    load_speech(folder, content)
    return speech_path(folder, content)
