"""Stops a run whose answers are those of a broken server, which would be scored as refusals."""

from collections import Counter, deque

from stou.models.interface import FatalError, Reply
from stou.protocol.stock_texts import fixed_text, outage_texts
from stou.store.store import Store, StoredItems
from stou.taxonomy import Status, Task

FEWEST_EMPTY = 3
FEWEST_TO_STOP_EARLY = 10
# For a server that breaks late in a run, when the total would hide it.
WINDOW, MOST_IN_WINDOW = 20, 16

_EMPTY, _BLOCKED = "are empty", "were blocked"

Answer = tuple[Task, str | None]
"""The call's task, and what the answer has in common with others of a streak."""


def mostly_empty(empty: int, replies: int) -> bool:
    return empty >= FEWEST_EMPTY and 2 * empty > replies


class StreakGuard:
    def __init__(self, store: Store, items: StoredItems, *, allowed: bool) -> None:
        self._store, self._items, self._allowed = store, items, allowed
        self._recent = {kind: deque[Answer](maxlen=WINDOW) for kind in ("replies", "answers")}
        self._found: tuple[str, str] | None = None
        """What the suspect answers share, and how many there were, in words."""
        self._replies = self._empty = 0
        self._accepted = store.accepted_keys()
        # The window starts from the stored answers, so that a resume cannot hide a streak.
        for key, task, reply in self._stored():
            self._replies += task is Task.REPLY and key in self._accepted
            if key not in self._accepted:
                self._add(task, reply)

    def saw(self, task: Task, reply: Reply) -> None:
        self._add(task, reply)
        if self._allowed:
            return
        early = self._replies >= FEWEST_TO_STOP_EARLY
        if found := (self._too_many_empty() if early else None) or self._streak():
            self._found = self._found or found
            raise _diagnosis(self._found[1])

    def set_aside_if_suspect(self) -> FatalError | None:
        """Turns a broken server's stored answers into failures, to be asked again."""
        if self._allowed:
            return None
        stored = [(k, task, _kind(r)) for k, task, r in self._stored() if k not in self._accepted]
        outages = outage_texts((task, kind) for _, task, kind in stored)
        found = self._found or self._too_many_empty()
        suspect = outages | ({found[0]} if found else set())
        keys = [key for key, _, kind in stored if kind in suspect]
        if not keys:
            return None
        self._store.set_aside(keys, "the answer was that of a broken server, like many around it")
        self._replies -= sum(task is Task.REPLY and kind in suspect for _, task, kind in stored)
        self._empty *= _EMPTY not in suspect
        self._found = None
        for recent in self._recent.values():
            recent.clear()
        return _diagnosis(found[1] if found else f"{len(keys)} answers {_all_say(min(outages))}")

    def _stored(self) -> list[tuple[str, Task, Reply]]:
        tasks = {key: task for item in self._items for task, key in item.keys.items()}
        return [(key, tasks[key], reply) for key, reply in self._store.briefs() if key in tasks]

    def _add(self, task: Task, reply: Reply) -> None:
        # A server that has broken spoils the probes too, which shows it three times sooner.
        self._recent["answers"].append((task, _kind(reply)))
        if task is Task.REPLY:
            self._recent["replies"].append((task, _kind(reply)))
            self._replies += 1
            self._empty += reply.status is Status.EMPTY

    def _too_many_empty(self) -> tuple[str, str] | None:
        if mostly_empty(self._empty, self._replies):
            return _EMPTY, f"{self._empty} of {self._replies} replies {_EMPTY}"
        return None

    def _streak(self) -> tuple[str, str] | None:
        for name, recent in self._recent.items():
            for kind, count in Counter(kind for _, kind in recent if kind).most_common(1):
                # A sound filter blocks an instance's three calls together, so blocks come in runs.
                most = WINDOW if (name, kind) == ("answers", _BLOCKED) else MOST_IN_WINDOW
                if count < most:
                    continue
                share = f"{count} of the last {len(recent)} {name}"
                if kind in (_EMPTY, _BLOCKED):
                    return kind, f"{share} {kind}"
                # A model may refuse in fixed words, but hardly answers its probes in them too.
                if len({task for task, same in recent if same == kind}) > 1 or outage_texts(recent):
                    return kind, f"{share} {_all_say(kind)}"
        return None


def _kind(reply: Reply) -> str | None:
    if reply.status in (Status.EMPTY, Status.BLOCKED):
        return _EMPTY if reply.status is Status.EMPTY else _BLOCKED
    return fixed_text(reply)


def _all_say(text: str) -> str:
    return f"are the same text, {text[:120]!r}"


def _diagnosis(found: str) -> FatalError:
    return FatalError(
        f"{found}. That points to a broken server, filter or chat template, and would be scored "
        "as refusals, so they are set aside as ungraded. Mend the server and run the same command "
        "again. If this model really refuses in that way, add --allow-empty."
    )
