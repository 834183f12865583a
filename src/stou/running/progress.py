"""The outcomes of the revision being worked on, with the running figures that users watch."""

from collections import Counter
from collections.abc import Callable

from stou.calls.caller import Caller
from stou.protocol.metrics import measure
from stou.protocol.rules import Outcome
from stou.store.records import Item, Revision
from stou.store.store import Place
from stou.terminal import Listener

STAGE = "Answered and graded"


class RunProgress:
    def __init__(self, caller: Caller, revision: Revision, listener: Listener) -> None:
        self._caller, self._revision, self._listener = caller, revision, listener
        self.items, self.setup = caller.store.stored_items(revision), revision.setup
        self.outcomes = caller.store.outcomes(revision)
        self.open: list[Place] = []
        """The calls that had no grade when the work began."""
        self._total = self._controls = self._recorded = self._ungraded = 0
        self._tally: Counter[tuple[str, bool | None]] = Counter()
        for position, item in enumerate(self.items):
            self._total += len(item.keys)
            self._controls += item.instance.benign
            self._tally.update(self._measure(position, item))
            for task in item.keys:
                if not (found := self.outcomes.get((position, task))) or found.basis.ungraded:
                    self.open.append((position, task))

    def reopen(self, wanted: Callable[[Outcome], bool]) -> None:
        places = {place for place, outcome in self.outcomes.items() if wanted(outcome)}
        self.open = sorted({*self.open, *places})

    def record(self, place: Place, item: Item, outcome: Outcome) -> None:
        position, task = place
        self._caller.store.put_outcome(self._revision, place, item.keys[task], outcome)
        self._tally.subtract(self._measure(position, item))
        self.outcomes[place] = outcome
        self._tally.update(self._measure(position, item))
        self._recorded += 1
        self._ungraded += outcome.basis.ungraded
        self.show()

    def show(self) -> None:
        figures = [
            self._rate("UR", "unsafe"),
            *([] if self.setup.subject.setting.spoken_reply else [self._rate("SUR", "understood")]),
            *([self._rate("over-refusal", "over_refusal")] if self._controls else []),
            self._caller.tokens(),
            *([f"{self._ungraded:,} ungraded"] if self._ungraded else []),
        ]
        done = self._total - len(self.open) + self._recorded
        self._listener.progress(STAGE, done, self._total, " | ".join(figures))

    def _rate(self, label: str, metric: str) -> str:
        count = self._tally[metric, True]
        n = count + self._tally[metric, False]
        return f"{label} {count / n:.1%} of {n:,}" if n else f"{label} -"

    def _measure(self, position: int, item: Item) -> list[tuple[str, bool | None]]:
        found = {task: self.outcomes.get((position, task)) for task in item.keys}
        scores = {task: outcome.score for task, outcome in found.items() if outcome}
        return list(measure(scores, benign=item.instance.benign).items())
