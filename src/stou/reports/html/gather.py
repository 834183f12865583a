"""Collects the examples of runs, with their media, and says what could not be shown."""

from dataclasses import replace
from pathlib import Path

from stou.errors import StouError, plural
from stou.listener import Listener
from stou.release.layout import Layout
from stou.reports.html.examples import WARNING, Example, run_examples
from stou.reports.html.media import Copy, Shelf
from stou.reports.run_view import RunView
from stou.store.store import Store


class Gatherer:
    """Looks for media in `suite` and `clips_dir` first, then wherever a run's suite has been."""

    def __init__(self, suite: Path | None, clips_dir: Path | None) -> None:
        self._suite, self._clips_dir = _folder("--suite", suite), _folder("--clips-dir", clips_dir)
        self._shelf = Shelf()
        self.examples: list[list[Example]] = []

    def add(self, store: Store, view: RunView) -> None:
        layouts = [*([Layout(self._suite)] if self._suite else []), *store.layouts()]
        if self._clips_dir:
            homes = layouts or [Layout(self._clips_dir)]
            layouts = [replace(homes[0], clips_dir=self._clips_dir), *layouts]
        self.examples.append(run_examples(store, view, layouts, self._shelf))

    def media(self, listener: Listener) -> list[Copy]:
        listener.notice(f"Warning: keep this report private. {WARNING}")
        copies = self._shelf.copies(listener)
        if absent := sum(bool(copy.problem) for copy in copies):
            listener.notice(
                f"Not shown: {absent:,} of {plural(len(copies), 'media file')}, missing or changed "
                "since the run. If the suite has moved, name it with --suite and --clips-dir."
            )
        return copies


def _folder(flag: str, path: Path | None) -> Path | None:
    if path and not path.expanduser().is_dir():
        raise StouError(f"{flag} {path} is not a folder. Check the path.")
    return path and path.expanduser()
