"""What a page needs behind it. The server, its guards and the look are the same for every page."""

from abc import ABC, abstractmethod
from typing import Any

from stou.errors import StouError
from stou.review.library import Library

Message = dict[str, Any]


class RefusedError(StouError):
    """The request itself is wrong, so sending it again cannot help. The page shows the reason.

    It never shows another error's, since those may name a run's folder.
    """


class Desk(ABC):
    """The server makes one call at a time."""

    script: str
    """The page's own script, in `static/`."""
    title: str
    introduction: str
    warning: str
    library: Library

    @abstractmethod
    def open(self, reviewer: str) -> Message:
        """All that the page shows."""

    @abstractmethod
    def save(self, reviewer: str, message: Message) -> Message:
        """On disk before this returns."""

    @abstractmethod
    def undo(self, reviewer: str) -> Message: ...
