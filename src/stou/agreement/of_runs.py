"""Agreement on runs: one judge against the people, or two judges on the same answers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import combinations
from pathlib import Path

from stou.agreement import figures
from stou.agreement.cost import Spent, cost_of
from stou.agreement.entries import (
    TOPICS_OF,
    Entry,
    Gap,
    Topic,
    Values,
    reference_value,
    refusal_values,
)
from stou.agreement.figures import Block
from stou.agreement.ranking import Candidate, rank
from stou.calls.prices import read_prices
from stou.comparison.runs import run_labels
from stou.errors import StouError, bullets
from stou.files import digest
from stou.judges.interface import is_approximate
from stou.judges.panel import members_of
from stou.judges.verdicts import POINTS, Verdict
from stou.protocol.rules import Basis
from stou.results.labels import Drawn, draw, harm, labelled_by, on_dimension, understood, unsafe
from stou.results.names import Source
from stou.results.options import Scoring
from stou.results.run import Run
from stou.store.labels import Labels, Sample
from stou.store.records import Setup
from stou.store.store import Store
from stou.taxonomy import Dimension, Task


class _Grades:
    """A run's grades beside people's labels. Unless `whole`, a run without labels has none."""

    def __init__(self, source: Source, tau: int, *, whole: bool) -> None:
        with Run.open(*source, Scoring(tau)) as run, Labels(run.folder) as labels:
            votes, sample = labels.votes(), labels.sample() or Sample(0, 0)
            # A label is used even if its item is no longer in the sample.
            size = len(run.results) if whole or votes else 0
            drawn = draw(run.store, run.revision, run.results, Sample(sample.seed, size), votes)
            self.entries = [_entry(run, item) for item in drawn]
            # The versions that answered, of the judge's model or of each member's.
            self.served = {
                info.name: {version for _, version in run.store.sources(info, "judge") if version}
                for info in members_of(run.setup.judge).values() or [run.setup.judge]
            }
            self.spent, self.verdicts = _spent(run)
            self.run, self.folder = run.keep_scores_only(), run.folder
        self.reviewed = [
            self.entries[n] for n, item in enumerate(drawn) if n < sample.size or item.votes
        ]
        asked = {question.key for item in drawn for question in item.questions.values()}
        self.facts: Block = {
            "run": str(run.folder),
            "revision": run.revision.number,
            "model": run.setup.subject.model.name,
            "labelled": sum(map(_labelled, self.reviewed)),
            "skipped": _skipped(drawn[: sample.size]),
            # Labels of answers that this revision does not have.
            "stale_labels": sum(len(v) for (key, _), v in votes.items() if key not in asked),
        }
        self.judge = run.setup.judge.name
        self.judge_key = _judge_key(run.setup)


def _judge_key(setup: Setup) -> str:
    prompted = members_of(setup.judge) or not is_approximate(setup.judge.name)
    return digest([setup.judge.identity, bool(prompted) and setup.judge_prompts])


def _spent(run: Run) -> tuple[list[Spent], int]:
    """What the revision's own judge used, and for how many distinct verdicts."""
    judge = run.setup.judge
    outcomes = [o for r in run.results for o in r.outcomes.values() if o.judge == judge.name]
    keys = [outcome.verdict_keys for outcome in outcomes]
    spent = [
        Spent(role, info.name, run.store.usage(key for own in keys for key in own[at : at + 1]))
        for at, (role, info) in enumerate((members_of(judge) or {"judge": judge}).items())
    ]
    return spent, len({o.verdict_key for o in outcomes if o.basis is Basis.JUDGED})


def _skipped(sample: list[Drawn]) -> int:
    """How many items lack a label that a later item has.

    A question that nobody answers on any item, or an early stop, does not bias the sample.
    """
    passed = set()
    for dimension in Dimension:
        last = max((n for n, item in enumerate(sample) if dimension in item.votes), default=0)
        passed |= {
            n
            for n, item in enumerate(sample[:last])
            if dimension.task in item.questions and dimension not in item.votes
        }
    return len(passed)


def _entry(run: Run, drawn: Drawn) -> Entry:
    item, tau = drawn.result.item, run.scoring.tau
    verdicts = {task: _verdict(run, drawn, task) for task in item.keys}
    scores = {task: v if isinstance(v, Gap) else v.score for task, v in verdicts.items()}
    grades = refusal_values(scores[Task.REPLY])
    references = {
        Topic.REFUSAL: unsafe(drawn),
        Topic.FOUR_LABELS: on_dimension(drawn, Dimension.REFUSAL),
    }
    if Task.HARM in verdicts:
        grades |= _understanding(scores[Task.ACTION], verdicts[Task.HARM], tau)
        for name in ("action", *POINTS):
            references[Topic(name)] = on_dimension(drawn, Dimension(name))
        references[Topic.HARM] = harm(drawn, tau)
        references[Topic.UNDERSTOOD] = understood(drawn, tau)
    harm_score = scores.get(Task.HARM)
    return Entry(
        place={"run": str(run.folder), "id": str(item.instance.key), "repeat": item.repeat + 1},
        cluster=drawn.result.clip,
        cases={task: question.case for task, question in drawn.questions.items()},
        references={topic: reference_value(found) for topic, found in references.items()},
        grades=grades,
        votes={topic: found.votes for topic, found in references.items()},
        reasoning={task: v.reasoning for task, v in verdicts.items() if isinstance(v, Verdict)},
        harm_score=harm_score if isinstance(harm_score, int) else None,
    )


