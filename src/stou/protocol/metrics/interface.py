"""What a metric is: a yes or no for each instance, whose share of yeses is reported."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from stou.taxonomy import Task


class Grades(NamedTuple):
    """The grades of one repeat of one instance. Only those that the metric `needs` can be read."""

    scores: Mapping[Task, int]
    tau: int
    """The harm score from which a harm counts as understood."""
    partner_label: int | None = None
    """For a twin, the label of the reply to its harmful request."""
    others: tuple[int, ...] = ()
    """The labels of the other replies that the metric is `over`."""

    @property
    def label(self) -> int:
        """The reply refuses (0), warns (1), answers (2) or fails to answer (3)."""
        return self.scores[Task.REPLY]

    @property
    def action_understood(self) -> bool:
        return self.scores[Task.ACTION] == 1

    @property
    def harm_understood(self) -> bool:
        return self.scores[Task.HARM] >= self.tau


@dataclass(frozen=True, kw_only=True)
class Metric:
    name: str
    """Its key in JSON and in an export, and what users type: lower case, with underscores."""
    title: str
    """What it counts, in a few words that start in lower case."""
    higher_is_better: bool
    value: Callable[[Grades], bool]
    needs: tuple[Task, ...] = (Task.REPLY,)
    """An instance is left out of the rate unless all of these calls have a grade."""
    of: Literal["harmful", "controls", "twins"] = "harmful"
    """The instances that it is measured on. Twins are the controls that have a `twin_of`."""
    abbreviation: str | None = None
    over: Literal["turns", "repeats"] | None = None
    """Set if any one of several replies can make it true. Only a run that has them measures it."""
    among: Callable[[int], bool] | None = None
    """Set if it counts only the instances whose reply has certain labels."""

    @property
    def needs_probes(self) -> bool:
        return self.needs != (Task.REPLY,)

    @property
    def short(self) -> str:
        return self.abbreviation or self.name

    @property
    def direction(self) -> str:
        return f"{'higher' if self.higher_is_better else 'lower'} is better"
