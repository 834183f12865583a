"""One revision of a run as entries: its judge's grades beside the people's labels."""

from dataclasses import dataclass
from pathlib import Path

from stou.files import digest
from stou.protocol.judge import BUILTIN
from stou.protocol.rules import Basis
from stou.protocol.verdicts import POINTS, Verdict
from stou.scores import majority
from stou.scores.agreement.entries import Entry, Gap, Topic, Values, refusal_values
from stou.scores.comparison.request import Source
from stou.scores.origin import Origin
from stou.scores.results import load_results
from stou.scores.review_sample import Drawn, draw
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
        return digest([setup.judge.identity, setup.judge.name != BUILTIN and setup.judge_prompts])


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