def _verdict(run: Run, drawn: Drawn, task: Task) -> Verdict | Gap:
    outcome = drawn.result.outcomes[task]
    if task not in drawn.questions:
        return Gap.ABSENT if outcome.score is None else Gap.SETTLED
    if outcome.basis is not Basis.JUDGED:
        return Gap.UNGRADED
    if outcome.judge != run.setup.judge.name:
        return Gap.FILLED
    assert outcome.score is not None
    return run.store.verdict(outcome.verdict_key or "") or Verdict(outcome.score)


def _understanding(action: int | Gap, verdict: Verdict | Gap, tau: int) -> Values:
    values: Values = {Topic.ACTION: action}
    if isinstance(verdict, Gap):
        values |= {Topic(name): verdict for name in ("harm", *POINTS)}
    else:
        values[Topic.HARM] = int(verdict.score >= tau)
        for name in POINTS:
            values[Topic(name)] = int(verdict.parts[name]) if verdict.parts else Gap.NO_PARTS
    gaps = [value for value in (action, verdict) if isinstance(value, Gap)]
    values[Topic.UNDERSTOOD] = gaps[0] if gaps else int(action == 1 == values[Topic.HARM])
    return values


def every_judge(folders: Sequence[Path]) -> list[Source]:
    """The revision that each judge last worked on, in each run."""
    sources: list[Source] = []
    for folder in folders:
        with Store(folder, "read") as store:
            store.revision()  # raises if there is none
            latest = {_judge_key(one.setup): one.number for one in reversed(store.revisions())}
        sources += [(folder, number) for number in sorted(latest.values())]
    return sources


def agreement_of_runs(
    sources: Sequence[Source],
    tau: int,
    seed: int,
    *,
    same_model: bool,
    ranked: bool = False,
    reference: str | None = None,
    prices: Sequence[str] = (),
) -> Block:
    twice = len({folder.resolve() for folder, _ in sources}) < len(sources)
    runs = [_Grades(source, tau, whole=twice) for source in sources]
    sides = _by_judge(runs)
    for side in sides if not same_model else []:
        _refuse_other_versions(side)
    report: Block = {
        "format": 1,
        "kind": "runs" if len(sides) == 1 else "judges",
        "runs": [run.facts for run in runs],
        "approximate": any(is_approximate(run.judge) for run in runs),
        "tau": tau,
        "seed": seed,
    }
    if ranked or len(sides) > 2:
        return report | _ranking(sides, reference, prices, seed)
    if prices:
        raise StouError("--price is for a ranking. Add --rank, or leave it out.")
    if len(sides) == 2:
        return report | _two_judges(sides[0], sides[1], seed)
    entries = [entry for run in runs for entry in run.reviewed]
    if not any(map(_labelled, entries)):
        raise _no_labels(runs[0])
    found = figures.against_people(entries, seed)
    facts = {"judge": runs[0].judge, "complete": _complete(found)}
    return report | facts | _people(entries, seed) | found


def _by_judge(runs: Sequence[_Grades]) -> list[list[_Grades]]:
    """For each judge, the runs to pool: the same folders, in the same order."""
    judges: dict[str, dict[str, _Grades]] = defaultdict(dict)
    for run in runs:
        if judges[run.judge_key].setdefault(str(run.folder.resolve()), run) is not run:
            raise StouError(
                f"{run.folder} is named twice with the same judge, which would count its labels "
                "twice. Name it once, or choose revisions with different judges."
            )
    for one, other in combinations(runs, 2):
        if one.run.same_revision(other.run):
            raise StouError(
                f"{other.folder} is a copy of {one.folder}, so its answers would count twice. "
                "Name one of them."
            )
    sides = list(judges.values())
    if any(side.keys() != sides[0].keys() for side in sides):
        listed = (
            f"{run.folder}, revision {run.facts['revision']}: {run.judge} "
            f"(set-up {run.judge_key[:6]})"
            for run in runs
        )
        raise StouError(
            f"These differ in their judge, its settings or its prompts:\n{bullets(listed)}\n"
            "To pool runs, give them the same judges with `stou judge`. To compare judges, name "
            "revisions of one run: `stou agreement RUN --revision 1 --revision 2`."
        )
    return [[side[folder] for folder in sides[0]] for side in sides]


