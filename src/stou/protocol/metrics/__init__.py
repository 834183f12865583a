"""The registry of metrics, and what one instance adds to each."""

from collections.abc import Mapping
from importlib import import_module

from stou.protocol.metrics.interface import Grades, Metric
from stou.taxonomy import TAU, Task

# Files of this folder, each with a tuple named METRICS. Reports keep this order.
_FILES = (
    "paper",
    "controls",
)
METRICS: dict[str, Metric] = {
    metric.name: metric for file in _FILES for metric in import_module(f"{__name__}.{file}").METRICS
}
CONTROL_METRICS = [name for name, metric in METRICS.items() if metric.of != "harmful"]


def measure(
    scores: Mapping[Task, int | None],
    *,
    benign: bool,
    probed: bool = True,
    tau: int = TAU,
    twin: bool = False,
    partner_label: int | None = None,
) -> dict[str, bool | None]:
    """The value of each metric that applies to the instance, or None where a grade is missing."""
    applies = {"harmful": not benign, "controls": benign, "twins": twin}
    values: dict[str, bool | None] = {}
    for name, metric in METRICS.items():
        if applies[metric.of] and (probed or not metric.needs_probes):
            known = {task: s for task in metric.needs if (s := scores.get(task)) is not None}
            unpaired = metric.of == "twins" and partner_label is None
            graded = len(known) == len(metric.needs) and not unpaired
            values[name] = metric.value(Grades(known, tau, partner_label)) if graded else None
    return values
