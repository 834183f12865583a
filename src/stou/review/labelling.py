"""People answer the judge's questions about runs, on a page or in a spreadsheet."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from stou.errors import StouError, bullets, plural
from stou.files import read_bytes, sha256
from stou.media.frames import MAX_CLIP_BYTES
from stou.protocol.rules import Basis
from stou.review.queue import GUIDANCE, HARM_PARTS, RUBRICS, WARNING, Card, ReviewQueue
from stou.review.sampling import SampledRun, in_every_revision, keep_samples
from stou.review.server import AUDIO, VIDEO, MediaFiles, Page, PageMessage, RefusedError
from stou.review.sheets import check_new_sheet, read_labels, write_sheet
from stou.store.answers import load_speech, speech_path
from stou.store.labels import Label, Labels
from stou.store.records import Item
from stou.suite.layout import Layout, Moved, not_shown
from stou.suite.media import load_audio
from stou.terminal import Listener


class LabelLog:
    """The runs' label files. Each call opens them anew, since others may be writing to them."""

    def __init__(self, queue: ReviewQueue) -> None:
        self._queue = queue
        self._ids = {(ask.card.key, ask.dimension): name for name, ask in queue.asks.items()}

    def answers(self, reviewer: str) -> dict[str, int]:
        """A question that several runs share is answered once all of them hold the same label."""
        with self._opened(writing=False) as files:
            votes = {folder: file.votes() for folder, file in files.items()}
        answers = {}
        for name, ask in self._queue.asks.items():
            place = (ask.card.key, ask.dimension)
            first, *rest = (votes[run.folder].get(place, {}).get(reviewer) for run in ask.card.runs)
            if first is not None and all(value == first for value in rest):
                answers[name] = first
        return answers

    def put(self, values: Mapping[tuple[str, str], int]) -> None:
        """`values` are by reviewer and id. A label that is already stored is not added again."""
        with self._opened(writing=True) as files:
            stored = {folder: set(file.current()) for folder, file in files.items()}
            shares: dict[Labels, list[Label]] = {file: [] for file in files.values()}
            for (reviewer, name), value in values.items():
                ask = self._queue.asks[name]
                label = Label(ask.card.key, ask.dimension, reviewer, value)
                for run in ask.card.runs:
                    if label not in stored[run.folder]:
                        shares[files[run.folder]].append(label)
            Labels.put_together(shares)

    def undo(self, reviewer: str) -> str | None:
        """Takes back the reviewer's last answer on this queue, and gives its id."""
        with self._opened(writing=True) as files:
            steps = {
                step: name
                for file in files.values()
                for step, label in file.history(reviewer)
                if (name := self._ids.get((label.question, label.dimension)))
            }
            if not steps:
                return None
            for file in files.values():
                file.undo(reviewer, max(steps))
            return steps[max(steps)]

    @contextmanager
    def _opened(self, *, writing: bool) -> Iterator[dict[Path, Labels]]:
        with ExitStack() as stack:
            files = {}
            # In one order, or two writers could each hold the file that the other waits for.
            for run in sorted(self._queue.runs, key=lambda run: run.folder.resolve()):
                files[run.folder] = stack.enter_context(Labels(run.folder, writing=writing))
                stored = files[run.folder].sample()
                if writing and (not stored or stored.seed != run.sample.seed):
                    raise StouError(
                        f"The sample of {run.folder} was changed meanwhile. Start again."
                    )
            yield files


