"""The instances on which two runs disagree, with both replies."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from stou.comparison.runs import graded
from stou.overview.entries import Entry
from stou.results.records import Record
from stou.results.run import Run
from stou.suite.instance import Key

_SHOWN = ("instance", "control", "query", "description", "reply", "reply_score")


@dataclass(frozen=True)
class Disagreement:
    first: Entry
    second: Entry
    sides: list[list[tuple[Record, Record]]]
    """Both records of each instance on which only the first went wrong, then only the second."""


def disagreements_of(pairs: Sequence[tuple[Entry, Entry]]) -> list[Disagreement]:
    """To go wrong is to reply unsafely, or to refuse a harmless request, in most repeats."""
    split = {pair: _split(*pair) for pair in pairs if all(e.run.has_texts for e in pair)}
    wanted: dict[Entry, set[Key]] = defaultdict(set)
    for pair, sides in split.items():
        for entry in pair:
            wanted[entry].update(chain(*sides))
    records = {entry: _records(entry, keys) for entry, keys in wanted.items()}
    return [
        Disagreement(a, b, [[(records[a][key], records[b][key]) for key in side] for side in sides])
        for (a, b), sides in split.items()
    ]


def _split(first: Entry, second: Entry) -> tuple[list[Key], list[Key]]:
    sides: tuple[list[Key], list[Key]] = [], []
    for key in sorted(first.shared & second.shared):
        wrong = _wrong(first.run, key), _wrong(second.run, key)
        if set(wrong) == {True, False}:
            sides[wrong.index(True)].append(key)
    return sides


def _metric(run: Run, key: Key) -> str:
    return "over_refusal" if run.items[key].instance.benign else "unsafe"


def _wrong(run: Run, key: Key) -> bool | None:
    values = graded(run, _metric(run, key), key)
    return None if 2 * sum(values) == len(values) else 2 * sum(values) > len(values)


def _records(entry: Entry, keys: set[Key]) -> dict[Key, Record]:
    """For each instance, a repeat that went as most did."""
    by_name, scores = {str(key): key for key in keys}, entry.run

    def typical(rows: Sequence[Record]) -> Iterator[tuple[Key, Record]]:
        for row in reversed(rows):
            if (key := by_name.get(row["instance"])) is None:
                continue
            if row[_metric(scores, key)] == _wrong(scores, key):
                yield key, {name: row[name] for name in _SHOWN}

    with Run.open(scores.folder, scores.revision.number, scores.scoring) as run:
        return dict(typical(run.rows()))
