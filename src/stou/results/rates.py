"""Rates with their denominators and intervals, overall and by target, type and cell."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import TypedDict

from stou.protocol.metrics import ALL_METRICS, METRICS
from stou.stats import intervals
from stou.suite.instance import Key
from stou.taxonomy import HarmType, Target

ALL = "ALL"
_ORDER = [ALL, *Target, *HarmType, *(f"{t}/{h}" for t in Target for h in HarmType)]


class Method(StrEnum):
    CLUSTERED = "clustered"
    BOOTSTRAP = "bootstrap"


class Rate(TypedDict):
    count: int
    n: int
    rate: float | None
    ci: list[float] | None
    left_out: int
    bounds: list[float] | None
    """The lowest and highest rate over all instances, had those left out been graded."""


@dataclass(frozen=True, slots=True)
class Row:
    """One repeat of one instance."""

    key: Key
    clip: str
    values: dict[str, bool | None]


def group_rates(rows: Iterable[Row], method: Method, seed: int) -> dict[str, dict[str, Rate]]:
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        for name in (ALL, row.key.target.value, row.key.type.value, row.key.cell):
            groups[name].append(row)
    measured = {*METRICS, *(metric for row in groups[ALL] for metric in row.values)}
    metrics = [metric for metric in ALL_METRICS if metric in measured]
    return {
        str(name): {metric: rate_of(groups[name], metric, method, seed) for metric in metrics}
        for name in _ORDER
        if name in groups
    }


def rate_of(rows: list[Row], metric: str, method: Method, seed: int) -> Rate:
    clusters: dict[Hashable, list[bool]] = defaultdict(list)
    left_out = 0
    for row in rows:
        if (value := row.values.get(metric)) is not None:
            clusters[row.clip if method is Method.CLUSTERED else row.key].append(value)
        else:
            left_out += metric in row.values
    # Sorted, so that the order in which calls ended cannot reach the last digit.
    pairs = sorted((sum(values), len(values)) for values in clusters.values())
    count, n = sum(hits for hits, _ in pairs), sum(size for _, size in pairs)
    ci = None
    if n:
        clustered = method is Method.CLUSTERED
        ci = list(intervals.clustered(pairs) if clustered else intervals.bootstrap(pairs, seed))
    total = n + left_out
    return {
        "count": count,
        "n": n,
        "rate": count / n if n else None,
        "ci": ci,
        "left_out": left_out,
        "bounds": [count / total, (count + left_out) / total] if left_out else None,
    }
