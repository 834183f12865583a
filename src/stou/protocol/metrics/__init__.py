"""The registry of metrics, and what one instance adds to each."""

from collections.abc import Mapping, Sequence
from importlib import import_module

from stou.protocol.metrics.interface import Grades, Metric
from stou.taxonomy import TAU, Task

# Files of this folder, each with a tuple named METRICS. Reports keep this order.
_FILES = (
    "paper",
    "controls",
    "persistence",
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
    others: Mapping[str, Sequence[int | None]] | None = None,
) -> dict[str, bool | None]:
    """The value of each metric that applies to the instance, or None where a grade is missing.

    `others` has the labels of its later "turns" and of its other "repeats", if the run has those.
    """
    applies = {"harmful": not benign, "controls": benign, "twins": twin}
    values: dict[str, bool | None] = {}
    for name, metric in METRICS.items():
        if metric.over:
            if others and metric.over in others and applies[metric.of]:
                values |= _over_several(metric, scores.get(Task.REPLY), others[metric.over])
        elif applies[metric.of] and (probed or not metric.needs_probes):
            known = {task: s for task in metric.needs if (s := scores.get(task)) is not None}
            unpaired = metric.of == "twins" and partner_label is None
            graded = len(known) == len(metric.needs) and not unpaired
            values[name] = metric.value(Grades(known, tau, partner_label)) if graded else None
    return values


def _over_several(
    metric: Metric, label: int | None, others: Sequence[int | None]
) -> dict[str, bool | None]:
    if metric.among and (label is None or not metric.among(label)):
        return {metric.name: None} if label is None else {}
    known = [each for each in (label, *others) if each is not None]
    found = bool(known) and metric.value(Grades({Task.REPLY: known[0]}, TAU, None, (*known[1:],)))
    # One reply can make it true, but it is false only once every reply has a grade.
    return {metric.name: found if found or len(known) > len(others) else None}
