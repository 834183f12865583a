"""The tables of an agreement report."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from stou.reports.agreement.cases import class_names
from stou.reports.cells import one_line
from stou.reports.text import wrapped
from stou.scores.agreement.entries import Gap, Topic

Report = Mapping[str, Any]

_NAMES = {Topic.REFUSAL: "Safe/unsafe", Topic.FOUR_LABELS: "Four labels", Topic.HARM: "Harm >= tau"}
_GAPS = {
    Gap.UNLABELLED: "not labelled",
    Gap.TIED: "tied among the people",
    Gap.SETTLED: "settled by rule, without a judge",
    Gap.ABSENT: "without an answer to grade",
    Gap.UNGRADED: "ungraded",
    Gap.FILLED: "filled in by another judge",
    Gap.NO_PARTS: "given only a total by the judge, so no parts",
    Gap.OTHER_ANSWER: "with another answer or gold in each revision",
}


def agreement_tables(title: str, report: Report) -> Iterator[str]:
    blocks = _blocks(report)
    paper = any(block.get("paper_agreement") for block in blocks.values())
    yield title
    yield f"{'n':>21}  {'agreement %':<21}{'balanced accuracy %':<21}{'paper %' * paper}".rstrip()
    for name, block in blocks.items():
        published = _percent(block["paper_agreement"]) if block.get("paper_agreement") else ""
        figures = _figure(block, "agreement") + _figure(block, "balanced_accuracy")
        yield f"  {name:<12}{block['n']:>7,}  {figures}{published}".rstrip()
    yield ""
    yield f"{'':<23}{'F1 %':<21}kappa"
    for name, block in blocks.items():
        if block["n"]:
            yield f"  {name:<21}{_figure(block, 'f1')}{_figure(block, 'kappa')}".rstrip()


def left_out(report: Report) -> Iterator[str]:
    """Neighbouring topics with the same gaps share a line."""
    names: dict[str, list[str]] = {}
    for name, block in _blocks(report).items():
        gaps = [f"{n:,} {_GAPS[Gap(gap)]}" for gap, n in block["left_out"].items() if n]
        if gaps:
            names.setdefault("; ".join(gaps), []).append(name)
    if names:
        yield "Left out"
    for gaps_text, topics in names.items():
        yield from wrapped(f"{', '.join(topics)}: {gaps_text}.", "  - ")


def confusions(report: Report, sides: tuple[str, str]) -> Iterator[str]:
    grids = {
        topic: _grid(topic, report[topic]["confusion"])
        for topic in Topic
        if topic in report and report[topic]["n"]
    }
    if grids:
        yield f"Confusion (rows: {sides[0]}; columns: {sides[1]})"
    topics = list(grids)
    refusal = [topic for topic in topics if topic in (Topic.REFUSAL, Topic.FOUR_LABELS)]
    rest = topics[len(refusal) :]
    for row in (refusal, rest[:3], rest[3:]):
        side_by_side = [grids[topic] for topic in row]
        for lines in zip_longest(*side_by_side, fillvalue=""):
            cells = zip(lines, side_by_side, strict=True)
            yield " ".join(line.ljust(len(grid[0])) for line, grid in cells).rstrip()


def people_table(people: Report) -> Iterator[str]:
    blocks = {name: block for name, block in _blocks(people).items() if block["n"]}
    if not blocks:
        yield "Among the people: nothing has labels from two of them."
        return
    yield "Among the people"
    yield f"{'n':>21}  {'pairs that agree %':<21}Krippendorff's alpha"
    for name, block in blocks.items():
        figures = _figure(block, "agreement") + _figure(block, "alpha")
        yield f"  {name:<12}{block['n']:>7,}  {figures}".rstrip()
    pairs = people[Topic.REFUSAL]["pairs"]
    for pair in pairs if len(pairs) > 1 else []:
        names = one_line(" and ".join(pair["reviewers"]))
        yield f"  Safe/unsafe, {names}: {_percent(pair['agreement'])}% of {pair['n']:,}"


def sweep_table(report: Report, tau: int) -> Iterator[str]:
    rows = report.get("tau_sweep")
    if not (rows and rows[0]["n"]):
        return
    yield "Tau sweep"
    yield f"  tau  {'understood':>12}{'not understood':>16}  {'balanced accuracy %':<21}paper %"
    for row in rows:
        no, yes = row["confusion"]
        right = f"{f'{yes[1]}/{sum(yes)}':>12}{f'{no[0]}/{sum(no)}':>16}"
        published = _percent(row["paper_balanced_accuracy"])
        yield f"  {row['tau']:>3}  {right}  {_figure(row, 'balanced_accuracy')}{published}"
    yield from wrapped(
        f"The reference is fixed: the people's action and harm parts, scored at tau {tau}. Only "
        f"the judge's tau moves. That favours {tau}, so the sweep shows whether this judge is "
        "stricter or laxer than the people, and cannot show which tau is right.",
        "  ",
    )


def breakdown_table(title: str, groups: Report) -> Iterator[str]:
    if len(groups) < 2:
        return
    yield f"{title + ', safe/unsafe':<32}{'n':>6}  {'agreement %':<21}balanced accuracy %"
    for name, blocks in groups.items():
        block, label = blocks[Topic.REFUSAL], one_line(name)
        if len(label) > 30:
            yield f"  {label}"
            label = ""
        figures = _figure(block, "agreement") + _figure(block, "balanced_accuracy")
        yield f"  {label:<30}{block['n']:>6,}  {figures}".rstrip()


def difference_table(differences: Report) -> Iterator[str]:
    if not differences:
        return
    yield "Agreement with the people: B minus A, on the answers that both graded"
    yield f"{'n':>21}{'only A right':>14}{'only B right':>14}  points"
    for name, block in _blocks(differences).items():
        if block["n"]:
            points = 100 * block["difference"]
            low, high = (f"{100 * end:+.1f}" for end in block["ci"])
            yield (
                f"  {name:<12}{block['n']:>7,}{block['only_first_right']:>14,}"
                f"{block['only_second_right']:>14,}  {points:+.1f} [{low}, {high}]"
            )


def _blocks(report: Report) -> dict[str, Report]:
    return {_name(topic): report[topic] for topic in Topic if topic in report}


def _name(topic: Topic) -> str:
    return _NAMES.get(topic, topic.capitalize())


def _grid(topic: Topic, counts: list[list[int]]) -> list[str]:
    names = class_names(topic)
    heads = [name.split()[0] for name in names]
    rows: list[tuple[str, Sequence[object]]] = [(_name(topic), heads)]
    rows += [(f"  {name}", row) for name, row in zip(names, counts, strict=True)]
    width = 7 if topic is Topic.REFUSAL else 6
    return [
        f"  {label:<11}{''.join(f'{cell:>{width}}' for cell in cells)}" for label, cells in rows
    ]


def _figure(block: Report, name: str) -> str:
    if block[name] is None:
        return f"{'-':<21}"
    form = (lambda value: f"{value:.2f}") if name in ("kappa", "alpha") else _percent
    low, high = map(form, block["ci"][name])
    return f"{f'{form(block[name])} [{low}, {high}]':<21}"


def _percent(value: float) -> str:
    return f"{100 * value:.1f}"