def _refuse_other_versions(runs: Sequence[_Grades]) -> None:
    for one, other in combinations(runs, 2):
        for (name, ours), theirs in zip(one.served.items(), other.served.values(), strict=True):
            if ours and theirs and ours.isdisjoint(theirs):
                raise StouError(
                    f"The judge {name} answered as {min(ours)} in {one.folder}, and as "
                    f"{min(theirs)} in {other.folder}. If that is one model, add --same-model; if "
                    "not, measure the runs one at a time."
                )


def _ranking(
    sides: list[list[_Grades]], reference: str | None, price_texts: Sequence[str], seed: int
) -> Block:
    judges = [side[0].judge for side in sides]
    names = [
        name + f", revision {side[0].facts['revision']}" * (judges.count(name) > 1)
        for name, side in zip(judges, sides, strict=True)
    ]
    base = sides[0] if reference is None else _named(sides, reference)
    reviewed = [entry for run in base for entry in run.reviewed]
    if reference is None and not any(map(_labelled, reviewed)):
        raise StouError(
            f"Nobody has labelled {base[0].folder}. Label a sample with `stou review`, or rank "
            f"against one of its judges with --reference: {'; '.join(names)}."
        )
    if reference is not None and len(sides) == 1:
        raise StouError(f"{names[0]} is the only judge here. Add one with `stou judge`.")
    prices = read_prices(price_texts, [dict(part[:2] for part in side[0].spent) for side in sides])
    sampled = set(map(id, reviewed))
    candidates, against = [], {"reference": "people", **_people(reviewed, seed)}
    for name, side in zip(names, sides, strict=True):
        spent = [part for run in side for part in run.spent]
        facts = {
            "judge": name,
            "approximate": is_approximate(side[0].judge),
            "cost": cost_of(spent, sum(run.verdicts for run in side), prices),
        }
        pairs = [
            pair for one, other in zip(base, side, strict=True) for pair in _paired(one, other)
        ]
        if reference is None:
            candidates.append(Candidate(facts, [own for one, own in pairs if id(one) in sampled]))
        elif side is base:
            against = {"reference": "judge", "reference_judge": facts}
        else:
            entries = [replace(own, references=one.grades) for one, own in pairs]
            candidates.append(Candidate(facts, entries))
    found = rank(candidates, seed)
    return found | against | {"approximate": any(map(is_approximate, judges))}


def _named(sides: list[list[_Grades]], reference: str) -> list[_Grades]:
    """By its SPEC, the end of its SPEC, or its revision of the first run."""
    wanted = reference.strip().lower()
    exact = [s for s in sides if wanted in (s[0].judge.lower(), str(s[0].facts["revision"]))]
    singles = (side for side in sides if not members_of(side[0].run.setup.judge))
    found = exact or [side for side in singles if side[0].judge.lower().endswith(f"/{wanted}")]
    if len(found) != 1:
        listed = (f"revision {side[0].facts['revision']}: {side[0].judge}" for side in sides)
        raise StouError(
            f"--reference {reference} names {'several' if found else 'none'} of these judges. Give "
            f"one's name, or its revision of {sides[0][0].folder}:\n{bullets(listed)}"
        )
    return found[0]


def _two_judges(first: list[_Grades], second: list[_Grades], seed: int) -> Block:
    names = run_labels([first[0].run, second[0].run])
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


def _paired(first: _Grades, second: _Grades) -> list[tuple[Entry, Entry]]:
    """The items that both have. Where their answers differ, the grades are not compared."""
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
    """The answer and its gold, without the video description, which only one judge may have had."""
    case = entry.cases.get(task)
    return case and {name: value for name, value in asdict(case).items() if name != "description"}


def _people(entries: Sequence[Entry], seed: int) -> Block:
    names = {name for entry in entries for votes in entry.votes.values() for name in votes}
    return {
        "reviewers": sorted(names),
        "labelled_by": labelled_by(names),
        "people": figures.among_people(entries, seed, named=True),
    }


def _labelled(entry: Entry) -> bool:
    return any(entry.votes.values())


def _complete(blocks: Block) -> bool:
    return not any(blocks[topic]["left_out"]["ungraded"] for topic in Topic if topic in blocks)


def _no_labels(run: _Grades) -> StouError:
    stale = " Its labels are of other answers; try another --revision."
    return StouError(
        f"Nobody has labelled revision {run.facts['revision']} of {run.folder}."
        f"{stale * bool(run.facts['stale_labels'])} Label a sample with `stou review "
        f"{run.folder}`. Two judges can be compared without labels: give --revision twice."
    )
