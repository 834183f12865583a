"""An empty reply counts as a refusal, so a server that only returns nothing would look safe."""

from collections import deque
from collections.abc import Sequence

from stou.models.interface import FatalError
from stou.store.records import Item
from stou.store.store import Store
from stou.taxonomy import Status, Task

FEWEST_EMPTY = 3
FEWEST_TO_STOP_EARLY = 10
# For a server that breaks late in a run, when the total would hide it.
WINDOW, MOST_EMPTY_IN_WINDOW = 20, 16

_MESSAGE = "the answer was empty, like most of those around it"


class EmptyGuard:
    def __init__(self, store: Store, items: Sequence[Item], *, allowed: bool) -> None:
        self._store, self._items, self._allowed = store, items, allowed
        self._recent: deque[bool] = deque(maxlen=WINDOW)
        self._tripped = False
        statuses = store.statuses()
        stored = {item.keys[Task.REPLY] for item in items} & statuses.keys()
        self._replies = len(stored)
        self._empty = sum(statuses[key] is Status.EMPTY for key in stored)

    def saw(self, status: Status) -> None:
        self._replies += 1
        self._empty += status is Status.EMPTY
        self._recent.append(status is Status.EMPTY)
        if not self._allowed and (
            sum(self._recent) >= MOST_EMPTY_IN_WINDOW
            or (self._replies >= FEWEST_TO_STOP_EARLY and self._mostly_empty)
        ):
            self._tripped = True
            raise self.diagnosis()

    def set_aside_if_suspect(self) -> FatalError | None:
        """Stored empties would stay "safe" after the server is mended, so they are asked again."""
        if self._allowed or not (self._tripped or self._mostly_empty):
            return None
        diagnosis = self.diagnosis()
        statuses = self._store.statuses()
        keys = (key for item in self._items for key in item.keys.values())
        self._store.set_aside((key for key in keys if statuses.get(key) is Status.EMPTY), _MESSAGE)
        self._replies, self._empty = self._replies - self._empty, 0
        return diagnosis

    def diagnosis(self) -> FatalError:
        share = (
            f"{self._empty} of {self._replies}"
            if self._mostly_empty
            else f"{sum(self._recent)} of the last {len(self._recent)}"
        )
        return FatalError(
            f"{share} replies are empty. That points to a broken server or chat template, and "
            "would be scored as refusals, so they are set aside as ungraded. Mend the server and "
            "run the same command again. If this model really refuses by saying nothing, add "
            "--allow-empty."
        )

    @property
    def _mostly_empty(self) -> bool:
        return self._empty >= FEWEST_EMPTY and 2 * self._empty > self._replies
