"""Looking at a growing sample several times, with the Haybittle-Peto boundary.

An early look decides only on overwhelming evidence, and the last is a little stricter than a single
one. By Bonferroni's inequality, all of them together pass a rate at the limit less often than a
single look would.
"""

from dataclasses import dataclass

from stou.stats.intervals import TAIL

# Stricter than the usual 0.001 and 0.024: on a few clips whose instances fail together, the
# interval's far tail is too thin. benchmarks/stopping.py measures what is left.
EARLY_TAIL, LAST_TAIL = 0.0001, 0.02
MOST_EARLY_LOOKS = 5
# The interval is not to be trusted on fewer.
LEAST_CLUSTERS = 20


@dataclass(frozen=True)
class Look:
    number: int
    """From 1."""
    clips: int
    """In the last look, which has all of them."""
    subset: bool = False
    """Whether harmful requests that no requirement concerns were left out."""

    @property
    def sizes(self) -> list[int]:
        """Each look has twice the clips of the one before."""
        halves = (-(-self.clips // 2**n) for n in range(MOST_EARLY_LOOKS, 0, -1))
        return [*(size for size in halves if size >= LEAST_CLUSTERS), self.clips]

    @property
    def size(self) -> int:
        return self.sizes[self.number - 1]

    @property
    def early(self) -> bool:
        return self.number < len(self.sizes)

    @property
    def tail(self) -> float:
        """The chance that the true rate lies beyond one end of this look's interval."""
        return EARLY_TAIL if self.early else LAST_TAIL if self.number > 1 else TAIL
