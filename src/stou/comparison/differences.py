"""Paired differences between runs, and the gaps between the targets of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, compress
from typing import Self, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from stou.comparison.request import Request
from stou.comparison.runs import graded, share_answers, what_differs
from stou.results.alerts import Alert
from stou.results.latency import Latency
from stou.results.options import DEFAULT, Method, Scoring, Significance
from stou.results.rates import interval_of, numbered
from stou.results.run import Run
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
    name: str
    latency: Latency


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


class Section(TypedDict):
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
    comparisons: list[Section]


Floats = NDArray[np.float64]
Clusters = NDArray[np.intp]
"""For each instance, the number of its cluster."""


@dataclass(frozen=True)
class Series:
    """A value for each compared instance: from one run, or the mean of several."""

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
    def mean_of(cls, name: str, series: Sequence[Self]) -> Self:
        """Each run weighs the same, however many repeats it has."""
        count = len(series)
        known = [each.noise_variance for each in series if each.noise_variance is not None]
        return cls(
            name,
            np.mean([each.values for each in series], axis=0),
            count**2 / np.sum([1 / each.draws for each in series], axis=0),
            sum(known) / count**2 if len(known) == count else None,
        )

    @property
    def rate(self) -> float:
        return float(self.values.mean())

    def mean(self, clusters: Clusters, scoring: Scoring) -> Mean:
        sums = sorted(_totals(clusters, self.values, np.ones(len(self.values))))
        return {
            "name": self.name,
            "n": len(self.values),
            "rate": self.rate,
            "ci": interval_of(cast(list[intervals.Cluster], sums), scoring),
            "noise": noise_margin([self.noise_variance]),
        }


def _totals(clusters: Clusters, *values: Floats) -> list[tuple[float, ...]]:
    """For each cluster, the sum of each array."""
    return list(zip(*(np.bincount(clusters, array).tolist() for array in values), strict=True))


def fill_between(
    section: Section,
    runs: Mapping[int, Run],
    names: Mapping[int, str],
    keys: Sequence[Key],
    request: Request,
) -> None:
    """`runs` holds, by number, those that measure the section's metric."""
    series = {
        number: Series.of_repeats(names[number], [graded(run, section["metric"], k) for k in keys])
        for number, run in runs.items()
    }
    clip_of = next(iter(runs.values())).clips
    clips, instances = numbered([clip_of[key] for key in keys]), np.arange(len(keys))
    resampled = clips if request.scoring.method is Method.CLUSTERED else instances
    flipped = clips if request.test is Significance.PERMUTATION else instances
    linked = {(a, b) for a, b in combinations(runs, 2) if share_answers(runs[a], runs[b])}
    section["rates"] = [c.mean(resampled, request.scoring) for c in series.values()]

    def compared(first: Series, second: Series, numbers: Sequence[int]) -> Difference:
        found = _difference(first, second, resampled, flipped, request)
        if not linked.isdisjoint(combinations(sorted(numbers), 2)):
            found["noise"] = None  # its formula holds only for independent answers
        return found

    for a, b in combinations(runs, 2):
        before, after = series[a].values, series[b].values
        section["pairs"].append(
            {
                **compared(series[a], series[b], (a, b)),
                "differs": what_differs([runs[a], runs[b]]),
                "gained": [*map(str, compress(keys, (before < 0.5) & (after > 0.5)))],
                "lost": [*map(str, compress(keys, (before > 0.5) & (after < 0.5)))],
            }
        )
    sides = [
        (Series.mean_of(name, [series[number] for number in numbers]), numbers)
        for name, numbers in request.sides.items()
        if all(number in runs for number in numbers)
    ]
    for (first, ones), (second, others) in combinations(sides, 2):
        section["contrasts"].append(
            {
                **compared(first, second, [*ones, *others]),
                "first_rate": first.rate,
                "second_rate": second.rate,
            }
        )


def _difference(
    first: Series, second: Series, resampled: Clusters, flipped: Clusters, request: Request
) -> Difference:
    change = second.values - first.values
    if request.test is Significance.MCNEMAR and np.all(first.draws + second.draws == 2):
        p = mcnemar(int((change > 0).sum()), int((change < 0).sum()))
    else:
        p = paired_p(first, second, flipped, request.scoring.seed)
    ci = paired_interval(first, second, resampled, request.scoring.seed)
    return _found(first, second, round(float(change.mean()), 15) + 0.0, ci, p)


def paired_p(first: Series, second: Series, flipped: Clusters, seed: int) -> float:
    change = second.values - first.values
    p = sign_flip(np.bincount(flipped, change).tolist(), seed)
    if np.allclose(first.draws, second.draws):
        return p
    # One answer minus a mean of several is skewed even when nothing differs: many small falls,
    # a few large rises. The sign-flip test assumes symmetry, so its p could be too small.
    variance = float(np.abs(change).sum()) / _draws(first, second)
    return max(p, normal_p(float(change.sum()), variance))


def paired_interval(
    first: Series, second: Series, resampled: Clusters, seed: int
) -> intervals.Interval:
    change, draws = second.values - first.values, _draws(first, second)
    parts = (np.maximum(change, 0), np.maximum(-change, 0), np.ones(len(change)))
    clusters = cast(list[Pairs], _totals(resampled, *(draws * part for part in parts)))
    return difference_interval(clusters, seed)


def _draws(first: Series, second: Series) -> float:
    """Counts are scaled by the answers behind a value, so that repeats can narrow the interval if
    the clusters' variance allows. One factor serves all, so that every instance weighs the same."""
    return float(np.mean(2 / (1 / first.draws + 1 / second.draws)))


def _found(
    first: Series, second: Series, difference: float, ci: intervals.Interval, p: float
) -> Difference:
    """Holm's adjustment and the note are set once the whole section is known."""
    return {
        "first": first.name,
        "second": second.name,
        "difference": difference,
        "ci": list(ci),
        "p": p,
        "p_holm": p,
        "noise": noise_margin([first.noise_variance, second.noise_variance]),
        "note": None,
    }


def fill_within(section: Section, run: Run, keys: Sequence[Key]) -> None:
    members = {section["group"]: list(keys)}
    members |= {target.value: [key for key in keys if key.target is target] for target in Target}
    series = {}
    for name, own in members.items():
        if own:
            series[name] = Series.of_repeats(name, [graded(run, section["metric"], k) for k in own])
            clips = numbered([run.clips[key] for key in own])
            section["rates"].append(series[name].mean(clips, DEFAULT))
    for first, second in combinations(list(series.values())[1:], 2):
        both = members[first.name] + members[second.name]
        values = np.concatenate([first.values, second.values])
        later = (np.arange(len(both)) >= len(first.values)).astype(float)
        clips = numbered([run.clips[key] for key in both])
        clusters = _totals(clips, values * (1 - later), 1 - later, values * later, later)
        ci, p = gap(cast(list[Both], clusters))
        section["gaps"].append(_found(first, second, second.rate - first.rate, ci, p))
