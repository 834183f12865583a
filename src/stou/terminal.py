"""Notices and progress of long jobs, and printing untrusted text safely."""

import re
import sys
import time
from typing import TYPE_CHECKING, Self

from stou.secrets import redact

# Rich is imported late, since it would be a quarter of the time that `stou --help` takes.
if TYPE_CHECKING:
    from rich.console import Console
    from rich.live import Live

# Escape sequences and direction overrides in a reply or an id could rewrite what the user sees.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LOG_EVERY_S = 15


def inert(text: str) -> str:
    """With secrets redacted and control characters escaped."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), redact(text))


def stderr() -> "Console":
    from rich.console import Console

    return Console(stderr=True, highlight=False, markup=False, emoji=False)


def say(text: str, style: str = "", console: "Console | None" = None) -> None:
    """Lines are left for the terminal to wrap, so that paths and commands can be copied whole."""
    from rich.text import Text

    (console or stderr()).print(Text(inert(text), style), soft_wrap=True)


def show(text: str) -> None:
    print(inert(text.rstrip("\n")), file=sys.stdout)


class Listener:
    """Receives a job's notices and progress. This base class ignores them."""

    def notice(self, text: str) -> None:
        """Something that the user should read once."""

    def progress(self, stage: str, done: int, total: int, detail: str = "") -> None:
        """`done` of `total` steps are over. The time left is estimated from the first call on."""


class TerminalListener(Listener):
    """A live bar on a terminal; in a log or a notebook, a plain line every few seconds."""

    def __init__(self) -> None:
        self._console = stderr()
        self._live: Live | None = None
        self._stage = ""
        self._began = (0.0, 0)
        self._logged_s = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def notice(self, text: str) -> None:
        say(text, "yellow", self._console)

    def progress(self, stage: str, done: int, total: int, detail: str = "") -> None:
        now_s = time.monotonic()
        if stage != self._stage:
            self._stop()
            self._stage, self._began, self._logged_s = stage, (now_s, done), now_s
        count = f"{done:,}/{total:,}{self._time_left(now_s, done, total)}"
        if self._console.is_interactive:
            self._draw(done, total, count, inert(detail))
            if done >= total:
                self._stop()
        elif now_s - self._logged_s >= _LOG_EVERY_S or (detail and done >= total):
            self._logged_s = now_s
            say(f"{stage} {count}  {detail}".rstrip(), console=self._console)

    def _time_left(self, now_s: float, done: int, total: int) -> str:
        began_s, first = self._began
        if not first < done < total:
            return ""
        minutes, seconds = divmod(round((now_s - began_s) / (done - first) * (total - done)), 60)
        return f", {minutes // 60}:{minutes % 60:02}:{seconds:02} left"

    def _draw(self, done: int, total: int, count: str, detail: str) -> None:
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        row = Table.grid(padding=(0, 1))
        row.add_row(Text(self._stage, "bold"), ProgressBar(total, done, width=28), Text(count))
        block = Table.grid()
        block.add_row(row)
        if detail:
            block.add_row(Text(detail, "dim"))
        if self._live is None:
            self._live = Live(block, console=self._console, transient=True, redirect_stdout=False)
            self._live.start()
        self._live.update(block)

    def _stop(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None
