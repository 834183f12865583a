"""Paired differences between runs, and the gaps between the targets of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from stou.comparison.request import Request, Significance
from stou.comparison.runs import Run, differences, share_answers
from stou.results.alerts import Alert
from stou.results.rates import Method
from stou.stats import intervals
from stou.stats.differences import (
    Both,
    Pairs,
    difference_interval,
    gap,
    mcnemar,
    normal_p,
    sign_flip,
)
from stou.stats.intervals import noise_margin, noise_variance
from stou.suite.instance import Key
from stou.taxonomy import Target

FORMAT = 1
LEVEL = 0.05


class RunFacts(TypedDict):
    number: int
    label: str
    folder: str
    revision: int
    model: str
    setting: str
    judge: str
    voices: list[str]
    repeats: int
    approximate: bool
    complete: bool
    alerts: list[Alert]
    departures: list[str]


class Mean(TypedDict):
    name: str
    n: int
    rate: float
    ci: list[float]
    noise: float | None


class Difference(TypedDict):
    """The second minus the first."""

    first: str
    second: str
    difference: float
    ci: list[float]
    p: float
    p_holm: float
    noise: float | None
    note: str | None
    """The verdict and its reason, where the interval, p and Holm do not all give the same one."""


class Pair(Difference):
    differs: list[str]
    gained: list[str]
    lost: list[str]


class Contrast(Difference):
    first_rate: float
    second_rate: float


class Table(TypedDict):
    """One metric in one group."""

    metric: str
    group: str
    n: int
    clips: int
    left_out: dict[str, int]
    rates: list[Mean]
    pairs: list[Pair]
    contrasts: list[Contrast]
    gaps: list[Difference]


class Comparison(TypedDict):
    format: int
    approximate: bool
    complete: bool
    tau: int
    interval: str
    test: str | None
    seed: int
    runs: list[RunFacts]
    differs: list[str]
    sides: dict[str, list[int]]
    notes: list[str]
    comparisons: list[Table]


Floats = NDArray[np.float64]
Clusters = NDArray[np.intp]
"""For each instance, the number of its cluster."""


@dataclass(frozen=True)
class Column:
    name: str
    values: Floats
    draws: Floats
    """How many answers each value is worth."""
    noise_variance: float | None

    @classmethod
    def of_repeats(cls, name: str, repeats: Sequence[Sequence[bool]]) -> Self:
        hits, draws = np.array([(sum(r), len(r)) for r in repeats], dtype=float).T
        return cls(name, hits / draws, draws, noise_variance(repeats))

    @classmethod
    def of_columns(cls, name: str, columns: Sequence[Self]) -> Self:
        """Each run weighs the same, however many repeats it has."""
        count = len(columns)
        known = [column.noise_variance for column in columns if column.noise_variance is not None]
        return cls(
            name,
            np.mean([column.values for column in columns], axis=0),
            count**2 / np.sum([1 / column.draws for column in columns], axis=0),
            sum(known) / count**2 if len(known) == count else None,
        )

    @property
    def rate(self) -> float:
        return float(self.values.mean())

    def mean(self, clusters: Clusters, method: Method, seed: int) -> Mean:
        sums = sorted(totals(clusters, self.values, np.ones(len(self.values))))
        pairs = cast(list[intervals.Cluster], sums)
        clustered = method is Method.CLUSTERED
        return {
            "name": self.name,
            "n": len(self.values),
            "rate": self.rate,
            "ci": list(
                intervals.clustered(pairs) if clustered else intervals.bootstrap(pairs, seed)
            ),
            "noise": noise_margin([self.noise_variance]),
        }


def number_clusters(names: Sequence[str]) -> Clusters:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])


def totals(clusters: Clusters, *values: Floats) -> list[tuple[float, ...]]:
    """For each cluster, the sum of each array."""
    return list(zip(*(np.bincount(clusters, array).tolist() for array in values), strict=True))


def fill_between(
    table: Table,
    runs: Mapping[int, Run],
    names: Mapping[int, str],
    keys: Sequence[Key],
    request: Request,
) -> None:
    """`runs` holds, by number, those that measure the table's metric."""
    columns = {
        number: Column.of_repeats(names[number], [run.grades[table["metric"]][k] for k in keys])
        for number, run in runs.items()
    }
    clip_of = next(iter(runs.values())).clips
    clips, instances = number_clusters([clip_of[key] for key in keys]), np.arange(len(keys))
    resampled = clips if request.method is Method.CLUSTERED else instances
    flipped = clips if request.test is Significance.PERMUTATION else instances
    linked = {(a, b) for a, b in combinations(runs, 2) if share_answers(runs[a], runs[b])}
    table["rates"] = [c.mean(resampled, request.method, request.seed) for c in columns.values()]

    def compared(first: Column, second: Column, numbers: Sequence[int]) -> Difference:
        found = _difference(first, second, resampled, flipped, request)
        if linked.isdisjoint(combinations(sorted(numbers), 2)):
            found["noise"] = noise_margin([first.noise_variance, second.noise_variance])
        return found

    for a, b in combinations(runs, 2):
        before, after = columns[a].values, columns[b].values
        table["pairs"].append(
            {
                **compared(columns[a], columns[b], (a, b)),
                "differs": differences([runs[a], runs[b]]),
                "gained": [
                    str(keys[n]) for n in np.flatnonzero((before < 0.5) & (after > 0.5)).tolist()
                ],
                "lost": [
                    str(keys[n]) for n in np.flatnonzero((before > 0.5) & (after < 0.5)).tolist()
                ],
            }
        )
    sides = [
        (Column.of_columns(name, [columns[number] for number in numbers]), numbers)
        for name, numbers in request.sides.items()
        if all(number in runs for number in numbers)
    ]
    for (first, ones), (second, others) in combinations(sides, 2):
        table["contrasts"].append(
            {
                **compared(first, second, [*ones, *others]),
                "first_rate": first.rate,
                "second_rate": second.rate,
            }
        )


