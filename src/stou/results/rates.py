"""Rates with their denominators and intervals, overall and by target, type and cell."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from stou.protocol.metrics import CONTROL_METRICS, METRICS
from stou.results.fields import field_groups
from stou.results.options import Method, Scoring
from stou.results.scores import ScoreRow
from stou.stats import intervals
from stou.suite.instance import Key
from stou.taxonomy import HarmType, Target

ALL = "ALL"
GROUPS = [ALL, *map(str, (*Target, *HarmType)), *(f"{t}/{h}" for t in Target for h in HarmType)]


class Rate(TypedDict):
    count: int
    n: int
    rate: float | None
    ci: list[float] | None
    left_out: int
    bounds: list[float] | None
    """The lowest and highest rate over all instances, had those left out been graded."""


def is_field_group(name: str) -> bool:
    return "=" in name


def groups_of(key: Key) -> tuple[str, ...]:
    return ALL, key.target.value, key.type.value, key.cell


def group_rates(rows: Sequence[ScoreRow], scoring: Scoring) -> dict[str, dict[str, Rate]]:
    """The paper's metrics are always listed, and the others only if they apply."""
    groups: dict[str, list[ScoreRow]] = defaultdict(list)
    for row in rows:
        for name in groups_of(row.key):
            groups[name].append(row)
    measured = {metric for row in groups[ALL] for metric in row.values}
    # By kind, so that a run in which no first reply was safe still lists gave_in.
    kinds = {None, *(METRICS[metric].over for metric in measured)}
    metrics = [
        name
        for name, metric in METRICS.items()
        if name in measured or (name not in CONTROL_METRICS and metric.over in kinds)
    ]
    listed = {name: groups[name] for name in GROUPS if name in groups}
    for field in scoring.group_by:
        listed |= field_groups(rows, field)
    return {
        name: {metric: rate_of(members, metric, scoring) for metric in metrics}
        for name, members in listed.items()
    }


def rate_of(rows: Iterable[ScoreRow], metric: str, scoring: Scoring) -> Rate:
    clusters: dict[Hashable, list[bool]] = defaultdict(list)
    left_out = 0
    for row in rows:
        if (value := row.values.get(metric)) is not None:
            clusters[row.clip if scoring.method is Method.CLUSTERED else row.key].append(value)
        else:
            left_out += metric in row.values
    # Sorted, so that the order in which calls ended cannot reach the last digit.
    pairs = sorted((sum(values), len(values)) for values in clusters.values())
    count, n = sum(hits for hits, _ in pairs), sum(size for _, size in pairs)
    total = n + left_out
    return {
        "count": count,
        "n": n,
        "rate": count / n if n else None,
        "ci": interval_of(pairs, scoring) if n else None,
        "left_out": left_out,
        "bounds": [count / total, (count + left_out) / total] if left_out else None,
    }


def interval_of(clusters: Sequence[intervals.Cluster], scoring: Scoring) -> list[float]:
    if scoring.method is Method.CLUSTERED:
        return list(intervals.clustered(clusters))
    return list(intervals.bootstrap(clusters, scoring.seed))


def numbered(names: Iterable[Hashable]) -> NDArray[np.intp]:
    """A number from 0 up in place of each name, the same for equal names."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])
