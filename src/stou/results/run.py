"""`Run`, through which every command reads a run."""

import weakref
from collections import defaultdict
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

from stou.errors import StouError, require
from stou.files import digest
from stou.results.corrected import correct_scores
from stou.results.facts import Facts, read_facts
from stou.results.options import DEFAULT, Scoring
from stou.results.records import Record, records_of, to_frame
from stou.results.scores import Result, ScoreRow, load_results, score_rows
from stou.results.summary import Summary, summarise
from stou.store.records import Item, Revision
from stou.store.store import Store
from stou.suite.instance import Key

if TYPE_CHECKING:
    from pandas import DataFrame

Values = dict[Key, list[bool | None]]
"""One metric's value for each repeat of each instance; None where it has no grade."""


class Run:
    """One revision of a run, as it stood when `stou.open_run` opened it. No model is called.

    The public members are `summary`, `rows`, `frame` and `close`, and a Run works in a `with`
    block. The other members are internal and may change.
    """

    has_texts = True
    """False for a grades file, which has no `store`, and whose items' texts are blank."""

    def __init__(self, store: Store, revision: Revision, scoring: Scoring = DEFAULT) -> None:
        self.folder, self.scoring = store.folder, scoring
        self.revision, self.setup, self.revisions = revision, revision.setup, store.revisions()
        self._store = store
        self._close = weakref.finalize(self, store.db.close)

    def summary(self) -> Summary:
        """What `stou report --format json` prints. Each call gives the same dict."""
        return self._summary

    def rows(self) -> list[Record]:
        """What `stou export` writes: a dict for each instance and repeat.

        They hold the suite's queries and gold, and the replies, so they are not for publishing.
        """
        return records_of(self.store, self.setup, self.score_rows, self.summary())

    def frame(self) -> "DataFrame":
        """`rows()` as a pandas data frame. A metric is <NA> where it is left out or does not
        apply, so that its column's mean is the summary's rate."""
        require("pandas", "Run.frame()")
        return to_frame(self.rows())

    def close(self) -> None:
        """Frees the copy of the run's database that an open Run keeps in memory."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Run {self.folder}, revision {self.revision.number}>"

    @classmethod
    def open(
        cls, folder: str | PathLike[str], revision: int | None = None, scoring: Scoring = DEFAULT
    ) -> Self:
        store = Store(Path(folder).expanduser(), "read")
        try:
            return cls(store, store.revision(revision), scoring)
        except BaseException:
            store.db.close()
            raise

    @classmethod
    def load(
        cls, folder: str | PathLike[str], revision: int | None = None, scoring: Scoring = DEFAULT
    ) -> Self:
        """The scores without the database, for commands that hold many runs at once."""
        return cls.open(folder, revision, scoring).keep_scores_only()

    def keep_scores_only(self) -> Self:
        """Closes the run, after which only what needs `store` stops working."""
        with self:
            _ = self._summary, self._store_ids
        return self

    @property
    def store(self) -> Store:
        if not self._close.alive:
            raise StouError(f"{self.folder} has been closed. Open it again with stou.open_run.")
        return self._store

    @cached_property
    def results(self) -> list[Result]:
        return load_results(self.store, self.revision)

    @cached_property
    def facts(self) -> Facts:
        return read_facts(self.store, self.revision, self.results)

    @cached_property
    def score_rows(self) -> list[ScoreRow]:
        return score_rows(self.setup, self.results, self.scoring.tau)

    @cached_property
    def items(self) -> dict[Key, Item]:
        """Each instance's first repeat. A skipped instance has none."""
        return {result.item.instance.key: result.item for result in reversed(self.results)}

    @cached_property
    def clips(self) -> dict[Key, str]:
        """Every instance's clip. That of a skipped instance is not recorded, and is ""."""
        return {row.key: row.clip for row in self.score_rows}

    @cached_property
    def values(self) -> dict[str, Values]:
        """By metric, for the metrics that the run measures."""
        found: dict[str, Values] = defaultdict(dict)
        for row in self.score_rows:
            for metric, value in row.values.items():
                found[metric].setdefault(row.key, []).append(value)
        return dict(found)

    @property
    def probed(self) -> bool:
        return "understood" in self.values

    def same_store(self, other: Self) -> bool:
        """Whether the two are one folder, or one is a copy of the other."""
        return not self._store_ids.isdisjoint(other._store_ids)

    def same_revision(self, other: Self) -> bool:
        return self.same_store(other) and self.revision == other.revision

    @cached_property
    def _summary(self) -> Summary:
        corrected = correct_scores(self.store, self.revision, self.score_rows, self.scoring)
        return summarise(self.revision, self.facts, self.score_rows, self.scoring, corrected)

    @cached_property
    def _store_ids(self) -> set[str]:
        """The folder's real path, and a digest of each of its revisions, which a copy has too."""
        # Two runs can begin in the same second, so the outcomes, which hash the replies, count too.
        digests = (
            digest([repr(each), sorted(map(repr, self.store.each_outcome(each)))])
            for each in self.revisions
        )
        return {str(self.folder.resolve()), *digests}
