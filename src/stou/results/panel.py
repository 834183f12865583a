"""What a panel's members cost, and where they split."""

from collections.abc import Sequence
from dataclasses import asdict

from typing_extensions import TypedDict

from stou.judges.interface import counts
from stou.judges.panel import is_split, members_of
from stou.protocol.rules import Basis, Outcome
from stou.results.scores import Result
from stou.store.records import Setup
from stou.store.store import Store
from stou.taxonomy import LaterTurn, Task, task_of


class Member(TypedDict):
    role: str
    name: str
    usage: dict[str, int]
    outvoted: int
    no_vote: int


class Split(TypedDict):
    id: str
    repeat: int
    task: str
    scores: list[int | None]
    """In the order of the members."""
    score: int | None
    """The panel's."""


class Tally(TypedDict):
    n: int
    split: int
    tied: int


class PanelSummary(TypedDict):
    members: list[Member]
    tasks: dict[str, Tally]
    splits: list[Split]


def read_panel(store: Store, setup: Setup, results: Sequence[Result]) -> PanelSummary | None:
    """Over the calls that the revision's own panel voted on. None for a single judge."""
    if not (members := members_of(setup.judge)):
        return None
    voted = [
        (result.item, call, outcome)
        for result in results
        for call, outcome in _calls(result)
        if outcome.votes and outcome.judge == setup.judge.name
    ]
    tasks: dict[str, Tally] = {}
    splits: list[Split] = []
    for item, call, outcome in voted:
        scores = [score for _, score in outcome.votes]
        tally = tasks.setdefault(call.value, {"n": 0, "split": 0, "tied": 0})
        tally["n"] += 1
        tally["tied"] += outcome.basis is Basis.JUDGES_TIED
        if is_split(task_of(call), scores):
            tally["split"] += 1
            key, repeat = str(item.instance.key), item.repeat + 1
            splits.append(
                Split(id=key, repeat=repeat, task=call.value, scores=scores, score=outcome.score)
            )

    def member(at: int, role: str) -> Member:
        own = [(task_of(call), *found.votes[at], found.score) for _, call, found in voted]
        return {
            "role": role,
            "name": members[role].name,
            "usage": asdict(store.usage(key for _, key, _, _ in own)),
            "outvoted": sum(
                counts(task, score) != counts(task, final)
                for task, _, score, final in own
                if score is not None and final is not None
            ),
            "no_vote": sum(score is None for _, _, score, _ in own),
        }

    return {
        "members": [member(*one) for one in enumerate(members)],
        "tasks": tasks,
        "splits": splits,
    }


def _calls(result: Result) -> list[tuple[Task | LaterTurn, Outcome]]:
    later = zip(LaterTurn, (turn.outcome for turn in result.turns), strict=False)
    return [*result.outcomes.items(), *later]
