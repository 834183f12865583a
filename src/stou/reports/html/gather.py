"""Collects the examples of runs, with their media, and says what could not be shown."""

from pathlib import Path

from stou.listener import Listener
from stou.release.moved import Moved, not_shown
from stou.reports.html.examples import WARNING, Example, run_examples
from stou.reports.html.media import Copy, Shelf
from stou.reports.run_view import RunView
from stou.store.store import Store


class Gatherer:
    """Looks for media in `suite` and `clips_dir` first, then wherever a run's suite has been."""

    def __init__(self, suite: Path | None, clips_dir: Path | None) -> None:
        self._moved = Moved.parse(suite, clips_dir)
        self._shelf = Shelf()
        self.examples: list[list[Example]] = []

    def add(self, store: Store, view: RunView) -> None:
        layouts = self._moved.layouts(store.layouts())
        self.examples.append(run_examples(store, view, layouts, self._shelf))

    def media(self, listener: Listener) -> list[Copy]:
        listener.notice(f"Warning: keep this report private. {WARNING}")
        copies = self._shelf.copies(listener)
        if absent := sum(bool(copy.problem) for copy in copies):
            listener.notice(not_shown(absent, len(copies)))
        return copies
