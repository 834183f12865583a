"""One display for all of a study's runs."""

from stou.running.progress import STAGE
from stou.studies.file import in_keys
from stou.terminal import Listener

MOST_LINES = 10


class StudyProgress:
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.told: set[str] = set()
        self._cells: dict[str, tuple[int, int, str]] = {}

    def update(self, cell: str, done: int, total: int, detail: str) -> None:
        self._cells[cell] = (done, total, detail)
        states = self._cells.items()
        lines = [
            f"{name}: {n:,}/{of:,}  {text}" for name, (n, of, text) in states if text and n < of
        ]
        done, total = sum(n for _, (n, _, _) in states), sum(of for _, (_, of, _) in states)
        self.listener.progress(STAGE, done, total, "".join(f"\n  {x}" for x in lines[:MOST_LINES]))

    def end(self, cell: str) -> None:
        """The calls that a stopped cell leaves undone no longer count toward the total."""
        done = self._cells.get(cell, (0,))[0]
        self.update(cell, done, done, "")


class CellListener(Listener):
    def __init__(self, study: StudyProgress, cell: str) -> None:
        self._study, self._cell = study, cell

    def notice(self, text: str) -> None:
        if text not in self._study.told:  # most concern the suite or a server, and would repeat
            self._study.told.add(text)
            self._study.listener.notice(f"[{self._cell}] {in_keys(text)}")

    def progress(self, stage: str, done: int, total: int, detail: str = "") -> None:
        if stage == STAGE:
            self._study.update(self._cell, done, total, detail)
        else:
            self._study.listener.progress(stage, done, total, detail)
