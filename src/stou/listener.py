"""How long jobs talk to whoever is watching, without knowing about terminals."""


class Listener:
    """Hears notices and progress. This base class ignores them."""

    def notice(self, text: str) -> None:
        """Something that the user should read once."""

    def progress(self, stage: str, done: int, total: int, detail: str = "") -> None:
        """`done` of `total` steps of `stage` are over; a stage's first `done` is its start."""
