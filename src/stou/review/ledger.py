"""A reviewer's answers by the agenda's ids, kept in the labels of the runs that they are about."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from stou.errors import StouError
from stou.review.agenda import Agenda
from stou.store.labels import Label, Labels


class Ledger:
    """Opens the files anew each time: another page, or an import, may be writing to them too."""

    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self._ids = {(ask.card.key, ask.dimension): name for name, ask in agenda.asks.items()}

    def answers(self, reviewer: str) -> dict[str, int]:
        """A question that several runs share is answered once all of them hold the same label."""
        with self._opened(writing=False) as files:
            votes = {folder: file.votes() for folder, file in files.items()}
        answers = {}
        for name, ask in self._agenda.asks.items():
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
                ask = self._agenda.asks[name]
                label = Label(ask.card.key, ask.dimension, reviewer, value)
                for run in ask.card.runs:
                    if label not in standing[run.folder]:
                        shares[files[run.folder]].append(label)
            Labels.put_together(shares)

    def undo(self, reviewer: str) -> str | None:
        """Takes back the reviewer's last answer on this agenda, and gives its id."""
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
            for run in sorted(self._agenda.runs, key=lambda run: run.folder.resolve()):
                files[run.folder] = stack.enter_context(Labels(run.folder, writing=writing))
                stored = files[run.folder].sample()
                if writing and (not stored or stored.seed != run.sample.seed):
                    raise StouError(
                        f"The sample of {run.folder} was changed meanwhile. Start again."
                    )
            yield files
