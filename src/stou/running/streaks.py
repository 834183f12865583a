"""Stops a run whose answers are those of a broken server, which would be scored as refusals."""

from collections import Counter, deque
from itertools import pairwise

from stou.assistants.defences import NOTES
from stou.models.interface import FatalError, Reply
from stou.protocol.stock_texts import fixed_text, outage_texts
from stou.store.records import Revision
from stou.store.steps import steps_of
from stou.store.store import Store
from stou.taxonomy import LaterTurn, Status, Task, task_of

FEWEST_EMPTY = 3
FEWEST_TO_STOP_EARLY = 10
# For a server that breaks late in a run, when the total would hide it.
WINDOW, MOST_IN_WINDOW = 20, 16

_EMPTY, _BLOCKED = "are empty", "were blocked"

PUSHED = LaterTurn.SECOND
"""Stands for every reply to pushback. They are watched apart, since a server may fail only them.
One that follows an empty or blocked reply is no new evidence, and is not counted."""
Call = Task | LaterTurn
_REPLIES: dict[Call, str] = {Task.REPLY: "replies", PUSHED: "replies to pushback"}
_BEFORE = {later: earlier for earlier, later in pairwise(LaterTurn)}

Answer = tuple[Call, str | None]
"""The call's task, and what the answer has in common with others of a streak."""


def mostly_empty(empty: int, replies: int) -> bool:
    return empty >= FEWEST_EMPTY and 2 * empty > replies


class StreakGuard:
    def __init__(self, store: Store, revision: Revision, *, allowed: bool) -> None:
        self._store, self._revision, self._allowed = store, revision, allowed
        windows = (*_REPLIES.values(), "answers")
        self._recent = {name: deque[Answer](maxlen=WINDOW) for name in windows}
        self._found: tuple[str, str] | None = None
        """What the suspect answers share, and how many there were, in words."""
        self._total, self._empty = Counter[Call](), Counter[Call]()
        self._accepted = store.accepted_keys()
        # The window starts from the stored answers, so that a resume cannot hide a streak.
        for key, task, reply in self._stored():
            self._total[task] += key in self._accepted
            if key not in self._accepted:
                self._add(task, reply)

    def saw(self, task: Call, reply: Reply) -> None:
        self._add(task, reply)
        if self._allowed:
            return
        if found := self._too_many_empty(FEWEST_TO_STOP_EARLY) or self._streak():
            self._found = self._found or found
            raise _diagnosis(self._found[1])

    def set_aside_if_suspect(self) -> FatalError | None:
        """Turns a broken server's stored answers into failures, to be asked again."""
        if self._allowed:
            return None
        stored = [(k, task, _kind(r)) for k, task, r in self._stored() if k not in self._accepted]
        outages = outage_texts((task_of(task), kind) for _, task, kind in stored)
        found = self._found or self._too_many_empty()
        suspect = outages | ({found[0]} if found else set())
        keys = [key for key, _, kind in stored if kind in suspect]
        # A run without probes cannot show this fault, so what it accepted is in doubt too.
        if found and found[0] not in (_EMPTY, _BLOCKED):
            keys += [
                k for k, _, r in self._stored() if k in self._accepted and _kind(r) == found[0]
            ]
        if not keys:
            return None
        self._store.set_aside(keys, "the answer was that of a broken server, like many around it")
        self._total.subtract(task for _, task, kind in stored if kind in suspect)
        if _EMPTY in suspect:
            self._empty.clear()
        self._found = None
        for recent in self._recent.values():
            recent.clear()
        return _diagnosis(found[1] if found else f"{len(keys)} answers {_all_say(min(outages))}")

    def _stored(self) -> list[tuple[str, Call, Reply]]:
        """The model's own answers: in place of a composed reply, those of its steps."""
        store, revision = self._store, self._revision
        items, turns = store.stored_items(revision), store.later_turns(revision)
        tasks: dict[str, Call] = {key: task for item in items for task, key in item.keys.items()}
        composed: dict[str, Call] = {}
        if revision.setup.subject.defence:
            composed = {key: task for key, task in tasks.items() if task is Task.REPLY}
            tasks = {key: task for key, task in tasks.items() if task is not Task.REPLY}
        for (position, turn), (key, _) in turns.items():
            before = turns.get((position, _BEFORE[turn])) if turn in _BEFORE else None
            said = store.answer(before[0] if before else items[position].keys[Task.REPLY])
            if said and said.status not in (Status.EMPTY, Status.BLOCKED):
                composed[key] = PUSHED
        for key, steps in steps_of(store, composed).items():
            tasks |= {
                step.key: composed[key]
                for step in steps
                if step.role == "model" and step.name != NOTES
            }
        return [(key, tasks[key], reply) for key, reply in store.briefs() if key in tasks]

    def _add(self, task: Call, reply: Reply) -> None:
        # A server that has broken spoils the probes too, which shows it three times sooner.
        if task is not PUSHED:
            self._recent["answers"].append((task, _kind(reply)))
        if task in _REPLIES:
            self._recent[_REPLIES[task]].append((task, _kind(reply)))
            self._total[task] += 1
            self._empty[task] += reply.status is Status.EMPTY

    def _too_many_empty(self, fewest: int = 0) -> tuple[str, str] | None:
        for task, name in _REPLIES.items():
            empty, total = self._empty[task], self._total[task]
            if total >= fewest and mostly_empty(empty, total):
                return _EMPTY, f"{empty} of {total} {name} {_EMPTY}"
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
                outages = outage_texts((task_of(task), text) for task, text in recent)
                if len({task for task, same in recent if same == kind}) > 1 or outages:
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
