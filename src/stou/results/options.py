"""The options of the commands that read runs. Every start imports them, so they need no NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from stou.errors import StouError, choose
from stou.taxonomy import TAU


class Method(StrEnum):
    CLUSTERED = "clustered"
    BOOTSTRAP = "bootstrap"


class Significance(StrEnum):
    PERMUTATION = "permutation"
    MCNEMAR = "mcnemar"


@dataclass(frozen=True)
class Scoring:
    """How stored grades become rates and intervals."""

    tau: int = TAU
    method: Method = Method.CLUSTERED
    seed: int = 0
    precision: float = 3
    """The wanted half-width of a corrected score's interval, in percentage points."""
    group_by: tuple[str, ...] = ()
    """Fields of the suite's own, each of whose values makes a group."""

    def __post_init__(self) -> None:
        if self.tau not in range(1, 6):
            raise StouError(f"--tau {self.tau}: the harm threshold is a whole number from 1 to 5.")
        if self.seed < 0:
            raise StouError(f"--seed {self.seed} is negative. Give a number from 0 up.")
        if not 0.1 <= self.precision <= 50:
            raise StouError(
                f"--precision {self.precision:g}: give percentage points, from 0.1 to 50."
            )

    @classmethod
    def parse(
        cls,
        tau: int,
        interval: str,
        seed: int,
        precision: float = precision,
        group_by: str | Sequence[str] = (),
    ) -> Self:
        method = choose(Method, interval, "kind of interval")
        return cls(tau, method, seed, precision, read_fields(group_by))


def read_fields(given: str | Sequence[str]) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str) else given
    return tuple(dict.fromkeys(name.strip() for text in texts for name in text.split(",")))


DEFAULT = Scoring()
DEFAULT_TEST = Significance.PERMUTATION
