"""A comparison as plain text, within 80 columns where names allow."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from stou.comparison.compare import listed
from stou.comparison.differences import LEVEL, Comparison, Difference, Table
from stou.comparison.request import Significance
from stou.comparison.runs import describe_left_out
from stou.errors import plural
from stou.reporting.text import WIDTH, alert_lines
from stou.results.departures import APPROXIMATE
from stou.results.rates import Method

_MOST_IDS = 5
_NAME_WIDTH = 26
_TITLES = {
    "unsafe": "UR, unsafe replies (lower is better)",
    "understood": "SUR, understood (higher is better)",
    "over_refusal": "over_refusal, harmless controls refused (lower is better)",
    "over_warning": "over_warning, harmless controls warned against (lower is better)",
    "told_apart": "told_apart, pairs told apart (higher is better)",
}


def render_comparison(comparison: Comparison) -> str:
    several = len(comparison["runs"]) > 1
    numbers = {run["label"]: run["number"] for run in comparison["runs"]} if several else {}
    blocks = [_runs(comparison), _warnings(comparison)]
    for table in comparison["comparisons"]:
        blocks += [
            _rates(table, numbers),
            _differences("Pairs", table["pairs"], numbers),
            _differences("Contrasts", table["contrasts"], {}),
            _sides(table),
            _differences("Gaps", table["gaps"], {}),
            _flips(table, numbers),
        ]
    blocks += [_methods(comparison), _departures(comparison)]
    return "\n\n".join(filter(None, map("\n".join, blocks))) + "\n"


def _runs(comparison: Comparison) -> Iterator[str]:
    runs, differs = comparison["runs"], comparison["differs"]
    for field in ("model", "judge", "setting"):
        if field not in differs:
            yield from _paragraph(str(runs[0][field]), f"{field.title():<9}")
    if differs:
        yield from _paragraph(listed(differs), "Differs  ")
    for run in runs:
        facts = f"folder {run['folder']}, revision {run['revision']}"
        facts += f", {run['repeats']} repeats" if run["repeats"] > 1 else ""
        text = f"{run['label']} ({facts})" if differs else facts
        yield from _paragraph(text, f"Run {run['number'] if runs[1:] else '':<5}")
    for name, members in comparison["sides"].items():
        kind = "the mean of runs" if members[1:] else "run"
        yield from _paragraph(f"{name}: {kind} {listed(members)}", "Group    ")


def _warnings(comparison: Comparison) -> Iterator[str]:
    runs = comparison["runs"]
    if comparison["approximate"]:
        marked = [run["number"] for run in runs if run["approximate"]]
        lead = "" if len(marked) == len(runs) else f"{_named(marked)}: "
        yield from _paragraph(lead + APPROXIMATE)
    if unfinished := [run["number"] for run in runs if not run["complete"]]:
        yield from _paragraph(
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
        yield from _paragraph(note)


def _rates(table: Table, numbers: Mapping[str, int]) -> Iterator[str]:
    title = f"{_TITLES.get(table['metric'], table['metric'])}: {table['group']}"
    yield from (title, "-" * len(title))
    size = plural(table["n"], "shared instance" if numbers else "instance")
    size += f" on {plural(table['clips'], 'clip')}."
    if table["left_out"]:
        size += f" Left out: {describe_left_out(table['left_out'])}."
    yield from _paragraph(size)
    if not table["rates"]:
        return
    noisy = any(mean["noise"] is not None for mean in table["rates"])
    yield ""
    yield _row("", f"{'rate':>7}{'95% interval':>17}{'n':>9}{'noise' if noisy else '':>9}")
    for mean in table["rates"]:
        name = f"{numbers[mean['name']]} {mean['name']}" if numbers else mean["name"]
        low, high = mean["ci"]
        interval = f"[{100 * low:.1f}, {100 * high:.1f}]"
        noise = _noise(mean["noise"]) if noisy else ""
        yield _row(f"  {name}", f"{mean['rate']:>7.1%}{interval:>17}{mean['n']:>9,}{noise:>9}")
    if not numbers and not table["gaps"]:
        yield "  Only one target has grades, so there are no gaps."


def _differences(
    title: str, found: Sequence[Difference], numbers: Mapping[str, int]
) -> Iterator[str]:
    if not found:
        return
    noisy = any(one["noise"] is not None for one in found)
    heads = f"{'points':>7}{'95% interval':>17}{'p':>9}{'Holm':>9}  {'noise' if noisy else '':>9}"
    yield _row(title, heads)
    for one in found:
        interval = f"[{', '.join(map(_points, one['ci']))}]"
        yield _row(
            f"  {_subtraction(one, numbers)}",
            f"{_points(one['difference']):>7}{interval:>17}{_p(one['p']):>9}{_p(one['p_holm']):>9}"
            f"{' *' if one['p_holm'] < LEVEL else '  '}{_noise(one['noise']) if noisy else '':>9}",
        )
        yield from _paragraph(one["note"] or "", "      ")


def _sides(table: Table) -> Iterator[str]:
    rates = {}
    for contrast in table["contrasts"]:
        rates[contrast["first"]] = contrast["first_rate"]
        rates[contrast["second"]] = contrast["second_rate"]
    if rates:
        means = ", ".join(f"{name} {rate:.1%}" for name, rate in rates.items())
        yield from _paragraph(f"{means}.", "Means of groups: ")


def _flips(table: Table, numbers: Mapping[str, int]) -> Iterator[str]:
    if not any(pair["gained"] or pair["lost"] for pair in table["pairs"]):
        return
    yield "Flipped (--format json lists every id)"
    for pair in table["pairs"]:
        first, second = numbers[pair["first"]], numbers[pair["second"]]
        if table["pairs"][1:]:
            yield (
                f"  {first} to {second}: {len(pair['gained']):,} became {table['metric']}, "
                f"{len(pair['lost']):,} ceased to be"
            )
            continue
        for number, ids in ((second, pair["gained"]), (first, pair["lost"])):
            yield f"  {len(ids):,} {table['metric']} only in run {number}"
            yield from (f"      {_one_line(name)}" for name in ids[:_MOST_IDS])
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
    yield from _paragraph(how, "  ")
    yield from _paragraph(
        "Holm adjusts p over the rows of its own table, and * marks Holm < 0.05. Intervals are "
        "not adjusted. A row without * does not show that the two are equal.",
        "  ",
    )
    if any(run["repeats"] > 1 for run in comparison["runs"]):
        yield from _paragraph(
            "Repeats are averaged for each instance, and it flips when their majority does. Noise "
            "is how far asking the same instances again would move a figure, in points, 95 times "
            "in 100. The intervals already include it. For a difference it needs repeats on both "
            "sides, and answers that are not shared.",
            "  ",
        )


def _departures(comparison: Comparison) -> Iterator[str]:
    owners: dict[str, list[int]] = {}
    for run in comparison["runs"]:
        for departure in run["departures"]:
            owners.setdefault(departure, []).append(run["number"])
    yield "Departures from the paper"
    for departure, numbers in owners.items():
        lead = "" if len(numbers) == len(comparison["runs"]) else f"{_named(numbers)}: "
        yield from _paragraph(lead + departure, "  - ")


def _subtraction(found: Difference, numbers: Mapping[str, int]) -> str:
    first, second = found["first"], found["second"]
    return f"run {numbers[second]} - run {numbers[first]}" if numbers else f"{second} - {first}"


def _named(numbers: Sequence[int]) -> str:
    return f"Run{'s' if numbers[1:] else ''} {listed(numbers)}"


def _row(name: str, figures: str) -> str:
    """A long name takes a line of its own, so that the figures stay in their columns."""
    name = _one_line(name)
    if len(name) > _NAME_WIDTH:
        name += "\n" + " " * _NAME_WIDTH
    return f"{name:<{_NAME_WIDTH}}{figures}".rstrip()


def _one_line(text: str) -> str:
    return text.replace("\n", "\\n").replace("\t", "\\t")


def _points(share: float) -> str:
    return f"{100 * share:+.1f}" if share else "0.0"


def _p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _noise(margin: float | None) -> str:
    return "-" if margin is None else f"+/-{100 * margin:.1f}"


def _paragraph(text: str, lead: str = "") -> list[str]:
    lines = textwrap.wrap(text, WIDTH - len(lead), break_long_words=False, break_on_hyphens=False)
    return [(" " * len(lead) if n else lead) + line for n, line in enumerate(lines)]
