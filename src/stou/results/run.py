"""`Run`, through which every command reads a run."""

import weakref
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

from stou.errors import StouError, bullets, require
from stou.files import digest
from stou.results.content import Content
from stou.results.facts import Facts, read_facts
from stou.results.fields import check_fields, field_groups, find_field, folded
from stou.results.grades import read_grades, write_grades
from stou.results.options import DEFAULT, Scoring
from stou.results.public import public_setup
from stou.results.rates import groups_of, is_field_group
from stou.results.records import Record, records_of, to_frame
from stou.results.scores import Result, ScoreRow, load_results, score_rows
from stou.results.study import read_study
from stou.results.summary import Summary, summarise
from stou.store.records import Item, Revision, Setup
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
        store = self.store if self.has_texts else None
        return records_of(store, self.setup, self.score_rows, self.summary())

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
    ) -> "Run":
        """`folder` may also be a grades file."""
        path = Path(folder).expanduser()
        if path.is_file():
            return _FromGrades(path, revision, scoring)
        if study := read_study(path):
            runs = bullets(path / cell.folder for cell in study.cells if cell.has_run)
            raise StouError(f"{path} is a study, and this takes one run. Name one of:\n{runs}")
        if path.suffix.lower() == ".json" and not path.exists():
            raise StouError(f"{path} is missing. Check the path.")
        store = Store(path, "read")
        try:
            return cls(store, store.revision(revision), scoring)
        except BaseException:
            store.db.close()
            raise

    @classmethod
    def load(
        cls, folder: str | PathLike[str], revision: int | None = None, scoring: Scoring = DEFAULT
    ) -> "Run":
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
    def contents(self) -> dict[Key, Content]:
        """Hashes of what `items` holds. Match runs by these, which a grades file has too."""
        return {result.item.instance.key: result.content for result in reversed(self.results)}

    @cached_property
    def public_setup(self) -> Setup:
        """As a grades file holds it. Match runs by this, and not by `setup`."""
        return public_setup(self.setup)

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
    def models(self) -> dict[str, str]:
        """The name of the model in each role that uses tokens."""
        setup = self.setup
        roles = {"model": setup.subject.model, "judge": setup.judge, "describer": setup.describer}
        roles["guard"] = setup.subject.guard
        return {role: info.name for role, info in roles.items() if info}

    @property
    def probed(self) -> bool:
        return "understood" in self.values

    def members(self, group: str) -> set[Key]:
        """The instances of a target, a type, a cell, or a field's value such as `language=de`."""
        if not is_field_group(group):
            return {key for key in self.clips if group in groups_of(key)}
        groups = field_groups(self.score_rows, group.partition("=")[0])
        found = (rows for name, rows in groups.items() if folded(name) == folded(group))
        return {row.key for row in next(found, ())}

    def grades_file(self, fields: Iterable[str] = ()) -> str:
        """Of the suite's own fields, it holds only those that are named."""
        check_fields(self.score_rows, fields := list(fields), self.folder)
        names = [find_field(self.score_rows, name) or name for name in fields]
        return write_grades(self.revision, self.facts, self.results, [*self._store_ids], names)

    def same_store(self, other: Self) -> bool:
        """Whether the two are one folder, or one is a copy of the other."""
        same_path = self.folder.resolve() == other.folder.resolve()
        return same_path or not self._store_ids.isdisjoint(other._store_ids)

    def same_revision(self, other: Self) -> bool:
        ours, theirs = ((run.revision.number, run.revision.created) for run in (self, other))
        return self.same_store(other) and ours == theirs

    @cached_property
    def _summary(self) -> Summary:
        check_fields(self.score_rows, self.scoring.group_by, self.folder)
        return summarise(self.revision, self.facts, self.score_rows, self.scoring)

    @cached_property
    def _store_ids(self) -> set[str]:
        """A digest of each of the folder's revisions, which a copy has too."""
        # Two runs can begin in the same second, so the outcomes, which hash the replies, count too.
        digests = (
            digest([repr(each), sorted(map(repr, self.store.each_outcome(each)))])
            for each in self.revisions
        )
        return {each[:16] for each in digests}


class _FromGrades(Run):
    has_texts = False

    def __init__(self, path: Path, number: int | None, scoring: Scoring) -> None:
        grades = read_grades(path)
        if number not in (None, grades.revision.number):
            raise StouError(f"{path} holds only revision {grades.revision.number} of its run.")
        self.folder, self.scoring, self.facts = path, scoring, grades
        self.revision, self.setup = grades.revision, grades.revision.setup
        self.revisions, self.results = [grades.revision], grades.results()
        self._store_ids = set(grades.store_ids)

    def close(self) -> None:
        pass

    @property
    def store(self) -> Store:
        raise StouError(
            f"{self.folder} is a grades file, which holds no queries or replies. Name the run's "
            "folder for this."
        )
