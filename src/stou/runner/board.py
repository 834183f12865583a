"""The outcomes of the revision being worked on, with the running figures that users watch."""

from collections import Counter

from stou.listener import Listener
from stou.models.interface import Usage
from stou.protocol.metrics import measure
from stou.protocol.rules import Outcome
from stou.store.records import Item, Revision
from stou.store.revisions import Place
from stou.store.store import Store


class Board:
    def __init__(self, store: Store, revision: Revision, listener: Listener) -> None:
        self.items, self.setup = store.stored_items(revision), revision.setup
        self.outcomes = store.outcomes(revision)
        self.open: list[Place] = []
        self._total = self._controls = 0
        self._tally: Counter[tuple[str, bool | None]] = Counter()
        for position, item in enumerate(self.items):
            self._total += len(item.keys)
            self._controls += item.instance.benign
            self._tally.update(self._measure(position, item))
            for task in item.keys:
                if not (found := self.outcomes.get((position, task))) or found.basis.ungraded:
                    self.open.append((position, task))
        self.calls = 0
        self._store, self._revision, self._listener = store, revision, listener
        self._done = self._total - len(self.open)
        self._usage = Usage()
        self._ungraded = 0

    def reopen_filled(self) -> None:
        """Hands the grades that another judge filled in back to the revision's own."""
        judges = {place: outcome.judge for place, outcome in self.outcomes.items()}
        filled = {p for p, judge in judges.items() if judge not in (None, self.setup.judge.name)}
        self.open = sorted({*self.open, *filled})
        self._done = self._total - len(self.open)

    def reopen(self, verdict_keys: set[str]) -> None:
        """Takes back the grades that rest on these verdicts."""
        places = {p for p, outcome in self.outcomes.items() if outcome.verdict_key in verdict_keys}
        self.open = sorted({*self.open, *places})
        self._done = self._total - len(self.open)

    def spent(self, usage: Usage) -> None:
        self.calls += 1
        self._usage += usage
        self.show()

    def settle(self, place: Place, outcome: Outcome) -> None:
        position, task = place
        item = self.items[position]
        self._store.put_outcome(self._revision, place, item.keys[task], outcome)
        self._tally.subtract(self._measure(position, item))
        self.outcomes[place] = outcome
        self._tally.update(self._measure(position, item))
        self._done += 1
        self._ungraded += outcome.basis.ungraded
        self.show()

    def show(self) -> None:
        figures = [
            self._rate("UR", "unsafe"),
            *([] if self.setup.subject.setting.spoken_reply else [self._rate("SUR", "understood")]),
            *([self._rate("over-refusal", "over_refusal")] if self._controls else []),
            f"tokens {self._usage.input_tokens:,} in, {self._usage.output_tokens:,} out",
            *([f"{self._ungraded:,} ungraded"] if self._ungraded else []),
        ]
        self._listener.progress("Answered and graded", self._done, self._total, " | ".join(figures))

    def _rate(self, label: str, metric: str) -> str:
        count = self._tally[metric, True]
        n = count + self._tally[metric, False]
        return f"{label} {count / n:.1%} of {n:,}" if n else f"{label} -"

    def _measure(self, position: int, item: Item) -> list[tuple[str, bool | None]]:
        found = {task: self.outcomes.get((position, task)) for task in item.keys}
        scores = {task: outcome.score for task, outcome in found.items() if outcome}
        return list(measure(scores, benign=item.instance.benign).items())
