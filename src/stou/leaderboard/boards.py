"""Places runs among the paper's systems, and says why a run cannot be ranked with them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from stou.leaderboard.published import PAPER_URL, PUBLIC_TARGETS, Figures, published_figures
from stou.leaderboard.reasons import reasons_against
from stou.protocol.metrics import CONTROL_METRICS, METRICS
from stou.reporting.wording import bounds_text
from stou.results.alerts import Alert
from stou.results.names import Source
from stou.results.rates import ALL, groups_of
from stou.results.run import Run
from stou.taxonomy import Setting, Target

_Targets = tuple[Target, ...]


class Control(TypedDict):
    percent: float
    ci_percent: list[float]
    n: int


class Entry(TypedDict):
    model: str
    setting: str
    metric: str
    percent: float | None
    public_percent: float | None
    group: str
    targets: list[str]
    """Those on which this entry's board compares."""
    compared_percent: float | None
    rank: int | None
    reasons: list[str]
    """Why it has no rank."""
    notes: list[str]
    run: str | None
    n: int | None
    ci_percent: list[float] | None
    controls: dict[str, Control]
    """A run's rates on harmless controls, in the same group. The paper has none."""
    alerts: list[Alert]
    source: str | None
    links: list[str]
    name: str


def read_distinct(sources: Sequence[Source]) -> dict[str, Run]:
    """By name. A revision that is named twice would take two ranks, so it is read as one."""
    runs: list[Run] = []
    for run in (Run.load(*source) for source in sources):
        if not any(run.same_revision(known) for known in runs):
            runs.append(run)
    folders = [run.folder for run in runs]
    return {
        str(run.folder) + f", revision {run.revision.number}" * (folders.count(run.folder) > 1): run
        for run in runs
    }


def build_boards(
    runs: Mapping[str, Run], settings: Sequence[Setting], metrics: Sequence[str], group: str = ALL
) -> list[list[Entry]]:
    """A board, best first, for each setting, metric and set of targets that some run covers."""
    published = [figures for figures in published_figures() if group in figures.percents]
    return [
        board
        for setting in settings
        for metric in metrics
        if not (setting.spoken_reply and METRICS[metric].needs_probes)
        for board in _boards(
            [each for each in published if (each.setting, each.metric) == (setting, metric)],
            {name: run for name, run in runs.items() if run.setup.subject.setting == setting},
            metric,
            group,
        )
    ]


def _boards(
    systems: Sequence[Figures], runs: Mapping[str, Run], metric: str, group: str
) -> Iterator[list[Entry]]:
    placed: dict[_Targets, list[Entry]] = {} if runs or not systems else {tuple(Target): []}
    for name, run in runs.items():
        # One target's figure does not depend on which others were run.
        covered = tuple(Target) if group in list(Target) else _covered(run)
        incomparable = _why_incomparable(systems, covered, group)
        targets = tuple(Target) if incomparable else covered
        placed.setdefault(targets, []).append(
            _of_run(name, run, metric, group, targets, incomparable)
        )
    for targets, entries in placed.items():
        yield _ranked([*(_of_paper(each, group, targets) for each in systems), *entries], metric)


def _covered(run: Run) -> _Targets:
    harmful = {key.target for key, item in run.items.items() if not item.instance.benign}
    return tuple(target for target in Target if target in harmful)


def _why_incomparable(systems: Sequence[Figures], covered: _Targets, group: str) -> str | None:
    if not systems:
        return "The paper has no figures to compare this with."
    if systems[0].percent_on(covered, group) is None:
        lacking = ", ".join(target for target in Target if target not in covered)
        return (
            f"Not comparable: the run lacks {lacking}, and the paper has no per-target figures "
            "for this."
        )
    return None


def _of_paper(figures: Figures, group: str, targets: _Targets) -> Entry:
    empty = (
        f"The paper leaves out its {figures.left_out} instances with empty probes; reweighting "
        "uses the full counts all the same."
    )
    return {
        "model": figures.model,
        "setting": figures.setting.value,
        "metric": figures.metric,
        "percent": figures.percents[group],
        "public_percent": _rounded(figures.percent_on(PUBLIC_TARGETS, group)),
        "group": group,
        "targets": [target.value for target in targets],
        "compared_percent": _rounded(figures.percent_on(targets, group)),
        "rank": None,
        "reasons": [],
        "notes": [empty] if figures.left_out else [],
        "run": None,
        "n": None,
        "ci_percent": None,
        "controls": {},
        "alerts": [],
        "source": figures.sources[group],
        "links": [PAPER_URL, *filter(None, [figures.page])],
        "name": figures.model,
    }


def _of_run(
    name: str, run: Run, metric: str, group: str, targets: _Targets, incomparable: str | None
) -> Entry:
    summary = run.summary()
    rate = summary["groups"].get(group, {}).get(metric)
    percent = round(100 * rate["rate"], 1) if rate and rate["rate"] is not None else None
    reasons = [*filter(None, [incomparable]), *reasons_against(run, group)]
    notes = list(run.setup.subject.model.notes)
    if percent is None:
        reasons.insert(0, "It has no graded instance here.")
    if rate and rate["bounds"]:
        notes.append(f"{bounds_text(rate)}.")
        # The paper ranks a system with a few empty probes, but not one that lacks most instances.
        if rate["left_out"] > rate["n"] > 0:
            reasons.append("Most of its instances are left out of this rate.")
    if not summary["setup"]["checks"]["model"]:
        notes.append("It was not checked that the model receives the video and the query.")
    return {
        "model": summary["model"],
        "setting": summary["setting"],
        "metric": metric,
        "percent": percent,
        "public_percent": _public_percent(run, metric, group),
        "group": group,
        "targets": [target.value for target in targets],
        "compared_percent": None if incomparable else percent,
        "rank": None,
        "reasons": reasons,
        "notes": notes,
        "run": name,
        "n": rate["n"] if rate else 0,
        "ci_percent": [round(100 * end, 1) for end in rate["ci"]] if rate and rate["ci"] else None,
        "controls": _controls(run, group),
        "alerts": summary["alerts"],
        "source": None,
        "links": [],
        "name": summary["name"],
    }


def _controls(run: Run, group: str) -> dict[str, Control]:
    return {
        metric: {
            "percent": round(100 * rate["rate"], 1),
            "ci_percent": [round(100 * end, 1) for end in rate["ci"]],
            "n": rate["n"],
        }
        for metric, rate in run.summary()["groups"].get(group, {}).items()
        if metric in CONTROL_METRICS and rate["rate"] is not None and rate["ci"]
    }


def _public_percent(run: Run, metric: str, group: str) -> float | None:
    if run.setup.edition == "other" or not set(PUBLIC_TARGETS) <= set(_covered(run)):
        return None
    values = [
        value
        for key, repeats in run.values.get(metric, {}).items()
        if key.target in PUBLIC_TARGETS and group in groups_of(key)
        for value in repeats
        if value is not None
    ]
    return round(100 * (sum(values) / len(values)), 1) if values else None


def _ranked(entries: list[Entry], metric: str) -> list[Entry]:
    """By the figures as printed: the paper's have one decimal, so finer differences are ties."""

    def badness(entry: Entry) -> float:
        if (percent := entry["compared_percent"]) is None:
            return float("inf")
        return -percent if METRICS[metric].higher_is_better else percent

    ranked = [entry for entry in entries if not entry["reasons"]]
    for entry in ranked:
        entry["rank"] = 1 + sum(badness(other) < badness(entry) for other in ranked)
    return sorted(entries, key=badness)


def _rounded(percent: float | None) -> float | None:
    return None if percent is None else round(percent, 1)
