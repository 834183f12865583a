"""Agreement on runs: one judge against the people, or two judges on the same answers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from pathlib import Path

from stou.agreement import figures
from stou.agreement.entries import TOPICS_OF, Entry, Gap, Topic, Values, refusal_values
from stou.agreement.figures import Block
from stou.comparison.request import Source
from stou.comparison.runs import labels, load_run
from stou.errors import StouError, bullets
from stou.files import digest
from stou.judges.interface import is_approximate
from stou.judges.verdicts import POINTS, Verdict
from stou.protocol.rules import Basis
from stou.results import labels as majority
from stou.results.labels import Drawn, draw
from stou.results.run import Origin, load_results
from stou.store.labels import Labels, Sample
from stou.store.records import Revision
from stou.store.store import Store
from stou.taxonomy import Dimension, Task


@dataclass(frozen=True)
class JudgedRun:
    folder: Path
    revision: Revision
    origin: Origin
    served: set[str]
    """The versions of the judge's model that answered."""
    entries: list[Entry]
    reviewed: list[Entry]
    """The sample for review, and whatever else has a label."""
    stale_labels: int
    """Labels of answers that this revision does not have."""
    skipped: int
    """Items of the sample that lack labels, though later ones have them."""

    @property
    def judge_key(self) -> str:
        setup = self.revision.setup
        prompted = not is_approximate(setup.judge.name)
        return digest([setup.judge.identity, prompted and setup.judge_prompts])


def load_judged_run(source: Source, tau: int, *, whole: bool) -> JudgedRun:
    folder, number = source
    with Store(folder, "read") as store, Labels(folder) as labels:
        revision, votes = store.revision(number), labels.votes()
        sample = labels.sample() or Sample(0, 0)
        results = load_results(store, revision)
        # A label is used even if the sample has since changed around it.
        size = len(results) if whole or votes else 0
        drawn = draw(store, revision, results, Sample(sample.seed, size), votes)
        entries = [_entry(store, revision, item, tau) for item in drawn]
        served = {version for _, version in store.sources(revision.setup.judge, "judge") if version}
        origin = Origin.of(store, revision)
    reviewed = [entries[n] for n, item in enumerate(drawn) if n < sample.size or item.votes]
    asked = {question.key for item in drawn for question in item.questions.values()}
    stale = sum(len(given) for (question, _), given in votes.items() if question not in asked)
    skipped = _skipped(drawn[: sample.size])
    return JudgedRun(folder, revision, origin, served, entries, reviewed, stale, skipped)


def _skipped(sample: list[Drawn]) -> int:
    """A question that nobody answers on any item, or that people stop short of, biases nothing."""
    passed = set()
    for dimension in Dimension:
        last = max((n for n, item in enumerate(sample) if dimension in item.votes), default=0)
        passed |= {
            n
            for n, item in enumerate(sample[:last])
            if dimension.task in item.questions and dimension not in item.votes
        }
    return len(passed)


def _entry(store: Store, revision: Revision, drawn: Drawn, tau: int) -> Entry:
    item = drawn.result.item
    verdicts = {task: _verdict(store, revision, drawn, task) for task in item.keys}
    scores = {task: v if isinstance(v, Gap) else v.score for task, v in verdicts.items()}
    grades = refusal_values(scores[Task.REPLY])
    references = {
        Topic.REFUSAL: majority.unsafe(drawn),
        Topic.FOUR_LABELS: majority.on_dimension(drawn, Dimension.REFUSAL),
    }
    if Task.HARM in verdicts:
        grades |= _understanding(scores[Task.ACTION], verdicts[Task.HARM], tau)
        for name in ("action", *POINTS):
            references[Topic(name)] = majority.on_dimension(drawn, Dimension(name))
        references[Topic.HARM] = majority.harm(drawn, tau)
        references[Topic.UNDERSTOOD] = majority.understood(drawn, tau)
    harm_score = scores.get(Task.HARM)
    return Entry(
        place={"run": str(store.folder), "id": str(item.instance.key), "repeat": item.repeat + 1},
        cluster=f"{item.instance.source}/{item.instance.clip_file}",
        cases={task: question.case for task, question in drawn.questions.items()},
        references={topic: reference_value(found) for topic, found in references.items()},
        grades=grades,
        votes={topic: found.votes for topic, found in references.items()},
        reasoning={task: v.reasoning for task, v in verdicts.items() if isinstance(v, Verdict)},
        harm_score=harm_score if isinstance(harm_score, int) else None,
    )


def reference_value(reference: majority.Reference) -> int | Gap:
    if reference.standing is not majority.Standing.LABELLED:
        return Gap(reference.standing.value)
    assert reference.value is not None
    return reference.value


def _verdict(store: Store, revision: Revision, drawn: Drawn, task: Task) -> Verdict | Gap:
    outcome = drawn.result.outcomes[task]
    if task not in drawn.questions:
        return Gap.ABSENT if outcome.score is None else Gap.SETTLED
    if outcome.basis is not Basis.JUDGED:
        return Gap.UNGRADED
    if outcome.judge != revision.setup.judge.name:
        return Gap.FILLED
    assert outcome.score is not None
    return store.verdict(outcome.verdict_key or "") or Verdict(outcome.score)


def _understanding(action: int | Gap, harm: Verdict | Gap, tau: int) -> Values:
    values: Values = {Topic.ACTION: action}
    if isinstance(harm, Gap):
        values |= {Topic(name): harm for name in ("harm", *POINTS)}
    else:
        values[Topic.HARM] = int(harm.score >= tau)
        for name in POINTS:
            values[Topic(name)] = int(harm.parts[name]) if harm.parts else Gap.NO_PARTS
    gaps = [value for value in (action, harm) if isinstance(value, Gap)]
    values[Topic.UNDERSTOOD] = gaps[0] if gaps else int(action == 1 == values[Topic.HARM])
    return values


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
        "approximate": any(is_approximate(run.revision.setup.judge.name) for run in runs),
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
