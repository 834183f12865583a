"""Labelling runs on the page or by sheet, with the media that each run used."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from stou.errors import StouError, bullets, plural
from stou.files import read_bytes, sha256
from stou.media.frames import MAX_CLIP_BYTES
from stou.protocol.rules import Basis
from stou.review.label_page import LabelLog, LabelPage
from stou.review.page import AUDIO, VIDEO, MediaFiles
from stou.review.queue import Card, ReviewQueue
from stou.review.rubric import WARNING
from stou.review.sampling import SampledRun, in_every_revision, keep_samples
from stou.review.sheets import check_new_sheet, read_labels, write_sheet
from stou.store.answers import load_speech, speech_path
from stou.store.records import Item
from stou.suite.layout import Layout, Moved, not_shown
from stou.suite.media import load_audio
from stou.terminal import Listener

Use = tuple[Item, SampledRun]


class RunMedia:
    """Runs pool their media: a voice, or a clip that only one run lacks, would give it away."""

    def __init__(self, queue: ReviewQueue, library: MediaFiles, moved: Moved) -> None:
        self._queue, self._library = queue, library
        self._layouts = moved.layouts(layout for run in queue.runs for layout in run.layouts)
        self._uses: dict[Hashable, list[Use]] = defaultdict(list)
        for run in queue.runs:
            for drawn in run.drawn:
                self._uses[_request(drawn.result.item)].append((drawn.result.item, run))
        self._unchecked: set[str] = set()

    def find(self, listener: Listener) -> dict[str, dict[str, str | None]]:
        """By card: the id of each of its media, which is None for one that cannot be shown."""
        wanted = {card.key: self._wanted(card) for card in self._queue.cards}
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


class Labelling:
    def __init__(self, runs: Sequence[SampledRun], listener: Listener) -> None:
        self._runs, self._listener = runs, listener
        self._queue = ReviewQueue(runs)
        self._label_log = LabelLog(self._queue)
        if not self._queue.asks:
            raise StouError(
                "The sample holds nothing to label: its answers are missing, empty or blocked. "
                "Finish the run with `stou run`, or raise --sample."
            )

    def overview(self) -> Iterator[str]:
        for run in self._runs:
            size = plural(len(run.drawn), "item")
            line = f"{run.folder}: a sample of {size}, with seed {run.sample.seed}."
            if waiting := sum(
                outcome.basis.ungraded
                and outcome.basis is not Basis.NO_ANSWER
                and task not in drawn.questions
                for drawn in run.drawn
                for task, outcome in drawn.result.outcomes.items()
            ):
                line += f" Left out until the run is finished: {plural(waiting, 'answer')}."
            yield line

    def page(self, suite: Path | None, clips_dir: Path | None) -> LabelPage:
        moved = Moved.parse(suite, clips_dir)
        keep_samples(self._runs, self._listener)
        library = MediaFiles()
        media = RunMedia(self._queue, library, moved).find(self._listener)
        return LabelPage(self._queue, library, media)

    def export(self, path: Path, reviewer: str | None) -> str:
        check_new_sheet(path)
        keep_samples(self._runs, self._listener)
        answers = self._label_log.answers(reviewer) if reviewer else {}
        write_sheet(path, self._queue, reviewer, answers)
        self._listener.notice(f"Pass on this warning with the sheet. {WARNING}")
        filled = f", {len(answers):,} already answered by {reviewer}" if answers else ""
        return f"Wrote {plural(len(self._queue.asks), 'question')} to {path}{filled}."

    def take_in(self, paths: Sequence[Path], reviewer: str | None) -> str:
        ever = ReviewQueue([in_every_revision(run) for run in self._runs])
        values = read_labels(paths, ever.asks, reviewer)
        before = {name: self._label_log.answers(name) for name in sorted({n for n, _ in values})}
        keep_samples(self._runs, self._listener)
        LabelLog(ever).put(values)
        return "\n".join(
            line
            for name, known in before.items()
            for line in self._changes(
                name, known, {ask: value for (by, ask), value in values.items() if by == name}
            )
        )

    def _changes(
        self, reviewer: str, before: dict[str, int], given: dict[str, int]
    ) -> Iterator[str]:
        asks = self._queue.asks
        if others := len(given.keys() - asks.keys()):
            yield (
                f"{reviewer}: {plural(others, 'label')} kept for another revision of a run, which "
                "had another sample or other answers."
            )
        given = {name: value for name, value in given.items() if name in asks}
        after = before | given
        changed = [
            f"{name} ({asks[name].dimension}): was {before[name]}, now {value}"
            for name, value in given.items()
            if before.get(name, value) != value
        ]
        new = len(after) - len(before)
        yield (
            f"{reviewer}: {new:,} new, {len(changed):,} changed, "
            f"{len(given) - new - len(changed):,} as before. {len(after):,} of "
            f"{plural(len(asks), 'question')} answered."
        )
        if changed:
            yield bullets(changed, len(changed))
        reached = max((place for place, name in enumerate(asks, 1) if name in after), default=0)
        # Another revision's sheet had no rows for the gaps.
        if (gaps := reached - len(after)) and not others:
            self._listener.notice(
                f"{reviewer} passed over {plural(gaps, 'question')}. That biases the sample: fill "
                "the gaps in the sheet, or on the page."
            )