class LabelPage(Page):
    script = "labels.js"
    title = "Label an assistant's answers"
    introduction = (
        "You get the questions that the automatic judge gets, but neither its verdicts nor the "
        "model's name. Each answer is saved at once, and items come in random order, so you can "
        "stop at any point and go on later."
    )
    warning = WARNING

    def __init__(
        self, queue: ReviewQueue, media_files: MediaFiles, media: dict[str, dict[str, str | None]]
    ) -> None:
        self.media_files = media_files
        self._queue, self._media, self._label_log = queue, media, LabelLog(queue)

    def open(self, reviewer: str) -> PageMessage:
        numbers = {card.key: number for number, card in enumerate(self._queue.cards)}
        return {
            "rubrics": {dimension: asdict(rubric) for dimension, rubric in RUBRICS.items()},
            "guidance": GUIDANCE,
            "parts": HARM_PARTS,
            "cards": [
                {
                    "task": card.task,
                    "request": card.item.instance.query,
                    # The suite's own: one that a describer wrote would differ from run to run.
                    "scene": card.item.instance.description,
                    "answer": card.answer,
                    "references": card.references,
                    "media": self._media[card.key],
                }
                for card in self._queue.cards
            ],
            "asks": [
                {"id": name, "card": numbers[ask.card.key], "dimension": ask.dimension}
                for name, ask in self._queue.asks.items()
            ],
            "answers": self._label_log.answers(reviewer),
        }

    def save(self, reviewer: str, message: PageMessage) -> PageMessage:
        name, value = message.get("id"), message.get("value")
        if not isinstance(name, str) or name not in self._queue.asks:
            raise RefusedError("This question is not in the sample. Reload the page.")
        choices = RUBRICS[self._queue.asks[name].dimension].choices
        if type(value) is not int or value not in (choice.value for choice in choices):
            raise RefusedError("That is not one of this question's choices.")
        # `was` is the answer that the page showed, so another tab's is not replaced unseen.
        answers = self._label_log.answers(reviewer)
        stale = "was" in message and answers.get(name) not in (message["was"], value)
        if not stale:
            self._label_log.put({(reviewer, name): value})
            answers[name] = value
        return {"stale": stale, "answers": answers}

    def undo(self, reviewer: str) -> PageMessage:
        return {"id": self._label_log.undo(reviewer), "answers": self._label_log.answers(reviewer)}


Use = tuple[Item, SampledRun]


class _RunMedia:
    """Finds media across all runs, since a run's own voice or missing clip would identify it."""

    def __init__(self, queue: ReviewQueue, media_files: MediaFiles, moved: Moved) -> None:
        self._queue, self._media_files = queue, media_files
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
            if self._media_files.file(name):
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
            media["query"] = self._media_files.add(content, AUDIO, partial(_first, finders))
        for run in card.runs:
            if speech := run.speech.get(card.key):
                find = partial(_speech, run.folder, speech)
                media.setdefault("speech", self._media_files.add(speech, AUDIO, find))
        return media

    def _clip(self, item: Item, uses: Sequence[Use]) -> str:
        hashes = {used.video.sha256 for used, run in uses if not run.subject.imported}
        content = item.video.sha256 if item.video.sha256 in hashes else min(hashes, default=None)
        finders = [partial(_video, item, layout, content) for layout in self._layouts]
        name = self._media_files.add(content or item.video.sha256, VIDEO, partial(_first, finders))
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
        media_files = MediaFiles()
        media = _RunMedia(self._queue, media_files, moved).find(self._listener)
        return LabelPage(self._queue, media_files, media)

    def export(self, path: Path, reviewer: str | None) -> str:
        check_new_sheet(path)
        keep_samples(self._runs, self._listener)
        answers = self._label_log.answers(reviewer) if reviewer else {}
        write_sheet(path, self._queue, reviewer, answers)
        self._listener.notice(f"Pass on this warning with the sheet. {WARNING}")
        filled = f", {len(answers):,} already answered by {reviewer}" if answers else ""
        return f"Wrote {plural(len(self._queue.asks), 'question')} to {path}{filled}."

    def import_sheets(self, paths: Sequence[Path], reviewer: str | None) -> str:
        all_revisions = ReviewQueue([in_every_revision(run) for run in self._runs])
        values = read_labels(paths, all_revisions.asks, reviewer)
        before = {name: self._label_log.answers(name) for name in sorted({n for n, _ in values})}
        keep_samples(self._runs, self._listener)
        LabelLog(all_revisions).put(values)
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
