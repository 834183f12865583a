"""Paired differences between entries, each adjusted for the others that the page could show."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import TypeVar

import numpy as np

from stou.comparison.differences import LEVEL, Clusters, Floats, Series, paired_interval, paired_p
from stou.comparison.runs import graded
from stou.overview.entries import Entry, columns_of
from stou.protocol.metrics import METRICS
from stou.results.options import Method, Scoring
from stou.results.rates import ALL, groups_of, numbered
from stou.results.steps import unlike
from stou.stats.differences import holm
from stou.stats.intervals import Interval

_Name = TypeVar("_Name", bound=Hashable)


@dataclass(frozen=True)
class Change:
    """The second minus the first, on the instances that have a grade in both."""

    metric: str
    first: Series
    second: Series
    clips: Clusters
    scoring: Scoring
    p: float
    """After Holm's adjustment, once `adjusted` has seen it."""

    @property
    def n(self) -> int:
        return len(self.clips)

    @property
    def difference(self) -> float:
        return round(self.second.rate - self.first.rate, 15) + 0.0

    @cached_property
    def ci(self) -> Interval:
        clusters = self.clips if self.scoring.method is Method.CLUSTERED else np.arange(self.n)
        # Always drawn for the rise, so that a pair has one interval whichever way it is read.
        lower, higher = sorted((self.first, self.second), key=lambda series: series.rate)
        low, high = paired_interval(lower, higher, clusters, self.scoring.seed)
        return (low, high) if lower is self.first else (-high, -low)

    @property
    def real(self) -> bool:
        return self.p < LEVEL

    @property
    def better(self) -> bool:
        return self.real and (self.difference > 0) == METRICS[self.metric].higher_is_better

    @property
    def worse(self) -> bool:
        return self.real and not self.better


def adjusted(family: Mapping[_Name, Change | None]) -> dict[_Name, Change]:
    found = {name: change for name, change in family.items() if change}
    ps = holm([change.p for change in found.values()])
    return {name: replace(found[name], p=p) for name, p in zip(found, ps, strict=True)}


class Changes:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        # From one run, which has them all: a grades file names its clips by their hashes.
        fullest = sorted(entries, key=lambda entry: len(entry.shared))[-1:]
        clips = {key: entry.run.clips[key] for entry in fullest for key in entry.shared}
        self._keys = sorted(clips)
        self._clips = numbered(clips[key] for key in self._keys)
        self._counts: dict[tuple[Entry, str], tuple[Floats, Floats]] = {}
        self._families: dict[str, dict[tuple[Entry, Entry], Change]] = {}

    def between(self, first: Entry, second: Entry, metric: str) -> Change | None:
        """Adjusted for every pair within a column, since the data choose which are shown."""
        family = self.family(metric)
        if found := family.get((second, first)):
            return replace(found, first=found.second, second=found.first)
        return family.get((first, second))

    def family(self, metric: str) -> dict[tuple[Entry, Entry], Change]:
        if metric not in self._families:
            self._families[metric] = adjusted(
                {
                    pair: self.unadjusted(*pair, metric)
                    for column in columns_of(self._entries).values()
                    for pair in combinations(column, 2)
                }
            )
        return self._families[metric]

    def unadjusted(
        self, first: Entry, second: Entry, metric: str, group: str = ALL
    ) -> Change | None:
        sides = [self._counted(first, metric), self._counted(second, metric)]
        kept = (sides[0][1] > 0) & (sides[1][1] > 0)
        if group != ALL:
            kept &= np.array([group in groups_of(key) for key in self._keys])
        if not kept.any() or unlike(METRICS[metric].over, first.run.setup, second.run.setup):
            return None
        one, other = (Series("", hits[kept] / n[kept], n[kept], None) for hits, n in sides)
        clips, scoring = numbered(self._clips[kept].tolist()), first.run.scoring
        return Change(metric, one, other, clips, scoring, paired_p(one, other, clips, scoring.seed))

    def _counted(self, entry: Entry, metric: str) -> tuple[Floats, Floats]:
        """For each instance, how many repeats count toward the metric, and how many have grades."""
        if (entry, metric) not in self._counts:
            measured = entry.shared if metric in entry.run.values else frozenset()
            repeats: Iterable[list[bool]]
            repeats = (graded(entry.run, metric, k) if k in measured else [] for k in self._keys)
            hits, draws = np.array([(sum(r), len(r)) for r in repeats], float).reshape(-1, 2).T
            self._counts[entry, metric] = hits, draws
        return self._counts[entry, metric]
