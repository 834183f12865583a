"""A run's revisions, each with its items and their outcomes."""

from collections.abc import Iterator, Sequence

from stou.errors import StouError
from stou.protocol.rules import Outcome
from stou.store.records import Item, Revision, Setup
from stou.store.soundness import revision_digest
from stou.store.stored_items import StoredItems
from stou.store.tables import Tables, dump, now
from stou.taxonomy import Task
from stou.version import __version__

Place = tuple[int, Task]
"""An item's position in its revision, and one of its calls."""


class Revisions(Tables):
    def revisions(self) -> list[Revision]:
        """The one last worked on comes first."""
        rows = self.db.rows(
            "SELECT number, setup, created, stou_version FROM revisions ORDER BY last_used DESC"
        )
        return [Revision(n, self._load(Setup, setup), *rest) for n, setup, *rest in rows]

    def revision(self, number: int | None = None) -> Revision:
        revisions = self.revisions()
        if not revisions:
            raise StouError(f"{self.folder} has no results yet. Start it with `stou run`.")
        for revision in revisions:
            if number in (None, revision.number):
                return revision
        numbers = ", ".join(map(str, sorted(revision.number for revision in revisions)))
        raise StouError(f"{self.folder} has no revision {number}. Choose from: {numbers}.")

    def use_revision(self, setup: Setup, items: Sequence[Item]) -> Revision:
        """Find or add the revision with exactly this content, and make it the latest."""
        key = revision_digest(dump(setup), map(dump, items))
        if not (found := self.db.rows("SELECT number FROM revisions WHERE digest = ?", key)):
            found = self.db.rows(
                "INSERT INTO revisions VALUES (NULL, ?, ?, ?, ?, 0) RETURNING number",
                *(key, dump(setup), now(), __version__),
            )
            rows = ((found[0][0], position, dump(item)) for position, item in enumerate(items))
            self.db.many("INSERT INTO items VALUES (?, ?, ?)", rows)
        self.make_latest(found[0][0])
        return self.revision(found[0][0])

    def make_latest(self, number: int) -> None:
        self.db.rows(
            "UPDATE revisions SET last_used = (SELECT max(last_used) + 1 FROM revisions) "
            "WHERE number = ?",
            number,
        )
        self.commit()

    def drop_revision(self, number: int) -> None:
        """Only the plan goes. Answers and verdicts belong to the run, and are never deleted."""
        for table, column in (
            ("outcomes", "revision"),
            ("items", "revision"),
            ("revisions", "number"),
        ):
            self.db.rows(f"DELETE FROM {table} WHERE {column} = ?", number)
        self.commit()

    def items(self, revision: Revision) -> list[Item]:
        return list(self.stored_items(revision))

    def stored_items(self, revision: Revision) -> StoredItems:
        def read(start: int, end: int) -> list[Item]:
            sql = (
                "SELECT item FROM items WHERE revision = ? AND position >= ? AND position < ? "
                "ORDER BY position"
            )
            rows = self.db.rows(sql, revision.number, start, end)
            return [self._load(Item, text) for (text,) in rows]

        [(count,)] = self.db.rows("SELECT count(*) FROM items WHERE revision = ?", revision.number)
        return StoredItems(count, read)

    def outcomes(self, revision: Revision) -> dict[Place, Outcome]:
        return dict(self.each_outcome(revision))

    def each_outcome(self, revision: Revision) -> Iterator[tuple[Place, Outcome]]:
        sql = "SELECT position, task, outcome FROM outcomes WHERE revision = ?"
        for position, task, text in self.db.each_row(sql, revision.number):
            yield (position, Task(task)), self._load(Outcome, text)

    def put_outcome(self, revision: Revision, place: Place, key: str, outcome: Outcome) -> None:
        sql = "INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?)"
        self.db.rows(sql, revision.number, place[0], place[1].value, key, dump(outcome))
