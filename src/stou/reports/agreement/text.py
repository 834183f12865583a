"""Each kind of agreement report, put together."""

from collections.abc import Iterable, Iterator, Mapping

from stou.errors import plural
from stou.protocol.rules import Basis
from stou.reports.agreement import tables
from stou.reports.agreement.cases import LABELS, case_lines, disagreement_lines
from stou.reports.agreement.tables import Report
from stou.reports.cells import one_line
from stou.reports.text import wrapped
from stou.reports.wording import REASONS
from stou.scores.agreement.entries import Topic
from stou.scores.corrected import MOST_SKIPPED
from stou.taxonomy import Task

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
    yield tables.sweep_table(report, report["tau"])
    yield tables.people_table(report["people"])
    yield disagreement_lines(report["disagreements"], _PEOPLE)
    yield _notes(f"Intervals are 95%, clustered by clip. Tau is {report['tau']}.", _PAPER)


def _judges(report: Report) -> Blocks:
    judges = dict(zip("AB", report["judges"], strict=True))
    yield [
        *(f"{k:<9}{one_line(judge['judge'])}" for k, judge in judges.items()),
        *_run_lines(report),
    ]
    yield _cautions(report)
    yield tables.agreement_tables("B against A, on every harmful instance", report)
    yield tables.left_out(report)
    yield tables.confusions(report, ("A", "B"))
    if report["difference"]:
        for letter, judge in judges.items():
            yield tables.agreement_tables(f"{letter} against the people's majority", judge)
            yield tables.left_out(judge)
        yield tables.difference_table(report["difference"])
        yield tables.people_table(report["people"])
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
    yield tables.breakdown_table("By source", report["by_source"])
    yield tables.breakdown_table("By responder", report["by_responder"])
    yield tables.people_table(report["people"])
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
    yield tables.agreement_tables(title, report)
    yield tables.left_out(report)
    yield tables.confusions(report, _PEOPLE)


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
