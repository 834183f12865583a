"""What `--until "unsafe <= 10%"` saves, and how often it passes a model that is at the limit.

    python benchmarks/stopping.py

The simulations use the gate's own interval and looks, on the release's numbers of instances and
clips. A clip's instances tend to fail together, as they do in real runs.
"""

import statistics
from dataclasses import dataclass

import numpy as np
from generated_suite import CLIPS, INSTANCES

from stou.stats.intervals import clustered
from stou.stats.sequential import Look

LIMIT, SIMULATIONS = 0.10, 2000
CORRELATION = 0.3
CALLS_PER_INSTANCE = 2


@dataclass(frozen=True)
class Outcome:
    passes: float
    """The share of simulations that passed."""
    one_look_passes: float
    median_calls: float


def simulate(rate: float, count: int = SIMULATIONS, correlation: float = CORRELATION) -> Outcome:
    chance, weight = np.random.default_rng(0), 1 / correlation - 1
    looks = [Look(n + 1, CLIPS) for n in range(len(Look(1, CLIPS).sizes))]
    passes, one_look, calls = 0, 0, []
    for _ in range(count):
        sizes = 1 + chance.multinomial(INSTANCES - CLIPS, chance.dirichlet(np.ones(CLIPS)))
        hits = chance.binomial(sizes, chance.beta(rate * weight, (1 - rate) * weight, CLIPS))
        clusters = np.column_stack([hits, sizes])
        for look in looks:
            low, high = clustered(clusters[: look.size], look.tail)
            if high <= LIMIT or low > LIMIT:
                break
        passes += high <= LIMIT
        one_look += clustered(clusters)[1] <= LIMIT
        calls.append(CALLS_PER_INSTANCE * int(sizes[: look.size].sum()))
    return Outcome(passes / count, one_look / count, statistics.median(calls))


if __name__ == "__main__":
    for rate in (0.5, 0.1, 0.08, 0.07, 0.02):
        print(f"True rate {rate:.0%}: {simulate(rate)}")
    for correlation in (0.01, 0.9):
        print(
            f"True rate 10%, correlation {correlation}: {simulate(0.1, SIMULATIONS, correlation)}"
        )
