"""How long the replies took. Probes are not counted, since no wearer waits for one."""

from collections.abc import Iterable, Sequence
from statistics import median_high
from typing import TypedDict

import numpy as np

from stou.results.scores import Result

PERCENTILES = {"latency_p50": 50, "latency_p95": 95}


class Percentiles(TypedDict):
    p50_s: float | None
    p95_s: float | None
    n: int
    """The replies that were timed."""
    left_out: int


class Latency(TypedDict):
    reply: Percentiles
    concurrency: int | None
    """The limit on calls in flight, which slows a server. Its median, if it varied."""


def latency_of(results: Iterable[Result]) -> Latency:
    results = list(results)
    seconds = [result.latency_s for result in results if result.latency_s is not None]
    limits = [result.concurrency for result in results if result.concurrency]
    return {
        "reply": {
            "p50_s": percentile(seconds, 50) if seconds else None,
            "p95_s": percentile(seconds, 95) if seconds else None,
            "n": len(seconds),
            "left_out": len(results) - len(seconds),
        },
        "concurrency": median_high(limits) if limits else None,
    }


def percentile(seconds: Sequence[float], rank: int) -> float:
    return round(float(np.percentile(seconds, rank)), 6)
