"""The replies beside an instance's first: its later turns, and its other repeats."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stou.protocol.pushback import later_outcomes
from stou.protocol.rules import Outcome
from stou.store.records import Pushback, Setup
from stou.store.store import TurnPlace
from stou.taxonomy import LaterTurn


class LaterReply(NamedTuple):
    key: str
    """Blank for a turn that is due, and has not begun."""
    outcome: Outcome


def later_replies(
    stored: Mapping[TurnPlace, tuple[str, Outcome]], position: int, first: Outcome, of: Pushback
) -> tuple[LaterReply, ...]:
    """`stored` are the store's `later_turns`."""
    own = {turn: stored[position, turn] for turn in LaterTurn if (position, turn) in stored}
    reached = later_outcomes(first, len(of.lines), {t: found[1] for t, found in own.items()}.get)
    return tuple(
        LaterReply(own[turn][0] if turn in own else "", outcome)
        for turn, outcome in zip(LaterTurn, reached, strict=False)
    )


def other_labels(
    setup: Setup, repeat: int, turns: Sequence[LaterReply] = (), repeats: Sequence[int | None] = ()
) -> dict[str, Sequence[int | None]]:
    """As `measure` takes them. The first repeat stands for all, so an instance counts once."""
    others: dict[str, Sequence[int | None]] = {}
    if setup.pushback:
        others["turns"] = [turn.outcome.score for turn in turns]
    if setup.repeats > 1 and not repeat:
        others["repeats"] = repeats
    return others
