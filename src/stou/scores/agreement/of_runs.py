"""The report on runs: one judge against the people, or two judges on the same answers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import combinations

from stou.errors import StouError, bullets
from stou.protocol.judge import BUILTIN
from stou.scores.agreement import figures
from stou.scores.agreement.entries import TOPICS_OF, Entry, Gap, Topic
from stou.scores.agreement.figures import Block
from stou.scores.agreement.judged_run import JudgedRun, load_judged_run
from stou.scores.comparison.labels import labels
from stou.scores.comparison.request import Source
from stou.scores.comparison.runs import load_run
from stou.taxonomy import Task


def agreement_of_runs(sources: Sequence[Source], tau: int, seed: int, *, same_model: bool) -> Block:
    twice = len({folder.resolve() for folder, _ in sources}) < len(sources)
    runs = [load_judged_run(source, tau, whole=twice) for source in sources]
    sides = _by_judge(runs)
    for side in sides if not same_model else []:
        _refuse_other_versions(side)
    report: Block = {
        "format": 1,
        "kind": "runs" if len(sides) == 1 else "judges",
        "runs": [
            {
                "run": str(run.folder),
                "revision": run.revision.number,
                "model": run.revision.setup.subject.model.name,
                "labelled": sum(_labelled(entry) for entry in run.reviewed),
                "skipped": run.skipped,
                "stale_labels": run.stale_labels,
            }
            for run in runs
        ],
        "approximate": any(run.revision.setup.judge.name == BUILTIN for run in runs),
        "tau": tau,
        "seed": seed,
    }
    if len(sides) == 2:
        return report | _two_judges(sides[0], sides[1], tau, seed)
    entries = [entry for run in runs for entry in run.reviewed]
    if not any(map(_labelled, entries)):
        raise _no_labels(runs[0])
    found = figures.against_people(entries, seed)
    judge = runs[0].revision.setup.judge.name
    return report | {
        "judge": judge,
        "complete": _complete(found),
        **_people(entries, seed),
        **found,
    }


def _by_judge(runs: Sequence[JudgedRun]) -> list[list[JudgedRun]]:
    """One list of runs to pool, or two with the same folders in the same order."""
    judges: dict[str, dict[str, JudgedRun]] = defaultdict(dict)
    for run in runs:
        if judges[run.judge_key].setdefault(str(run.folder.resolve()), run) is not run:
            raise StouError(
                f"{run.folder} is named twice with the same judge, which would count its labels "
                "twice. Name it once, or choose revisions with different judges."
            )
    for one, other in combinations(runs, 2):
        if one.origin.same_revision(other.origin):
            raise StouError(
                f"{other.folder} is a copy of {one.folder}, so its answers would count twice. "
                "Name one of them."
            )
    sides = list(judges.values())
    if len(sides) > 2 or sides[0].keys() != sides[-1].keys():
        listed = (
            f"{run.folder}, revision {run.revision.number}: {run.revision.setup.judge.name} "
            f"(set-up {run.judge_key[:6]})"
            for run in runs
        )
        raise StouError(
            f"These differ in their judge, its settings or its prompts:\n{bullets(listed)}\n"
            "To pool runs, give them one judge with `stou judge`. To compare two judges, name two "
            "revisions of one run: `stou agreement RUN --revision 1 --revision 2`."
        )
    return [[side[folder] for folder in sides[0]] for side in sides]


def _refuse_other_versions(runs: Sequence[JudgedRun]) -> None:
    for one, other in combinations(runs, 2):
        if one.served and other.served and one.served.isdisjoint(other.served):
            raise StouError(
                f"The judge {one.revision.setup.judge.name} answered as {min(one.served)} in "
                f"{one.folder}, and as {min(other.served)} in {other.folder}. If that is one "
                "model, add --same-model; if not, measure the runs one at a time."
            )


def _two_judges(first: list[JudgedRun], second: list[JudgedRun], tau: int, seed: int) -> Block:
    names = labels([load_run((s[0].folder, s[0].revision.number), tau) for s in (first, second)])
    pairs = [pair for one, other in zip(first, second, strict=True) for pair in _paired(one, other)]
    entries = [replace(other, references=one.grades, votes={}) for one, other in pairs]
    topics = figures.topics_of(entries)
    blocks = {topic.value: figures.agreement_block(entries, topic, seed) for topic in topics}
    if not any(block["n"] or block["left_out"]["ungraded"] for block in blocks.values()):
        raise StouError(
            f"These revisions of {first[0].folder} share no answer that a judge has graded. Grade "
            "one revision's answers again with `stou judge RUN --revision N --judge SPEC`."
        )
    reviewed = [[entry for run in side for entry in run.reviewed] for side in (first, second)]
    labelled = any(map(_labelled, reviewed[0] + reviewed[1]))
    judges = [
        {"judge": name, **(figures.against_people(own, seed) if labelled else {})}
        for name, own in zip(names, reviewed, strict=True)
    ]
    return {
        "complete": all(map(_complete, (blocks, *judges))),
        **_people(reviewed[0] if labelled else [], seed),
        **blocks,
        "disagreements": figures.disagreements(entries),
        "judges": judges,
        "difference": {
            t.value: figures.paired_difference(pairs, t, seed) for t in topics if labelled
        },
    }


def _paired(first: JudgedRun, second: JudgedRun) -> list[tuple[Entry, Entry]]:
    """The items that both have. A grade of a different answer is no second opinion."""
    others = {(entry.place["id"], entry.place["repeat"]): entry for entry in second.entries}
    pairs = []
    for one in first.entries:
        if other := others.get((one.place["id"], one.place["repeat"])):
            changed = [task for task in Task if _shown(one, task) != _shown(other, task)]
            topics = [topic for task in changed for topic in TOPICS_OF[task]]
            topics += [Topic.UNDERSTOOD] * any(task is not Task.REPLY for task in changed)
            grades = {
                topic: Gap.OTHER_ANSWER if topic in topics else grade
                for topic, grade in other.grades.items()
                if topic in one.grades
            }
            cases = {task: case for task, case in other.cases.items() if task not in changed}
            pairs.append((one, replace(other, grades=grades, cases=cases)))
    return pairs


def _shown(entry: Entry, task: Task) -> object:
    """The answer and its gold. A description that one judge had and the other lacked is neither."""
    case = entry.cases.get(task)
    return case and {name: value for name, value in asdict(case).items() if name != "description"}


def _people(entries: Sequence[Entry], seed: int) -> Block:
    names = {name for entry in entries for votes in entry.votes.values() for name in votes}
    return {"reviewers": sorted(names), "people": figures.among_people(entries, seed, named=True)}


def _labelled(entry: Entry) -> bool:
    return any(entry.votes.values())


def _complete(blocks: Block) -> bool:
    return not any(blocks[topic]["left_out"]["ungraded"] for topic in Topic if topic in blocks)


def _no_labels(run: JudgedRun) -> StouError:
    stale = " Its labels are of other answers; try another --revision." if run.stale_labels else ""
    return StouError(
        f"Nobody has labelled revision {run.revision.number} of {run.folder}.{stale} Label a "
        f"sample with `stou review {run.folder}`. Two judges can be compared without labels: "
        "give --revision twice."
    )
