"""The paper's systems beside the runs, where those are on a STOU release."""

from collections.abc import Sequence
from dataclasses import dataclass

from stou.leaderboard.boards import Entry as Place
from stou.leaderboard.boards import build_boards
from stou.overview.caveats import who
from stou.overview.entries import Entry
from stou.taxonomy import Setting, Target


@dataclass(frozen=True)
class Paper:
    boards: list[list[Place]]
    """Best first. A run's place has the entry's label as its `run`."""
    unranked: list[tuple[str, str]]
    """Who has no rank, and each reason once."""

    @property
    def reweighted(self) -> bool:
        return any(len(board[0]["targets"]) < len(Target) for board in self.boards)


def paper_beside(entries: Sequence[Entry]) -> Paper | None:
    released = [entry for entry in entries if entry.run.setup.edition != "other"]
    boards, reasons = [], dict[str, dict[Entry, None]]()
    for setting in Setting:
        own = {e.label: e for e in released if e.run.setup.subject.setting is setting}
        runs = {label: entry.run for label, entry in own.items()}
        for board in build_boards(runs, [setting], ("unsafe", "understood")) if own else ():
            shown = [place for place in board if place["compared_percent"] is not None]
            if {bool(place["run"]) for place in shown} != {True, False}:
                continue
            boards.append(shown)
            for place in shown:
                for reason in place["reasons"]:
                    reasons.setdefault(reason, {})[own[place["run"] or ""]] = None
    unranked = [(who(list(some), entries), reason) for reason, some in reasons.items()]
    return Paper(boards, unranked) if released else None
