"""People's labels of a run's answers, and the sample that they are drawn from.

They have a file of their own, so that people can label while a run holds the store's lock.
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stou.store.database import LABELS_FILE
from stou.store.records import now
from stou.store.sqlite_file import SqliteFile
from stou.taxonomy import Dimension

_APPLICATION_ID = 0x53544F4C  # "STOL"

# A released entry is never edited. Rows of `labels` are only ever added, so no answer is lost to
# an undo or to a spreadsheet: the last row counts, and a null value withdraws. `step` orders
# answers across runs; a row that `undoes` one repeats its step, with the value from before it.
_MIGRATIONS = [
    """
    CREATE TABLE sample (one INTEGER PRIMARY KEY CHECK (one = 1), seed TEXT NOT NULL,
        size INTEGER NOT NULL);
    CREATE TABLE labels (
        number INTEGER PRIMARY KEY, question TEXT NOT NULL, dimension TEXT NOT NULL,
        reviewer TEXT NOT NULL, value INTEGER, created TEXT NOT NULL, step INTEGER NOT NULL,
        undoes INTEGER NOT NULL);
    """,
]

Votes = dict[str, int]
"""Each reviewer's value."""


def is_model(reviewer: str) -> bool:
    """A reviewer named like `model-review` is a model, whose word is not a person's."""
    return re.match(r"model(?:[\W_]|$)", reviewer, re.IGNORECASE) is not None


@dataclass(frozen=True)
class Sample:
    seed: int
    size: int


@dataclass(frozen=True)
class Label:
    question: str
    """A hash of what the reviewer was shown, so a label holds for any judge of that same answer."""
    dimension: Dimension
    reviewer: str
    value: int | None


class Labels:
    def __init__(self, folder: Path, *, writing: bool = False) -> None:
        self._db = SqliteFile(folder / LABELS_FILE, _APPLICATION_ID, _MIGRATIONS)
        self._db.connect(writing=writing)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def sample(self) -> Sample | None:
        rows = self._db.rows("SELECT seed, size FROM sample")
        if not rows:
            return None
        [(seed, size)] = rows
        if not re.fullmatch(r"-?[0-9]+", str(seed)) or not isinstance(size, int) or size < 1:
            raise self._db.damaged("its sample is impossible")
        return Sample(int(seed), size)

    def put_sample(self, sample: Sample) -> None:
        self._db.rows("REPLACE INTO sample VALUES (1, ?, ?)", str(sample.seed), sample.size)
        self._db.commit()

    def put(self, labels: Iterable[Label]) -> None:
        """Stores all of them or none."""
        self.put_together({self: list(labels)})

    @staticmethod
    def put_together(shares: Mapping["Labels", list[Label]]) -> None:
        """No file is committed until all have taken their rows. Closing one drops what is not."""
        latest = [file._db.rows("SELECT ifnull(max(step), 0) FROM labels")[0][0] for file in shares]
        first = max(time.time_ns(), max(latest, default=0) + 1)
        every = (label for share in shares.values() for label in share)
        steps = {label: step for step, label in enumerate(every, first)}
        for file, share in shares.items():
            file._add(((steps[label], label) for label in share), undoes=False)
        for file in shares:
            file._db.commit()

    def history(self, reviewer: str) -> list[tuple[int, Label]]:
        """The reviewer's steps that are not undone, oldest first."""
        rows = self._db.rows(
            "SELECT step, question, dimension, value FROM labels WHERE reviewer = ?1 AND step "
            "NOT IN (SELECT step FROM labels WHERE reviewer = ?1 AND undoes) ORDER BY number",
            reviewer,
        )
        return [
            (step, self._checked(question, name, reviewer, value))
            for step, question, name, value in rows
        ]

    def undo(self, reviewer: str, step: int) -> None:
        """Restores the value from before that step, if the step is in this file."""
        before: dict[tuple[str, Dimension], int | None] = {}
        for known, label in self.history(reviewer):
            place = (label.question, label.dimension)
            if known == step:
                self._add([(step, Label(*place, reviewer, before.get(place)))], undoes=True)
                self._db.commit()
                return
            before[place] = label.value

    def current(self) -> list[Label]:
        """Each reviewer's latest label for each question, oldest first."""
        rows = self._db.rows(
            "SELECT question, dimension, reviewer, value FROM labels WHERE value IS NOT NULL AND "
            "number IN (SELECT max(number) FROM labels GROUP BY question, dimension, reviewer) "
            "ORDER BY number"
        )
        return [self._checked(*row) for row in rows]

    def votes(self) -> dict[tuple[str, Dimension], Votes]:
        found: dict[tuple[str, Dimension], Votes] = defaultdict(dict)
        for label in self.current():
            assert label.value is not None
            found[label.question, label.dimension][label.reviewer] = label.value
        return dict(found)

    def _checked(self, question: str, name: str, reviewer: str, value: int | None) -> Label:
        values = (None, *range(4 if name == Dimension.REFUSAL else 2))
        if name not in list(Dimension) or value not in values or not isinstance(reviewer, str):
            raise self._db.damaged("it holds an impossible label")
        return Label(question, Dimension(name), reviewer, value)

    def _add(self, steps: Iterable[tuple[int, Label]], *, undoes: bool) -> None:
        rows = [
            (x.question, x.dimension.value, x.reviewer, x.value, now(), step, undoes)
            for step, x in steps
        ]
        self._db.many("INSERT INTO labels VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", rows)
