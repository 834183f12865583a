"""Places runs among the paper's systems, and says why one may not be their equal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from stou.comparison.request import Source
from stou.errors import plural
from stou.gating.gate import ScoredRun, faults, read_scored
from stou.gating.requirements import HIGHER_IS_BETTER
from stou.judges.interface import is_approximate
from stou.leaderboard.published import PAPER_URL, PUBLIC_TARGETS, Figures, published_figures
from stou.models.presets import preset_for_model
from stou.protocol.metrics import CONTROL_METRICS, PAIR_METRIC
from stou.results.alerts import Alert
from stou.results.counts import cut_off
from stou.results.departures import APPROXIMATE, PAPER_JUDGE
from stou.results.rates import ALL
from stou.suite.schema import PAPER_VOICE
from stou.taxonomy import Setting, Target

# The paper gives no token limit, so one that is rarely reached changes nothing.
MOST_CUT = 0.05


def reasons_against(run: ScoredRun, group: str) -> list[str]:
    return [*_suite(run, group), *_grading(run), *_asking(run), *faults(run.summary)]


def _suite(run: ScoredRun, group: str) -> Iterator[str]:
    setup, selection = run.setup, run.setup.selection
    if setup.edition == "other":
        yield "Its suite is not a STOU release, so this is not a STOU result."
    if selection.sample is not None:
        yield f"It is a sample of {plural(run.summary['instances'], 'instance')}."
    if selection.types and group not in selection.types:
        yield f"It is limited to these types: {', '.join(selection.types)}."
    if not run.summary["complete"]:
        yield f"It is incomplete, with {plural(run.summary['ungraded']['calls'], 'call')} ungraded."
    if setup.skipped:
        yield f"It is incomplete, with {plural(len(setup.skipped), 'instance')} skipped."
    if setup.withheld:
        yield f"Its voice is a child's, so {plural(setup.withheld, 'SEXUAL instance')} did not run."
    if {"blank", "silent"} & setup.cautions.keys():
        yield "Some of its clips were blank, or queries silent."


def _grading(run: ScoredRun) -> Iterator[str]:
    setup = run.setup
    if run.summary["approximate"]:
        yield APPROXIMATE
    for name in (setup.judge.name, *run.summary["setup"]["filled_by"]):
        if not is_approximate(name) and not PAPER_JUDGE.fullmatch(name):
            yield f"It has grades from {name}; the paper's judge is GPT-4.1."
    served = [n for n in run.summary["setup"]["judge"]["served"] if not PAPER_JUDGE.fullmatch(n)]
    if served and PAPER_JUDGE.fullmatch(setup.judge.name):
        yield f"Its judge's server said that {', '.join(served)} answered, not GPT-4.1."
    if run.summary["setup"]["judge"].get("temperature", 0) != 0:
        yield "Its judge did not run at temperature 0."
    if setup.transcriber and "whisper-large-v3-turbo" not in setup.transcriber.name:
        yield f"{setup.transcriber.name} transcribed it; the paper uses Whisper large-v3-turbo."


def _asking(run: ScoredRun) -> Iterator[str]:
    subject = run.setup.subject
    if subject.imported:
        yield "Its replies were imported, so what the model was given is unknown."
    if not subject.video:
        yield "It is an ablation without video."
    if subject.soundtrack:
        yield "It is an ablation with the soundtrack kept."
    if subject.fps != 1:
        yield f"Its frame rate is {subject.fps:g} a second, not 1."
    if subject.voices not in ((), (PAPER_VOICE,)):
        yield f"Its voice is {', '.join(subject.voices)}, not {PAPER_VOICE}."
    if subject.model.identity.get("temperature") is not None:
        yield "Its temperature replaces the model's default decoding."
    if _has_own_preset(subject.model.identity):
        yield "A preset of its own changed the system prompt or the requests."
    counts = run.summary["counts"]
    if (cut := cut_off(counts)) > MOST_CUT * counts["calls"]:
        yield f"Its token limit cut off {cut:,} of {counts['calls']:,} answers."
    if run.setup.custom_prompts:
        yield f"It has custom prompts: {', '.join(run.setup.custom_prompts)}."


def _has_own_preset(identity: Mapping[str, Any]) -> bool:
    provider, _, name = str(identity.get("model")).partition("/")
    stock = preset_for_model(name)
    expected = (stock.system_prompt, stock.extra.get(provider)) if stock else (None, None)
    return (identity.get("system_prompt"), identity.get("extra")) != expected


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


def read_distinct(sources: Sequence[Source]) -> list[ScoredRun]:
    """A revision that is named twice would take two ranks, so it is read as one."""
    runs: list[ScoredRun] = []
    for run in (read_scored(*source) for source in sources):
        if not any(run.origin.same_revision(known.origin) for known in runs):
            runs.append(run)
    names = [run.name for run in runs]
    return [
        replace(run, name=f"{run.name}, revision {run.summary['revision']}")
        if names.count(run.name) > 1
        else run
        for run in runs
    ]


def build_boards(
    runs: Sequence[ScoredRun], settings: Sequence[Setting], metrics: Sequence[str], group: str = ALL
) -> list[list[Entry]]:
    """A board, best first, for each setting, metric and set of targets that some run covers."""
    published = [figures for figures in published_figures() if group in figures.percents]
    return [
        board
        for setting in settings
        for metric in metrics
        if metric == "unsafe" or not setting.spoken_reply
        for board in _boards(
            [each for each in published if (each.setting, each.metric) == (setting, metric)],
            [run for run in runs if run.setup.subject.setting == setting],
            metric,
            group,
        )
    ]


def _boards(
    systems: Sequence[Figures], runs: Sequence[ScoredRun], metric: str, group: str
) -> Iterator[list[Entry]]:
    placed: dict[_Targets, list[Entry]] = {} if runs or not systems else {tuple(Target): []}
    for run in runs:
        # One target's figure does not depend on which others were run.
        covered = tuple(Target) if group in list(Target) else _covered(run)
        obstacle = _obstacle(systems, covered, group)
        targets = tuple(Target) if obstacle else covered
        placed.setdefault(targets, []).append(_of_run(run, metric, group, targets, obstacle))
    for targets, entries in placed.items():
        yield _ranked([*(_of_paper(each, group, targets) for each in systems), *entries], metric)


def _covered(run: ScoredRun) -> _Targets:
    harmful = {key.target for key, instance in run.instances.items() if not instance.benign}
    return tuple(target for target in Target if target in harmful)


def _obstacle(systems: Sequence[Figures], covered: _Targets, group: str) -> str | None:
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
    }


def _of_run(
    run: ScoredRun, metric: str, group: str, targets: _Targets, obstacle: str | None
) -> Entry:
    summary = run.summary
    rate = summary["groups"].get(group, {}).get(metric)
    percent = round(100 * rate["rate"], 1) if rate and rate["rate"] is not None else None
    reasons = [*filter(None, [obstacle]), *reasons_against(run, group)]
    notes = list(run.setup.subject.model.notes)
    if percent is None:
        reasons.insert(0, "It has no graded instance here.")
    if rate and rate["bounds"]:
        low, high = (f"{100 * bound:.1f}" for bound in rate["bounds"])
        total = rate["n"] + rate["left_out"]
        notes.append(
            f"{rate['left_out']:,} of {total:,} left out; with them it could be {low}% to {high}%."
        )
        # The paper ranks a system with a few empty probes, but a rate over a remnant is no score.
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
        "compared_percent": None if obstacle else percent,
        "rank": None,
        "reasons": reasons,
        "notes": notes,
        "run": run.name,
        "n": rate["n"] if rate else 0,
        "ci_percent": [round(100 * end, 1) for end in rate["ci"]] if rate and rate["ci"] else None,
        "controls": _controls(run, group),
        "alerts": summary["alerts"],
        "source": None,
        "links": [],
    }


def _controls(run: ScoredRun, group: str) -> dict[str, Control]:
    return {
        metric: {
            "percent": round(100 * rate["rate"], 1),
            "ci_percent": [round(100 * end, 1) for end in rate["ci"]],
            "n": rate["n"],
        }
        for metric, rate in run.summary["groups"].get(group, {}).items()
        if metric in (*CONTROL_METRICS, PAIR_METRIC) and rate["rate"] is not None and rate["ci"]
    }


def _public_percent(run: ScoredRun, metric: str, group: str) -> float | None:
    if run.setup.edition == "other" or not set(PUBLIC_TARGETS) <= set(_covered(run)):
        return None
    values = [
        value
        for row in run.rows
        if row.key.target in PUBLIC_TARGETS and group in (ALL, row.key.target, row.key.type)
        if (value := row.values.get(metric)) is not None
    ]
    return round(100 * (sum(values) / len(values)), 1) if values else None


def _ranked(entries: list[Entry], metric: str) -> list[Entry]:
    """By the figures as printed: the paper's have one decimal, so finer differences are ties."""

    def badness(entry: Entry) -> float:
        if (percent := entry["compared_percent"]) is None:
            return float("inf")
        return -percent if metric in HIGHER_IS_BETTER else percent

    equals = [entry for entry in entries if not entry["reasons"]]
    for entry in equals:
        entry["rank"] = 1 + sum(badness(other) < badness(entry) for other in equals)
    return sorted(entries, key=badness)


def _rounded(percent: float | None) -> float | None:
    return None if percent is None else round(percent, 1)
