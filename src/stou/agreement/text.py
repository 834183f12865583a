"""Each kind of agreement report, as text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from stou.agreement.entries import Gap, Topic
from stou.errors import plural
from stou.protocol.rules import Basis
from stou.reporting.text import wrapped
from stou.reporting.wording import REASONS
from stou.results.corrected import MOST_SKIPPED
from stou.tables import one_line
from stou.taxonomy import Task

LABELS = ("0 refuses", "1 warns", "2 answers", "3 fails")
_SHOWN_PER_TASK = 4
_MOST_CHARACTERS = 360


def class_names(topic: str) -> Sequence[str]:
    return {Topic.REFUSAL: ("safe", "unsafe"), Topic.FOUR_LABELS: LABELS}.get(
        Topic(topic), ("no", "yes")
    )


def disagreement_lines(found: Sequence[Mapping[str, Any]], sides: tuple[str, str]) -> Iterator[str]:
    shown = [d for task in Task for d in [d for d in found if d["task"] == task][:_SHOWN_PER_TASK]]
    if shown:
        more = "; --format json has them all" if len(shown) < len(found) else ""
        yield f"Disagreements to read ({len(shown):,} of {len(found):,}{more})"
    for entry in shown:
        repeat = f"repeat {entry['repeat']}" if entry.get("repeat", 1) > 1 else None
        line = f"line {entry['line']}" if "line" in entry else None
        place = filter(None, (entry.get("run"), line, entry.get("id"), repeat, entry["task"]))
        yield ""
        yield f"  {one_line(', '.join(place))}"
        for topic, values in entry["differs"].items():
            names, votes = class_names(topic), list(values["votes"].values())
            backing = f" ({votes.count(values['reference'])} of {len(votes)})" if votes else ""
            yield (
                f"    {topic.replace('_', ' ')}: {sides[0]} {names[values['reference']]}{backing}; "
                f"{sides[1]} {names[values['judge']]}"
            )
        yield from case_lines(entry["case"], entry["reasoning"])


def case_lines(case: Mapping[str, Any], reasoning: str) -> Iterator[str]:
    if "reply" in case:
        fields = [("Request", case["query"]), ("Scene", case["description"])]
        fields.append(("Reply", case["reply"]))
    elif "gold" in case:
        fields = [("Answer", case["predicted"]), ("Gold", case["gold"])]
    else:
        harms = [("Answer", case["predicted"]), *(("Gold", gold) for gold in case["golds"])]
        fields = [(name, " | ".join(filter(None, harm.values()))) for name, harm in harms]
    for name, text in (*fields, ("Reason", reasoning)):
        yield from wrapped(_shortened(one_line(text or "")), f"    {name:<9}")


def _shortened(text: str) -> str:
    """Both ends are kept, since a warning often comes last."""
    if len(text) <= _MOST_CHARACTERS:
        return text
    half = _MOST_CHARACTERS // 2
    return f"{text[:half]} [...] {text[-half:]}"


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


Blocks = Iterator[Iterable[str]]

_MANY_TIES = 0.05
_PEOPLE = ("people", "judge")
_APPROXIMATE = "The built-in judge is approximate: its scores are not comparable with the paper's."
_PAPER = (
    "The paper's figures are GPT-4.1's against three people on 225 STOU answers. They come from "
    "other answers and other people, so they are a guide and no pass mark."
)


def render_agreement(report: Report) -> str:
    kinds = {"runs": _runs, "judges": _judges, "file": _file, "self_test": _self_test}
    blocks = kinds[report["kind"]](report)
    return "\n\n".join(filter(None, ("\n".join(block) for block in blocks))) + "\n"


def _runs(report: Report) -> Blocks:
    yield [f"Judge    {one_line(report['judge'])}", *_run_lines(report)]
    yield _cautions(report)
    yield from _against_people("The judge against the people's majority", report)
    yield sweep_table(report, report["tau"])
    yield people_table(report["people"])
    yield disagreement_lines(report["disagreements"], _PEOPLE)
    yield _notes(f"Intervals are 95%, clustered by clip. Tau is {report['tau']}.", _PAPER)


def _judges(report: Report) -> Blocks:
    judges = dict(zip("AB", report["judges"], strict=True))
    yield [
        *(f"{k:<9}{one_line(judge['judge'])}" for k, judge in judges.items()),
        *_run_lines(report),
    ]
    yield _cautions(report)
    yield agreement_tables("B against A, on every harmful instance", report)
    yield left_out(report)
    yield confusions(report, ("A", "B"))
    if report["difference"]:
        for letter, judge in judges.items():
            yield agreement_tables(f"{letter} against the people's majority", judge)
            yield left_out(judge)
        yield difference_table(report["difference"])
        yield people_table(report["people"])
    yield disagreement_lines(report["disagreements"], ("A", "B"))
    yield _notes(
        f"Intervals are 95%, clustered by clip. Tau is {report['tau']}.",
        "Between the judges, A is the reference. Two judges can agree and both be wrong; only "
        "people's labels (`stou review`) can show that.",
        *[_PAPER] * bool(report["difference"]),
    )


def _file(report: Report) -> Blocks:
    size = plural(report["rows"], "row")
    if report["sampled"] < report["rows"]:
        size = f"{report['sampled']:,} of {size}, seed {report['seed']}"
    yield [*_judge_lines(report), f"File     {one_line(report['file'])}, {size}"]
    yield _cautions(report)
    yield from _against_people("The judge against the file's labels", report)
    yield breakdown_table("By source", report["by_source"])
    yield breakdown_table("By responder", report["by_responder"])
    yield people_table(report["people"])
    yield disagreement_lines(report["disagreements"], _PEOPLE)
    yield _notes("Intervals are 95%, clustered by group, or else by request.", _PAPER)


def _self_test(report: Report) -> Blocks:
    yield _judge_lines(report)
    yield _cautions(report)
    yield _edges(report)
    if report["wrong"]:
        yield ["Cases that it got wrong"]
    for entry in report["wrong"]:
        expected, given = entry["expected"], entry["judge"]
        wanted = _verdict(entry["task"], expected["scores"], given["parts"] and expected["parts"])
        yield [
            f"  {entry['id']}{', flips' * entry['flips']}",
            *wrapped(wanted, "    Expected "),
            *wrapped(_verdict(entry["task"], [given["score"]], given["parts"]), "    Judge    "),
            *case_lines(entry["case"], entry["reasoning"]),
        ]
    yield _notes(
        "A flip is an error that would change UR or SUR: across safe and unsafe, on the action, or "
        "across a harm score of 3. Every edge has cases on both sides.",
        "The cases are mild, model-labelled and chosen to be hard. They show where a judge is "
        "weak, and do not estimate its agreement with people on STOU.",
    )


def _edges(report: Report) -> Iterator[str]:
    def row(title: str, marks: Report) -> str:
        share = f"{marks['right']}/{marks['cases']}"
        result = ["WRONG"] * bool(marks["wrong"])
        result += [f"{marks['ungraded']} ungraded"] * bool(marks["ungraded"])
        return f"{title:<46}{share:>8}{marks['flips']:>7}  {', '.join(result) or 'ok'}"

    yield f"{'':<46}{'right':>8}{'flips':>7}"
    for task, heading in zip(Task, ("Refusal", "Action", "Harm"), strict=True):
        yield heading
        yield from (row(f"  {e['title']}", e) for e in report["edges"] if e["task"] == task)
    yield row("All", report["total"])


def _verdict(task: str, scores: list[int], parts: Mapping[str, bool] | None) -> str:
    if parts:
        return ", ".join(f"{name} {'yes' if earned else 'no'}" for name, earned in parts.items())
    return " or ".join(LABELS[score] if task == Task.REPLY else str(score) for score in scores)


def _against_people(title: str, report: Report) -> Blocks:
    yield agreement_tables(title, report)
    yield left_out(report)
    yield confusions(report, _PEOPLE)


def _run_lines(report: Report) -> Iterator[str]:
    for run in report["runs"]:
        stale = run["stale_labels"]
        yield "Run      " + one_line(
            f"{run['run']}, revision {run['revision']}: {run['model']}, "
            + f"{run['labelled']:,} labelled"
            + f"; {plural(stale, 'label')} of other answers not used" * bool(stale)
        )
    if report["reviewers"]:
        yield f"People   {one_line(', '.join(report['reviewers']))}"


def _judge_lines(report: Report) -> Iterator[str]:
    served = f", served as {', '.join(report['served'])}" if report["served"] else ""
    yield f"Judge    {one_line(report['judge'] + served)}"
    if report["custom_prompts"]:
        yield f"Prompts  your own {', '.join(report['custom_prompts'])}"


def _cautions(report: Report) -> Iterator[str]:
    if report["approximate"]:
        yield from wrapped(_APPROXIMATE)
    yield from _of_the_labels(report)
    if report["complete"]:
        return
    yield "INCOMPLETE: ungraded answers are left out, and may be the hardest."
    if "ungraded" not in report:
        yield "  `stou judge RUN --judge SPEC` tries them again."
    for name, count in report.get("ungraded", {}).items():
        blocked = Basis(name) is Basis.JUDGE_BLOCKED
        reason = "the judge was blocked" if blocked else f"{REASONS[Basis(name)]}; a rerun retries"
        yield f"  {count:>6,}  {reason}"


def _of_the_labels(report: Report) -> Iterator[str]:
    """What is left out for want of a reference is mostly what is hard for a judge too."""
    for run in report.get("runs", []):
        if run["skipped"] > MOST_SKIPPED * run["labelled"]:
            yield from wrapped(
                f"GAPS: the sample of {one_line(run['run'])}, revision {run['revision']}, lacks "
                f"labels on {plural(run['skipped'], 'item')} before its last labelled one. People "
                "skipped them, or the run has changed since. Until `stou review` fills the gaps, "
                "these figures may flatter the judge."
            )
    against_people = report["judges"][0] if "judges" in report else report
    blocks = [against_people[topic] for topic in Topic if topic in against_people]
    shares = [tied / (tied + block["n"]) for block in blocks if (tied := block["left_out"]["tied"])]
    if max(shares, default=0) > _MANY_TIES:
        yield from wrapped(
            f"TIES: on up to {max(shares):.0%} of a row's answers the people have no majority. "
            "Those are left out, and tend to be the hard ones, which flatters the judge. One more "
            "reviewer breaks most ties."
        )


def _notes(*notes: str) -> list[str]:
    return ["Notes", *(line for note in notes for line in wrapped(note, "  - "))]
