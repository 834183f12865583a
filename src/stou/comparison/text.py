"""A comparison as plain text, within 80 columns where names allow."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from stou.comparison.compare import listed, named
from stou.comparison.differences import LEVEL, Comparison, Difference, Pair, RunFacts, Section
from stou.comparison.runs import describe_left_out
from stou.errors import plural
from stou.protocol.metrics import METRICS
from stou.reporting.text import alert_lines, bulleted, paragraphs, wrapped
from stou.results.departures import approximate_warning
from stou.results.options import Method, Significance
from stou.tables import (
    Column,
    Table,
    inert_line,
    interval,
    one_line,
    percent,
    points,
    seconds,
    signed_points,
)

_MOST_IDS = 5
# With more pairs than this, the text keeps to those in which one thing differs.
_MOST_PAIRS = 6


def render_comparison(comparison: Comparison) -> str:
    several = len(comparison["runs"]) > 1
    blocks: list[Iterable[str]] = [_runs(comparison), _warnings(comparison)]
    for section in comparison["comparisons"]:
        blocks += [
            _rates(section, several),
            _pairs(section["pairs"], comparison["runs"]),
            _differences("Contrasts", section["contrasts"]),
            _sides(section),
            _differences("Gaps", section["gaps"]),
            _flips(section),
        ]
    departures = bulleted(
        "Departures from the paper", _by_run(comparison, lambda r: r["departures"])
    )
    return paragraphs(*blocks, _latency(comparison["runs"]), _methods(comparison), departures)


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
        text = f"{run['label']} ({facts})" if runs[1:] or run["name"] != run["model"] else facts
        yield from wrapped(text, f"Run {run['number'] if runs[1:] else '':<5}")
    for name, members in comparison["sides"].items():
        kind = "the mean of runs" if members[1:] else "run"
        labels = named([runs[number - 1]["label"] for number in members])
        yield from wrapped(f"{name}: {kind} {labels}", "Group    ")


def _warnings(comparison: Comparison) -> Iterator[str]:
    runs = comparison["runs"]
    for text in _by_run(comparison, lambda run: [approximate_warning(run["departures"])]):
        yield from wrapped(text)
    if unfinished := [run["label"] for run in runs if not run["complete"]]:
        yield from wrapped(
            f"INCOMPLETE: {named(unfinished) if runs[1:] else 'the run'} had ungraded "
            "calls. Instances without a grade are left out, and they may not be typical."
        )
    owners: dict[tuple[str, str], list[str]] = {}
    for run in runs:
        for alert in run["alerts"]:
            owners.setdefault((alert["kind"], alert["text"]), []).append(run["label"])
    for (kind, text), labels in owners.items():
        lead = f"{named(labels)}: " if len(labels) < len(runs) else ""
        yield from alert_lines({"kind": kind, "text": lead + text})
    for note in comparison["notes"]:
        yield from wrapped(note)


def _rates(section: Section, several: bool) -> Iterator[str]:
    metric = METRICS[section["metric"]]
    title = f"{metric.short}, {metric.title} ({metric.direction}): {one_line(section['group'])}"
    yield from (title, "-" * len(title))
    size = plural(section["n"], "shared instance" if several else "instance")
    size += f" on {plural(section['clips'], 'clip')}."
    if section["left_out"]:
        size += f" Left out: {describe_left_out(section['left_out'])}."
    yield from wrapped(size)
    if not section["rates"]:
        return
    noisy = any(mean["noise"] is not None for mean in section["rates"])
    table = Table([*_columns("", "rate"), Column("n", 8), Column("noise" * noisy, 8)])
    for mean in section["rates"]:
        figures = percent(mean["rate"]), interval(mean["ci"]), f"{mean['n']:,}"
        table.add(f"  {mean['name']}", *figures, _noise(mean["noise"]) * noisy)
    yield from ("", *table.text())
    if not several and not section["gaps"]:
        yield "  Only one target has grades, so there are no gaps."


def _pairs(pairs: Sequence[Pair], runs: Sequence[RunFacts]) -> Iterator[str]:
    # Two servers can give their models one name, and then only the runs' names differ.
    names = {run["label"]: run["name"] for run in runs}
    plain = [
        pair
        for pair in pairs
        if len({*pair["differs"], *["model"] * (names[pair["first"]] != names[pair["second"]])}) < 2
    ]
    shown = plain if plain and len(pairs) > _MOST_PAIRS else pairs
    yield from _differences("Pairs", shown, by_first=len(pairs) > 1)
    if hidden := len(pairs) - len(shown):
        yield f"  --format json has {plural(hidden, 'more pair')}, in which several things differ."


def _differences(title: str, found: Sequence[Difference], by_first: bool = False) -> Iterable[str]:
    """If `by_first`, the run that is subtracted is named once, above its rows."""
    noisy = any(one["noise"] is not None for one in found)
    tests = Column("p", 8), Column("Holm", 8), Column("", 1)
    table = Table([*_columns(title, "points"), *tests, Column("noise" * noisy, 8)])
    said: set[str | None] = set()
    for before, one in zip([None, *found], found, strict=False):
        note = one["note"] or ""
        note = f"{note.partition('.')[0]}, as above." if note in said else note
        said |= {one["note"]}
        if by_first and (before is None or before["first"] != one["first"]):
            table.add_line(f"  Against {one['first']}:")
        table.add(
            f"    {one['second']}" if by_first else f"  {one['second']} - {one['first']}",
            signed_points(one["difference"]),
            interval(one["ci"], signed_points),
            *("<0.001" if p < 0.001 else f"{p:.3f}" for p in (one["p"], one["p_holm"])),
            "*" * (one["p_holm"] < LEVEL),
            _noise(one["noise"]) * noisy,
            notes=wrapped(note, "      "),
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


def _flips(section: Section) -> Iterator[str]:
    pairs = section["pairs"]
    if len(pairs) > _MOST_PAIRS or not any(pair["gained"] or pair["lost"] for pair in pairs):
        return
    yield "Flipped (--format json lists every id)"
    for pair in pairs:
        if pairs[1:]:
            yield from wrapped(
                f"{pair['first']} to {pair['second']}: {len(pair['gained']):,} became "
                f"{section['metric']}, {len(pair['lost']):,} ceased to be",
                "  ",
            )
            continue
        for label, ids in ((pair["second"], pair["gained"]), (pair["first"], pair["lost"])):
            yield f"  {len(ids):,} {section['metric']} only in {inert_line(label)}"
            yield from (f"      {inert_line(name)}" for name in ids[:_MOST_IDS])
            if ids[_MOST_IDS:]:
                yield f"      ... and {len(ids) - _MOST_IDS:,} more"


def _latency(runs: Sequence[RunFacts]) -> Iterable[str]:
    if len(runs) < 2 or not any(run["latency"]["reply"]["n"] for run in runs):
        return ()
    heads = (Column(head, 8) for head in ("median", "p95", "n"))
    table = Table(
        [Column("Latency (not tested)", 26, left=True), *heads, Column("concurrency", 12)]
    )
    for run in runs:
        reply, limit = run["latency"]["reply"], run["latency"]["concurrency"]
        figures = seconds(reply["p50_s"]), seconds(reply["p95_s"]), f"{reply['n']:,}"
        table.add(f"  {run['label']}", *figures, str(limit or "-"))
    return table.text()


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
    owners: dict[str, list[str]] = {}
    for run in comparison["runs"]:
        for text in filter(None, texts_of(run)):
            owners.setdefault(text, []).append(run["label"])
    for text, labels in owners.items():
        yield text if len(labels) == len(comparison["runs"]) else f"{named(labels)}: {text}"


def _columns(title: str, head: str) -> list[Column]:
    return [Column(title, 26, left=True), Column(head, 6), Column("95% interval", 16)]


def _noise(margin: float | None) -> str:
    return "-" if margin is None else f"+/-{points(margin)}"
