"""The page on which people answer the judge's questions, and the log of their answers."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

from stou.errors import StouError
from stou.review.page import MediaFiles, Page, PageMessage, RefusedError
from stou.review.queue import HARM_PARTS, ReviewQueue
from stou.review.rubric import GUIDANCE, RUBRICS, WARNING
from stou.store.labels import Label, Labels


class LabelLog:
    """Opens the files anew each time: another page, or an import, may be writing to them too."""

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
        """`values` are by reviewer and id. A repeat adds nothing for an undo to stumble on."""
        with self._opened(writing=True) as files:
            standing = {folder: set(file.current()) for folder, file in files.items()}
            shares: dict[Labels, list[Label]] = {file: [] for file in files.values()}
            for (reviewer, name), value in values.items():
                ask = self._queue.asks[name]
                label = Label(ask.card.key, ask.dimension, reviewer, value)
                for run in ask.card.runs:
                    if label not in standing[run.folder]:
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
        self, queue: ReviewQueue, library: MediaFiles, media: dict[str, dict[str, str | None]]
    ) -> None:
        self.library = library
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
        self._label_log.put({(reviewer, name): value})
        return {}

    def undo(self, reviewer: str) -> PageMessage:
        return {"id": self._label_log.undo(reviewer), "answers": self._label_log.answers(reviewer)}
