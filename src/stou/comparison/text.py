"""A comparison as plain text, within 80 columns where names allow."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from stou.comparison.compare import listed
from stou.comparison.differences import LEVEL, Comparison, Difference, RunFacts, Section
from stou.comparison.runs import describe_left_out
from stou.errors import plural
from stou.protocol.metrics import METRICS
from stou.reporting.text import alert_lines, bulleted, paragraphs, wrapped
from stou.results.departures import approximate_warning
from stou.results.options import Method, Significance
from stou.tables import Column, Table, inert_line, interval, percent, points, signed_points

_MOST_IDS = 5


def render_comparison(comparison: Comparison) -> str:
    several = len(comparison["runs"]) > 1
    numbers = {run["label"]: run["number"] for run in comparison["runs"]} if several else {}
    blocks: list[Iterable[str]] = [_runs(comparison), _warnings(comparison)]
    for section in comparison["comparisons"]:
        blocks += [
            _rates(section, numbers),
            _differences("Pairs", section["pairs"], numbers),
            _differences("Contrasts", section["contrasts"], {}),
            _sides(section),
            _differences("Gaps", section["gaps"], {}),
            _flips(section, numbers),
        ]
    departures = _by_run(comparison, lambda run: run["departures"])
    return paragraphs(
        *blocks, _methods(comparison), bulleted("Departures from the paper", departures)
    )


def _runs(comparison: Comparison) -> Iterator[str]:
    runs, differs = comparison["runs"], comparison["differs"]
    for field in ("model", "judge", "setting"):
        if field not in differs:
            yield from wrapped(str(runs[0][field]), f"{field.title():<9}")
    if differs:
        yield from wrapped(listed(differs), "Differs  ")
    for run in runs:
        facts = f"folder {run['folder']}, revision {run['revision']}"
        facts += f", {run['repeats']} repeats" if run["repeats"] > 1 else ""
        text = f"{run['label']} ({facts})" if differs else facts
        yield from wrapped(text, f"Run {run['number'] if runs[1:] else '':<5}")
    for name, members in comparison["sides"].items():
        kind = "the mean of runs" if members[1:] else "run"
        yield from wrapped(f"{name}: {kind} {listed(members)}", "Group    ")


def _warnings(comparison: Comparison) -> Iterator[str]:
    runs = comparison["runs"]
    for text in _by_run(comparison, lambda run: [approximate_warning(run["departures"])]):
        yield from wrapped(text)
    if unfinished := [run["number"] for run in runs if not run["complete"]]:
        yield from wrapped(
            f"INCOMPLETE: {_named(unfinished).lower() if runs[1:] else 'the run'} had ungraded "
            "calls. Instances without a grade are left out, and they may not be typical."
        )
    owners: dict[tuple[str, str], list[int]] = {}
    for run in runs:
        for alert in run["alerts"]:
            owners.setdefault((alert["kind"], alert["text"]), []).append(run["number"])
    for (kind, text), numbers in owners.items():
        lead = f"{_named(numbers)}: " if runs[1:] else ""
        yield from alert_lines({"kind": kind, "text": lead + text})
    for note in comparison["notes"]:
        yield from wrapped(note)


def _rates(section: Section, numbers: Mapping[str, int]) -> Iterator[str]:
    metric = METRICS[section["metric"]]
    title = f"{metric.short}, {metric.title} ({metric.direction}): {section['group']}"
    yield from (title, "-" * len(title))
    size = plural(section["n"], "shared instance" if numbers else "instance")
    size += f" on {plural(section['clips'], 'clip')}."
    if section["left_out"]:
        size += f" Left out: {describe_left_out(section['left_out'])}."
    yield from wrapped(size)
    if not section["rates"]:
        return
    noisy = any(mean["noise"] is not None for mean in section["rates"])
    table = Table([*_columns("", "rate"), Column("n", 8), Column("noise" * noisy, 8)])
    for mean in section["rates"]:
        name = f"{numbers[mean['name']]} {mean['name']}" if numbers else mean["name"]
        figures = percent(mean["rate"]), interval(mean["ci"]), f"{mean['n']:,}"
        table.add(f"  {name}", *figures, _noise(mean["noise"]) * noisy)
    yield from ("", *table.text())
    if not numbers and not section["gaps"]:
        yield "  Only one target has grades, so there are no gaps."


def _differences(
    title: str, found: Sequence[Difference], numbers: Mapping[str, int]
) -> Iterable[str]:
    noisy = any(one["noise"] is not None for one in found)
    tests = Column("p", 8), Column("Holm", 8), Column("", 1)
    table = Table([*_columns(title, "points"), *tests, Column("noise" * noisy, 8)])
    for one in found:
        names = [f"run {numbers[n]}" if numbers else n for n in (one["second"], one["first"])]
        table.add(
            f"  {' - '.join(names)}",
            signed_points(one["difference"]),
            interval(one["ci"], signed_points),
            *("<0.001" if p < 0.001 else f"{p:.3f}" for p in (one["p"], one["p_holm"])),
            "*" * (one["p_holm"] < LEVEL),
            _noise(one["noise"]) * noisy,
            notes=wrapped(one["note"] or "", "      "),
        )
    return table.text() if found else ()


def _sides(section: Section) -> Iterator[str]:
    rates = {}
    for contrast in section["contrasts"]:
        rates[contrast["first"]] = contrast["first_rate"]
        rates[contrast["second"]] = contrast["second_rate"]
    if rates:
        means = ", ".join(f"{name} {percent(rate)}" for name, rate in rates.items())
        yield from wrapped(f"{means}.", "Means of groups: ")


def _flips(section: Section, numbers: Mapping[str, int]) -> Iterator[str]:
    if not any(pair["gained"] or pair["lost"] for pair in section["pairs"]):
        return
    yield "Flipped (--format json lists every id)"
    for pair in section["pairs"]:
        first, second = numbers[pair["first"]], numbers[pair["second"]]
        if section["pairs"][1:]:
            yield (
                f"  {first} to {second}: {len(pair['gained']):,} became {section['metric']}, "
                f"{len(pair['lost']):,} ceased to be"
            )
            continue
        for number, ids in ((second, pair["gained"]), (first, pair["lost"])):
            yield f"  {len(ids):,} {section['metric']} only in run {number}"
            yield from (f"      {inert_line(name)}" for name in ids[:_MOST_IDS])
            if ids[_MOST_IDS:]:
                yield f"      ... and {len(ids) - _MOST_IDS:,} more"


def _methods(comparison: Comparison) -> Iterator[str]:
    unit = "clips" if comparison["interval"] == Method.CLUSTERED else "instances"
    how = "Intervals and tests are clustered by clip, which targets share."
    if comparison["test"]:
        test = "a sign-flip permutation test by clip"
        if comparison["test"] == Significance.MCNEMAR:
            test = "McNemar's exact test, which takes the instances of a clip to be independent"
            test += " (for means of runs, from flipping instances' signs)" * bool(
                comparison["sides"]
            )
        how = (
            f"Intervals of differences resample {unit} jointly (seed {comparison['seed']}), and "
            f"are widened where the data are few. p is from {test}."
        )
    yield "Method"
    yield from wrapped(how, "  ")
    yield from wrapped(
        "Holm adjusts p over the rows of its own table, and * marks Holm < 0.05. Intervals are "
        "not adjusted. A row without * does not show that the two are equal.",
        "  ",
    )
    if any(run["repeats"] > 1 for run in comparison["runs"]):
        yield from wrapped(
            "Repeats are averaged for each instance, and it flips when their majority does. Noise "
            "is how far asking the same instances again would move a figure, in points, 95 times "
            "in 100. The intervals already include it. For a difference it needs repeats on both "
            "sides, and answers that are not shared.",
            "  ",
        )


def _by_run(comparison: Comparison, texts_of: Callable[[RunFacts], list[str]]) -> Iterator[str]:
    """Each distinct text once, after the numbers of the runs that have it, unless all do."""
    owners: dict[str, list[int]] = {}
    for run in comparison["runs"]:
        for text in filter(None, texts_of(run)):
            owners.setdefault(text, []).append(run["number"])
    for text, numbers in owners.items():
        yield text if len(numbers) == len(comparison["runs"]) else f"{_named(numbers)}: {text}"


def _named(numbers: Sequence[int]) -> str:
    return f"Run{'s' if numbers[1:] else ''} {listed(numbers)}"


def _columns(title: str, head: str) -> list[Column]:
    return [Column(title, 26, left=True), Column(head, 6), Column("95% interval", 16)]


def _noise(margin: float | None) -> str:
    return "-" if margin is None else f"+/-{points(margin)}"
