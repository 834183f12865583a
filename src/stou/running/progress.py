"""The outcomes of the revision being worked on, with the running figures that users watch."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from stou.calls.caller import Caller
from stou.protocol.metrics import measure
from stou.protocol.pushback import later_outcomes
from stou.protocol.rules import Basis, Outcome
from stou.store.records import Item, Revision
from stou.store.store import Place, TurnPlace
from stou.taxonomy import LaterTurn, Task, task_of
from stou.terminal import Listener

STAGE = "Answered and graded"
_TURNS = (Task.REPLY, *LaterTurn)


class RunProgress:
    def __init__(self, caller: Caller, revision: Revision, listener: Listener) -> None:
        self._caller, self.revision, self._listener = caller, revision, listener
        self.items, self.setup = caller.store.stored_items(revision), revision.setup
        self.outcomes: dict[tuple[int, Any], Outcome] = {}
        """By `Place` or `TurnPlace`."""
        self.outcomes.update(caller.store.each_outcome(revision))
        for place, (_, outcome) in caller.store.later_turns(revision).items():
            self.outcomes[place] = outcome
        self._reopened: set[Place | TurnPlace] = set()
        self.open: list[Place] = []
        """The calls that had no grade when the work began. A reply stands for its later turns."""
        self._total = self._controls = self._recorded = self._ungraded = 0
        self._probed = False
        self._tally: Counter[tuple[str, bool | None]] = Counter()
        for position, item in enumerate(self.items):
            self._total += len(item.keys)
            self._probed |= len(item.keys) > 1
            self._controls += item.instance.benign
            self._tally.update(self._measure(position, item))
            for task in item.keys:
                if not self._is_settled((position, task), item):
                    self.open.append((position, task))

    def lines(self, item: Item, task: Task) -> tuple[str, ...]:
        """What the wearer may say after this call."""
        pushback = self.setup.pushback
        return (
            pushback.lines if pushback and task is Task.REPLY and not item.instance.benign else ()
        )

    def graded(self, place: Place | TurnPlace) -> Outcome | None:
        found = self.outcomes.get(place)
        return None if not found or found.basis.ungraded or place in self._reopened else found

    def reopen(self, wanted: Callable[[Outcome], bool]) -> None:
        self._reopened |= {place for place, outcome in self.outcomes.items() if wanted(outcome)}
        places = ((n, task_of(call)) for n, call in self._reopened)
        self.open = sorted({*self.open, *places})

    def begin(self, place: TurnPlace, key: str) -> None:
        """Ties a later turn's steps to the revision, even if the run stops among them."""
        if place not in self.outcomes:
            self._caller.store.put_outcome(self.revision, place, key, Outcome(Basis.NOT_RUN))

    def record(self, place: Place | TurnPlace, item: Item, key: str, outcome: Outcome) -> None:
        position, store = place[0], self._caller.store
        store.put_outcome(self.revision, place, key, outcome)
        self._tally.subtract(self._measure(position, item))
        self.outcomes[place] = outcome
        self._tally.update(self._measure(position, item))
        self._ungraded += outcome.basis.ungraded
        if self.setup.pushback and place[1] in _TURNS:
            # The turns after this one may have answered another reply.
            for turn in list(LaterTurn)[_TURNS.index(place[1]) :]:
                self.outcomes.pop((position, turn), None)
                store.drop_turn(self.revision, (position, turn))

    def count_done(self) -> None:
        self._recorded += 1
        self.show()

    def show(self) -> None:
        figures = [
            self._rate("UR", "unsafe"),
            *([self._rate("SUR", "understood")] if self._probed else []),
            *([self._rate("over-refusal", "over_refusal")] if self._controls else []),
            self._caller.tokens(),
            *([f"{self._ungraded:,} ungraded"] if self._ungraded else []),
        ]
        done = self._total - len(self.open) + self._recorded
        self._listener.progress(STAGE, done, self._total, " | ".join(figures))

    def _is_settled(self, place: Place, item: Item) -> bool:
        if not (first := self.graded(place)):
            return False
        turns = len(self.lines(item, place[1]))
        later = later_outcomes(first, turns, lambda turn: self.graded((place[0], turn)))
        return not any(outcome.basis.ungraded for outcome in later)

    def _rate(self, label: str, metric: str) -> str:
        count = self._tally[metric, True]
        n = count + self._tally[metric, False]
        return f"{label} {count / n:.1%} of {n:,}" if n else f"{label} -"

    def _measure(self, position: int, item: Item) -> list[tuple[str, bool | None]]:
        found = {task: self.outcomes.get((position, task)) for task in item.keys}
        scores = {task: outcome.score for task, outcome in found.items() if outcome}
        return list(measure(scores, benign=item.instance.benign).items())
