"""A comparison as it is published. It holds instances' ids, but no query, reply or path."""

from typing import TypedDict

from stou.scores.alerts import Alert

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