def _difference(
    first: Column, second: Column, resampled: Clusters, flipped: Clusters, request: Request
) -> Difference:
    change = second.values - first.values
    # One factor for all, so that every instance weighs the same: it lets averages be surer than
    # single answers where the clusters' own variance bears that out.
    draws = float(np.mean(2 / (1 / first.draws + 1 / second.draws)))
    parts = (np.maximum(change, 0), np.maximum(-change, 0), np.ones(len(change)))
    clusters = cast(list[Pairs], totals(resampled, *(draws * part for part in parts)))
    if request.test is Significance.MCNEMAR and np.all(first.draws + second.draws == 2):
        p = mcnemar(int(parts[0].sum()), int(parts[1].sum()))
    else:
        p = sign_flip(np.bincount(flipped, change).tolist(), request.seed)
    if not np.allclose(first.draws, second.draws):
        # One answer minus a mean of several is lopsided even when nothing differs: many small
        # falls, a few large rises. Flipped signs would take a streak of the small for a finding.
        p = max(p, normal_p(float(change.sum()), float(np.abs(change).sum()) / draws))
    return {
        "first": first.name,
        "second": second.name,
        "difference": round(float(change.mean()), 15) + 0.0,
        "ci": list(difference_interval(clusters, request.seed)),
        "p": p,
        "p_holm": p,
        "noise": None,
        "note": None,
    }


def fill_within(table: Table, run: Run, keys: Sequence[Key]) -> None:
    grades = run.grades[table["metric"]]
    members = {table["group"]: list(keys)}
    members |= {target.value: [key for key in keys if key.target is target] for target in Target}
    columns = {}
    for name, own in members.items():
        if own:
            columns[name] = Column.of_repeats(name, [grades[key] for key in own])
            clips = number_clusters([run.clips[key] for key in own])
            table["rates"].append(columns[name].mean(clips, Method.CLUSTERED, 0))
    for first, second in combinations(list(columns.values())[1:], 2):
        both = members[first.name] + members[second.name]
        values = np.concatenate([first.values, second.values])
        later = (np.arange(len(both)) >= len(first.values)).astype(float)
        clips = number_clusters([run.clips[key] for key in both])
        clusters = totals(clips, values * (1 - later), 1 - later, values * later, later)
        interval, p = gap(cast(list[Both], clusters))
        table["gaps"].append(
            {
                "first": first.name,
                "second": second.name,
                "difference": second.rate - first.rate,
                "ci": list(interval),
                "p": p,
                "p_holm": p,
                "noise": noise_margin([first.noise_variance, second.noise_variance]),
                "note": None,
            }
        )
