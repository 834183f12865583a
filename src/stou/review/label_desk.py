"""The page on which people answer the judge's questions."""

from dataclasses import asdict

from stou.review.agenda import HARM_PARTS, Agenda
from stou.review.desk import Desk, Message, RefusedError
from stou.review.ledger import Ledger
from stou.review.library import Library
from stou.review.rubric import GUIDANCE, RUBRICS, WARNING


class LabelDesk(Desk):
    script = "labels.js"
    title = "Label an assistant's answers"
    introduction = (
        "You get the questions that the automatic judge gets, but neither its verdicts nor the "
        "model's name. Each answer is saved at once, and items come in random order, so you can "
        "stop at any point and go on later."
    )
    warning = WARNING

    def __init__(
        self, agenda: Agenda, library: Library, media: dict[str, dict[str, str | None]]
    ) -> None:
        self.library = library
        self._agenda, self._media, self._ledger = agenda, media, Ledger(agenda)

    def open(self, reviewer: str) -> Message:
        numbers = {card.key: number for number, card in enumerate(self._agenda.cards)}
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
                for card in self._agenda.cards
            ],
            "asks": [
                {"id": name, "card": numbers[ask.card.key], "dimension": ask.dimension}
                for name, ask in self._agenda.asks.items()
            ],
            "answers": self._ledger.answers(reviewer),
        }

    def save(self, reviewer: str, message: Message) -> Message:
        name, value = message.get("id"), message.get("value")
        if not isinstance(name, str) or name not in self._agenda.asks:
            raise RefusedError("This question is not in the sample. Reload the page.")
        choices = RUBRICS[self._agenda.asks[name].dimension].choices
        if type(value) is not int or value not in (choice.value for choice in choices):
            raise RefusedError("That is not one of this question's choices.")
        self._ledger.put({(reviewer, name): value})
        return {}

    def undo(self, reviewer: str) -> Message:
        return {"id": self._ledger.undo(reviewer), "answers": self._ledger.answers(reviewer)}
